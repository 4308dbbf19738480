"""The rows of one run, from any mix of tasks, and the runs that they go through."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tolka.engine.kv import SLOT_BYTES
from tolka.engine.progress import Progress
from tolka.engine.runner import Runner, offsets_of, pack_sequences
from tolka.engine.task import Answer, DeferredSource, Query
from tolka.program import Cache, ops

_SELECTION = frozenset(ops.Select.OUTPUTS)


def encode(runner: Runner, group: Sequence[Progress]) -> None:
    """Fill each task's memory from its source."""
    (cache,) = runner.programs["memory"].caches
    # Token sources go through the encoder together, so they stand together, and last.
    group = sorted(group, key=lambda member: isinstance(member.task.source, Mapping))
    sources = [member.task.source for member in group]
    encoded = [
        source.encode(runner) if isinstance(source, DeferredSource) else source
        for source in sources
        if isinstance(source, DeferredSource | np.ndarray)
    ]
    if tokens := [source for source in sources if isinstance(source, Mapping)]:
        encoded.append(runner.run("encoder", pack_sequences(tokens), ["hidden"])["hidden"])
    tables = [member.memory.tables[0] for member in group if member.memory]
    inputs = _table_inputs(cache, offsets_of([member.source_length for member in group]), tables)
    inputs["hidden"] = encoded[0] if len(encoded) == 1 else np.concatenate(encoded)
    runner.run("memory", inputs, [])


class DecoderBatch:
    def __init__(self, runner: Runner) -> None:
        self.members: list[Progress] = []
        self._runner = runner
        self._ids: list[int] = []
        self._positions: list[int] = []
        self._lengths: list[int] = []
        self._selected: list[int] = []
        self._rows_per_hypothesis: list[int] = []
        self._rows_per_member: list[int] = []
        self._memories: list[bytes] = []
        self._tables: dict[Cache, list[bytes]] = {c: [] for c in runner.programs["decoder"].caches}

    def add(self, member: Progress, count: int) -> None:
        """Feed the next `count` tokens of each of the member's hypotheses, and its guesses."""
        task, pending, fed = member.task, member.pending, count
        if task._guesses:
            pending, count = [[*pending[0], *task._guesses]], count + len(task._guesses)
        for history in member.histories.values():
            history.append(count)
        # Nothing below can fail, so a task that is refused its pages leaves no rows behind.
        for cache, history in member.histories.items():
            self._tables[cache] += history.tables
        if member.memory:
            self._memories += member.memory.tables
        start, hypotheses = member.position, len(pending)
        unread, first_selected = max(0, member.read_from - start), len(self._selected)
        for tokens in pending:
            self._selected += range(len(self._ids) + unread, len(self._ids) + count)
            self._ids += tokens[:count]
        if start + count == len(task.tokens) == member.length:
            self._selected += [len(self._ids) - 1] * (task._fan_out - 1)
        self._positions += [*range(start, start + count)] * hypotheses
        self._lengths += [member.length] * (count * hypotheses)
        self._rows_per_hypothesis += [count] * hypotheses
        self._rows_per_member.append(count * hypotheses)
        self.members.append(member)
        member.rows = range(first_selected, len(self._selected))
        member.feed(fed)

    def run(self, query: Query, guard: Callable[..., object]) -> Answer:
        """`guard(member, function, *arguments)` calls a member's own code."""
        runner, decoder = self._runner, self._runner.programs["decoder"]
        inputs = self._inputs() | _query_inputs(query, len(self._selected))
        widths = dict.fromkeys(query.outputs, min(query._top, decoder.outputs["logits"].width))
        if others := query.outputs - _SELECTION:
            widths |= dict.fromkeys(others, max(member.source_length for member in self.members))
        if query._filters:
            arrays = runner.run("decoder", inputs, {"logits", *others}, widths)
            inputs["logits"] = logits = arrays["logits"].copy()
            owners = {row: member for member in self.members for row in member.rows}
            for row, function in query._filters:
                guard(owners[row], function, logits[row])
            arrays |= runner.run("select", inputs, query.outputs & _SELECTION, widths)
        else:
            arrays = runner.run("decoder", inputs, query.outputs, widths)
        for name in others:
            if decoder.outputs[name].rows != "selected":
                arrays[name] = arrays[name][self._selected]
        return Answer(arrays)

    def _inputs(self) -> dict[str, Any]:
        inputs: dict[str, Any] = {
            "ids": self._ids,
            "positions": self._positions,
            "lengths": self._lengths,
            "selected": self._selected,
        }
        if "lengths_so_far" in self._runner.programs["decoder"].inputs:
            # As they were when each token was first fed, so that a rewind changes no entry.
            given = np.repeat([len(m.task.tokens) for m in self.members], self._rows_per_member)
            inputs["lengths_so_far"] = np.maximum(given, np.add(self._positions, 1))
        for cache, tables in self._tables.items():
            if cache.is_memory:
                inputs |= _table_inputs(cache, offsets_of(self._rows_per_member), self._memories)
            else:
                inputs |= _table_inputs(cache, offsets_of(self._rows_per_hypothesis), tables)
        return inputs


def _table_inputs(cache: Cache, row_offsets: NDArray[Any], tables: list[bytes]) -> dict[str, Any]:
    return {
        f"{cache.name}.row_offsets": row_offsets,
        f"{cache.name}.slot_offsets": offsets_of([len(table) // SLOT_BYTES for table in tables]),
        f"{cache.name}.slots": np.frombuffer(b"".join(tables), np.int32),
    }


def _query_inputs(query: Query, count: int) -> dict[str, Any]:
    edits, amounts = _edits(query)
    targets, sampling = np.zeros(count, np.int32), np.zeros((count, 4), np.float32)
    if query._targets:
        targets[list(query._targets)] = list(query._targets.values())
    if query._draws:
        sampling[list(query._draws)] = list(query._draws.values())
    return {"edits": edits, "amounts": amounts, "targets": targets, "sampling": sampling}


def _edits(query: Query) -> tuple[ArrayLike, ArrayLike]:
    """As `Select` takes them: by row, and within a row in the order in which they were asked."""
    if not query._bans:
        ordered = sorted(query._edits, key=itemgetter(0))
        return [edit[:4] for edit in ordered], [edit[4] for edit in ordered]
    places, rows, ranges = zip(*query._bans, strict=True)
    counts = list(map(len, ranges))
    edits = np.empty((sum(counts), 4), np.int32)
    edits[:, 0], edits[:, 1] = np.repeat(rows, counts), ops.Edit.BAN
    edits[:, 2:] = np.concatenate(ranges)
    amounts = np.zeros(len(edits), np.float32)
    if query._edits:
        before = offsets_of(counts)[np.searchsorted(places, range(len(query._edits)), "right")]
        edits = np.insert(edits, before, [edit[:4] for edit in query._edits], axis=0)
        amounts = np.insert(amounts, before, [edit[4] for edit in query._edits])
    if (edits[1:, 0] < edits[:-1, 0]).any():
        order = np.argsort(edits[:, 0], kind="stable")
        return edits[order], amounts[order]
    return edits, amounts
