"""The rows of one run, from any mix of tasks, and the runs that they go through."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tolka.backend import Arrays
from tolka.engine.native_steps import NativeSteps
from tolka.engine.query import Answer, Query, selection
from tolka.engine.runner import Runner, offsets_of, pack_sequences
from tolka.engine.sequence import SequenceGroup
from tolka.engine.state import SLOT_BYTES
from tolka.engine.task import DeferredSource
from tolka.program import Cache, ops

_SELECTION = frozenset(ops.Select.OUTPUTS)


def encode_sources(runner: Runner, groups: Sequence[SequenceGroup]) -> None:
    """Fill each task's memory from its source."""
    (cache,) = runner.programs["memory"].caches

    def fill(groups: Sequence[SequenceGroup], encoder: str | None, inputs: Arrays) -> None:
        tables = [group.memory.tables[0] for group in groups if group.memory]
        offsets = offsets_of([group.source_length for group in groups])
        inputs = {**inputs, **_table_inputs(cache, offsets, tables)}
        if encoder and runner._joined(encoder):  # Its output then stays with the backend.
            runner.run(f"{encoder}+memory", inputs, [])
        else:
            inputs |= runner.run(encoder, inputs, ["hidden"]) if encoder else {}
            runner.run("memory", inputs, [])

    if tokens := {g: g.task.source for g in groups if isinstance(g.task.source, Mapping)}:
        fill(list(tokens), "encoder", pack_sequences(list(tokens.values())))
    for group in groups:
        if isinstance(source := group.task.source, DeferredSource | np.ndarray):
            made = source.encode(runner) if isinstance(source, DeferredSource) else source
            fill([group], *(made if isinstance(made, tuple) else (None, {"hidden": made})))


class DecoderBatch:
    def __init__(self, runner: Runner) -> None:
        self.groups: list[SequenceGroup] = []
        self._runner = runner
        self._ids: list[int] = []
        self._positions: list[int] = []
        self._lengths: list[int] = []
        self._selected: list[int] = []
        self._rows_per_hypothesis: list[int] = []
        self._rows_per_group: list[int] = []
        self._memories: list[bytes] = []
        self._tables: dict[Cache, list[bytes]] = {c: [] for c in runner.programs["decoder"].caches}

    def add(self, group: SequenceGroup, count: int) -> None:
        """Feed the next `count` tokens of each of the group's hypotheses, and any draft tokens."""
        task, pending, fed, revocable = group.task, group.pending, count, group.revocable(count)
        if drafted := group.draft_tokens:
            pending, count = [[*pending[0], *drafted]], count + len(drafted)
        for state in group.states.values():
            state.append(count, revocable)
        # Nothing below can fail, so a task that is refused its pages leaves no rows behind.
        for cache, state in group.states.items():
            self._tables[cache] += state.tables
        if group.memory:
            self._memories += group.memory.tables
        start, hypotheses = group.position, len(pending)
        unread, first_selected = max(0, group.read_from - start), len(self._selected)
        for tokens in pending:
            self._selected += range(len(self._ids) + unread, len(self._ids) + count)
            self._ids += tokens[:count]
        if start + count == len(task.tokens) == group.length:
            self._selected += [len(self._ids) - 1] * (group.scheduling.fan_out - 1)
        self._positions += [*range(start, start + count)] * hypotheses
        self._lengths += [group.length] * (count * hypotheses)
        self._rows_per_hypothesis += [count] * hypotheses
        self._rows_per_group.append(count * hypotheses)
        self.groups.append(group)
        group.rows = range(first_selected, len(self._selected))
        group.feed(fed)

    def run(self, query: Query, guard: Callable[..., object], native: NativeSteps | None) -> Answer:
        """`guard(group, function, *arguments)` calls a group's own code. `native` adds its rows."""
        runner, decoder = self._runner, self._runner.programs["decoder"]
        if native:
            native.ask(query)
        wanted = selection(query, count := len(self._selected))
        inputs, groups = self._inputs() | wanted.inputs, self.groups
        if native:
            inputs, groups = native.join(inputs), [*groups, *native.groups]
        widths = dict.fromkeys(query.outputs, min(wanted.top, decoder.outputs["logits"].width))
        if others := query.outputs - _SELECTION:
            widths |= dict.fromkeys(others, max(group.source_length for group in groups))
        if wanted.filters:
            arrays = runner.run("decoder", inputs, {"logits", *others}, widths)
            logits = arrays["logits"].copy() if "logits" in others else arrays.pop("logits")
            owners = {row: group for group in self.groups for row in group.rows}
            for row, function in wanted.filters:
                guard(owners[row], function, logits[row])
            inputs["logits"] = logits
            arrays |= runner.run("select", inputs, query.outputs & _SELECTION, widths)
        else:
            arrays = runner.run("decoder", inputs, query.outputs, widths)
        if native:
            native.read(arrays, count)
            arrays = {n: x if n in others else x[:count] for n, x in arrays.items()}
        for name in others:
            is_selected = decoder.outputs[name].rows == "selected"
            arrays[name] = arrays[name][slice(count) if is_selected else self._selected]
        return Answer(arrays)

    def _inputs(self) -> dict[str, Any]:
        inputs: dict[str, Any] = {
            "ids": self._ids,
            "positions": self._positions,
            "lengths": self._lengths,
            "selected": self._selected,
        }
        if "lengths_so_far" in self._runner.programs["decoder"].inputs:
            # As they were when each token was first fed, so that preemption changes no entry.
            given = np.repeat([len(g.task.tokens) for g in self.groups], self._rows_per_group)
            inputs["lengths_so_far"] = np.maximum(given, np.add(self._positions, 1))
        for cache, tables in self._tables.items():
            if cache.is_memory:
                inputs |= _table_inputs(cache, offsets_of(self._rows_per_group), self._memories)
            else:
                inputs |= _table_inputs(cache, offsets_of(self._rows_per_hypothesis), tables)
        return inputs


def _table_inputs(cache: Cache, row_offsets: NDArray[Any], tables: list[bytes]) -> dict[str, Any]:
    return {
        f"{cache.name}.row_offsets": row_offsets,
        f"{cache.name}.slot_offsets": offsets_of([len(table) // SLOT_BYTES for table in tables]),
        f"{cache.name}.slots": np.frombuffer(b"".join(tables), np.int32),
    }
