"""The one decoding loop. Each step packs the rows of all running tasks into one run."""

from __future__ import annotations

import os
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tolka.engine.kv import SLOT_BYTES, History, PagePool
from tolka.engine.runner import Runner, check_sequence, offsets_of, pack_sequences
from tolka.engine.task import Answer, DeferredSource, Query, Source, Task
from tolka.program import PAGE_SLOTS, Cache

PROMPT_ROWS_PER_STEP = 256
"""Enough rows to keep products bound by arithmetic, and few enough to stay in the CPU's cache."""
SOURCE_ROWS_PER_RUN = 512
SHARED_PREFIXES = 8

_SELECTION = frozenset(
    (
        "edited_logits",
        "top_ids",
        "top_log_probs",
        "target_log_probs",
        "sample_ids",
        "sample_log_probs",
    )
)


@dataclass(eq=False)
class _Running:
    task: Task
    future: Future[Any]
    histories: list[History]
    memory: History | None
    position: int = 0
    newest: Sequence[int] = ()
    """Once the prompt is in, the token that each hypothesis feeds next."""
    rows: range = range(0)
    """Its rows of logits in this step."""


@dataclass
class _Rows:
    """The rows of one step."""

    members: list[_Running] = field(default_factory=list)
    ids: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    selected: list[int] = field(default_factory=list)
    per_hypothesis: list[int] = field(default_factory=list)
    per_member: list[int] = field(default_factory=list)


class Scheduler:
    """One worker's running tasks and caches. Tasks may be added between any two steps."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._running: list[_Running] = []
        self._unencoded: list[_Running] = []
        self._prefixes: OrderedDict[tuple[int, ...], list[History]] = OrderedDict()
        caches = runner.programs["decoder"].caches if "decoder" in runner.programs else ()
        self._pools = {
            cache: PagePool(_page_limit(cache), partial(runner.session.reserve, cache))
            for cache in caches
        }
        self._own_caches = [cache for cache in caches if not cache.is_memory]
        self._memory_cache = next((cache for cache in caches if cache.is_memory), None)

    def __len__(self) -> int:
        return len(self._running)

    @property
    def hypotheses(self) -> int:
        return sum(running.task.width for running in self._running)

    def add(self, task: Task, future: Future[Any]) -> None:
        histories = [History(self._pools[cache]) for cache in self._own_caches]
        memory = History(self._pools[self._memory_cache]) if self._memory_cache else None
        running = _Running(task, future, histories, memory)
        self._running.append(running)
        if self._guard(running, self._accept) and memory:
            self._unencoded.append(running)

    def step(self) -> None:
        for running in [r for r in self._running if r.future.cancelled()]:
            self._remove(running)
        members: list[_Running] = []
        try:
            while members := self._next_sources():
                self._encode(members)
            rows = self._gather_rows()
            if members := rows.members:
                self._decode(rows)
        except Exception as error:
            for running in members or list(self._running):
                self._fail(running, error)

    def abort(self, error: BaseException) -> None:
        for running in list(self._running):
            self._fail(running, error)

    def _accept(self, running: _Running) -> None:
        task, programs = running.task, self._runner.programs
        check_sequence(programs["decoder"], {"ids": task.tokens}, len(task.tokens))
        if isinstance(task.source, Mapping):
            check_sequence(programs["encoder"], task.source, len(task.source["ids"]))
        if running.memory:
            running.memory.append(_source_length(task.source))

    def _next_sources(self) -> list[_Running]:
        self._unencoded = [running for running in self._unencoded if running in self._running]
        group: list[_Running] = []
        rows = 0
        for running in self._unencoded:
            rows += _source_length(running.task.source)
            if group and rows > SOURCE_ROWS_PER_RUN:
                break
            group.append(running)
        del self._unencoded[: len(group)]
        return group

    def _encode(self, group: list[_Running]) -> None:
        assert self._memory_cache
        sources = [running.task.source for running in group]
        encoded = [
            source.encode(self._runner) if isinstance(source, DeferredSource) else source
            for source in sources
            if isinstance(source, DeferredSource | np.ndarray)
        ]
        if raw := [source for source in sources if isinstance(source, Mapping)]:
            encoded.append(self._runner.run("encoder", pack_sequences(raw), ["hidden"])["hidden"])
        in_order = sorted(group, key=lambda running: isinstance(running.task.source, Mapping))
        tables = [running.memory.tables[0] for running in in_order if running.memory]
        lengths = [len(table) // SLOT_BYTES for table in tables]
        inputs = _table_inputs(self._memory_cache, offsets_of(lengths), tables)
        inputs["hidden"] = encoded[0] if len(encoded) == 1 else np.concatenate(encoded)
        self._runner.run("memory", inputs, [])

    def _gather_rows(self) -> _Rows:
        rows, budget = _Rows(), PROMPT_ROWS_PER_STEP
        being_shared: set[tuple[int, ...]] = set()
        for running in list(self._running):
            count = 1
            if not running.newest:
                count = self._prompt_rows(running, budget, being_shared)
                budget -= count
            if count and self._guard(running, self._make_room, count):
                self._add_rows(running, count, rows)
        return rows

    def _prompt_rows(
        self, running: _Running, budget: int, being_shared: set[tuple[int, ...]]
    ) -> int:
        """How much of the prompt to feed now. Of the tasks with one prefix, one computes it."""
        task, end = running.task, len(running.task.tokens)
        if running.position < task.shared_length and task.source is None:
            prefix = tuple(task.tokens[: task.shared_length])
            if prefix in being_shared:
                return 0
            if running.position == 0 and prefix in self._prefixes:
                self._prefixes.move_to_end(prefix)
                running.histories = [history.share() for history in self._prefixes[prefix]]
                running.position = task.shared_length
            else:
                being_shared.add(prefix)
                end = task.shared_length
        return min(budget, end - running.position)

    def _make_room(self, running: _Running, count: int) -> None:
        check_sequence(self._runner.programs["decoder"], {}, running.position + count)
        for cache, history in zip(self._own_caches, running.histories, strict=True):
            if cache.window:
                history.keep_newest(cache.window - 1)
            history.append(count)

    def _add_rows(self, running: _Running, count: int, rows: _Rows) -> None:
        task, position, first = running.task, running.position, len(rows.ids)
        if running.newest:
            rows.ids += running.newest
            rows.positions += [position] * len(running.newest)
            rows.per_hypothesis += [1] * len(running.newest)
        else:
            rows.ids += task.tokens[position : position + count]
            rows.positions += range(position, position + count)
            rows.per_hypothesis.append(count)
        added, selected_before = len(rows.ids) - first, len(rows.selected)
        rows.lengths += [max(len(task.tokens), position + 1)] * added
        rows.selected += range(first + max(0, task.read_from - position), len(rows.ids))
        if position + count == len(task.tokens):
            rows.selected += [len(rows.ids) - 1] * (task.fan_out - 1)
        rows.per_member.append(added)
        rows.members.append(running)
        running.rows = range(selected_before, len(rows.selected))
        running.position += count

    def _decode(self, rows: _Rows) -> None:
        inputs = self._decoder_inputs(rows)
        query = Query()
        for running in rows.members:
            if running.rows:
                self._guard(running, lambda r: r.task.ask(query, r.rows))
        answer = Answer(self._compute(rows, inputs, query))
        for running in rows.members:
            if not running.future.done():
                self._guard(running, self._advance, answer)

    def _decoder_inputs(self, rows: _Rows) -> dict[str, Any]:
        inputs: dict[str, Any] = {
            "ids": rows.ids,
            "positions": rows.positions,
            "lengths": rows.lengths,
            "selected": rows.selected,
        }
        row_offsets = offsets_of(rows.per_hypothesis)
        for index, cache in enumerate(self._own_caches):
            tables = [table for r in rows.members for table in r.histories[index].tables]
            inputs |= _table_inputs(cache, row_offsets, tables)
        if self._memory_cache:
            tables = [running.memory.tables[0] for running in rows.members if running.memory]
            inputs |= _table_inputs(self._memory_cache, offsets_of(rows.per_member), tables)
        return inputs

    def _compute(
        self, rows: _Rows, inputs: dict[str, Any], query: Query
    ) -> dict[str, NDArray[Any]]:
        decoder = self._runner.programs["decoder"]
        inputs |= _query_inputs(query, len(rows.selected))
        widths = dict.fromkeys(query.outputs, min(query.top, decoder.outputs["logits"].width))
        if alignments := query.outputs - _SELECTION:
            longest = max(_source_length(running.task.source) for running in rows.members)
            widths |= dict.fromkeys(alignments, longest)
        if query.filters:
            arrays = self._runner.run("decoder", inputs, {"logits", *alignments}, widths)
            inputs["logits"] = self._filter(rows, query, arrays["logits"].copy())
            arrays |= self._runner.run("select", inputs, query.outputs & _SELECTION, widths)
        else:
            arrays = self._runner.run("decoder", inputs, query.outputs, widths)
        for name in alignments:
            if decoder.outputs[name].rows != "selected":
                arrays[name] = arrays[name][rows.selected]
        return arrays

    def _filter(self, rows: _Rows, query: Query, logits: NDArray[Any]) -> NDArray[Any]:
        owners = {row: running for running in rows.members for row in running.rows}
        for row, function in query.filters:
            if not owners[row].future.done():
                self._guard(owners[row], lambda _, f, values: f(values), function, logits[row])
        return logits

    def _advance(self, running: _Running, answer: Answer) -> None:
        task = running.task
        if running.rows:
            answer.check(running.rows)
            task.read(answer, running.rows)
        if running.position == task.shared_length and task.source is None:
            self._keep_prefix(running)
        if running.position < len(task.tokens):
            return
        if choices := task.next_tokens():
            parents, running.newest = zip(*choices, strict=True)
            for history in running.histories:
                history.reorder(parents)
        else:
            result = task.result()
            self._remove(running)
            with suppress(InvalidStateError):  # It was cancelled just now.
                running.future.set_result(result)

    def _keep_prefix(self, running: _Running) -> None:
        prefix = tuple(running.task.tokens[: running.position])
        if prefix not in self._prefixes:
            self._prefixes[prefix] = [history.share() for history in running.histories]
        if len(self._prefixes) > SHARED_PREFIXES:
            for history in self._prefixes.popitem(last=False)[1]:
                history.release()

    def _guard(self, running: _Running, action: Callable[..., None], *arguments: Any) -> bool:
        """Act for one task. An error, such as a callback's, ends only that task."""
        try:
            action(running, *arguments)
        except BaseException as error:
            self._fail(running, error)
            return False
        return True

    def _fail(self, running: _Running, error: BaseException) -> None:
        self._remove(running)
        with suppress(InvalidStateError):
            running.future.set_exception(error)

    def _remove(self, running: _Running) -> None:
        if running in self._running:
            self._running.remove(running)
        for history in (*running.histories, running.memory):
            if history:
                history.release()


def _source_length(source: Source | None) -> int:
    if source is None:
        return 0
    return len(source["ids"] if isinstance(source, Mapping) else source)


def _page_limit(cache: Cache) -> int:
    """Half of the machine's memory: failing cleanly beats being killed."""
    memory = 2**40
    with suppress(AttributeError, ValueError):
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(memory // 2 // (4 * PAGE_SLOTS * cache.width), 2**31 // PAGE_SLOTS - 1)


def _table_inputs(cache: Cache, row_offsets: NDArray[Any], tables: list[bytes]) -> dict[str, Any]:
    return {
        f"{cache.name}.row_offsets": row_offsets,
        f"{cache.name}.slot_offsets": offsets_of([len(table) // SLOT_BYTES for table in tables]),
        f"{cache.name}.slots": np.frombuffer(b"".join(tables), np.int32),
    }


def _query_inputs(query: Query, count: int) -> dict[str, Any]:
    edits = sorted(query.edits, key=lambda edit: edit[0])
    targets, sampling = np.zeros(count, np.int32), np.zeros((count, 4), np.float32)
    if query.targets:
        targets[list(query.targets)] = list(query.targets.values())
    if query.draws:
        sampling[list(query.draws)] = list(query.draws.values())
    return {
        "edits": [edit[:4] for edit in edits],
        "amounts": [edit[4] for edit in edits],
        "targets": targets,
        "sampling": sampling,
    }
