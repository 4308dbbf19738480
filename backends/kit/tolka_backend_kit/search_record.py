"""One search in the form of `tolka_search.h`, and the memory that it points to."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tolka.decoding import Hypothesis, Rule
from tolka.decoding.handover import SearchState, resume
from tolka.decoding.rules import LogitBias
from tolka.engine import Query
from tolka.engine.paged import PagedState
from tolka.engine.query import selection
from tolka.engine.recurrent import RecurrentState
from tolka.engine.sequence import SequenceGroup
from tolka.engine.state import SequenceState
from tolka.program import Cache
from tolka_backend_kit.abi import ffi

_INTS, _DOUBLES = ffi.typeof("int32_t[]"), ffi.typeof("double[]")
_INT32_MAX = 2**31 - 1


def table_order(caches: Iterable[Cache]) -> list[Cache]:
    return sorted((cache for cache in caches if not cache.is_memory), key=attrgetter("name"))


def _tables_of(state: SequenceState) -> bytes:
    in_place = state.table_in_place() if isinstance(state, RecurrentState) else None
    return in_place or b"".join(state.tables)


class SearchRecord:
    def __init__(self, group: SequenceGroup, state: SearchState, steps: int) -> None:
        options, live = state.options, state.live
        self.group = group
        caches = table_order(group.states)
        self.states = [group.states[cache] for cache in caches]
        self._random = state.random
        self.struct = struct = ffi.new("tolka_search *")
        self._held: dict[str, Any] = {}
        struct.beams = options.beam_size if options.beam_size > 1 else 0
        struct.max_length = min(options.max_length, _INT32_MAX)
        struct.min_length = min(options.min_length, _INT32_MAX)
        struct.ngram_size = min(options.no_repeat_ngram_size, _INT32_MAX)
        struct.penalty = options.repetition_penalty
        struct.wanted, struct.needs_best = min(state.wanted, _INT32_MAX), state.needs_best
        struct.end_count = len(options.end_tokens)
        self._point("end_tokens", array("i", options.end_tokens))
        if group.memory:
            struct.memory_length = len(self._point("memory", group.memory.tables[0]))
        if state.fixed_rules:
            self._set_edits(state.fixed_rules)
        if state.random:
            struct.samples, struct.top_k = True, options.sampling_topk
            struct.top_p, struct.temperature = options.sampling_topp, options.sampling_temperature
            self._words = array("I", state.random.getstate()[1])
            self._point("random", self._words, "uint32_t[]")
        struct.count, struct.length, struct.position = (
            len(live),
            len(live[0].tokens),
            group.position,
        )
        self._width = max(struct.beams, len(live))
        self._scores = array("d", [h.score for h in live] + [0] * (self._width - len(live)))
        self._point("scores", self._scores, _DOUBLES)
        self._ended: list[Hypothesis] = []
        tables = [np.frombuffer(_tables_of(each), np.int32) for each in self.states]
        for table, cache in zip(struct.tables, caches, strict=False):
            table.window = cache.window
        parts = np.array([h.tokens for h in live], np.int32), *tables
        self._lay_out([part.reshape(len(live), -1) for part in parts], steps)

    def _point(self, field: str, memory: Any, kind: Any = _INTS) -> Any:
        self._held[field] = pointer = ffi.from_buffer(kind, memory)
        setattr(self.struct, field, pointer)
        return pointer

    def _set_edits(self, rules: Sequence[Rule]) -> None:
        query = Query()
        for rule in rules:
            rule.apply(query, 0, ())
            if isinstance(rule, LogitBias):
                self.struct.early_edits = len(rule.biases)
        inputs = selection(query, 1).inputs
        self._point("edits", np.array(inputs["edits"], np.int32))
        amounts = self._point("amounts", np.array(inputs["amounts"], np.float32), "float[]")
        self.struct.edit_count = len(amounts)

    def _lay_out(self, parts: Sequence[NDArray[np.int32]], steps: int) -> None:
        """Room for so many more steps, after the hypotheses' tokens and each cache's tables."""
        struct, width = self.struct, self._width
        struct.stride = stride = sum(part.shape[1] + steps for part in parts)
        self._records = records = np.empty((2 if struct.beams else 1, width, stride), np.int32)
        struct.next_records = self._point("records", records) + records[0].size * bool(struct.beams)
        column = 0
        for index, part in enumerate(parts):
            records[0, : len(part), column : column + part.shape[1]] = part
            if index:
                table, state = struct.tables[index - 1], self.states[index - 1]
                table.column, table.length = column, part.shape[1]
                if isinstance(state, PagedState):
                    slots = ffi.from_buffer(_INTS, state.lend(steps, width))
                    table.free_slots = self._held[f"slots {index}"] = slots
            column += part.shape[1] + steps
        struct.ended_count, struct.ended_room = 0, 2 * width
        struct.ended_stride = 1 + struct.length + steps
        self._point("ended", np.empty(2 * width * struct.ended_stride, np.int32))
        self._point("ended_scores", np.empty(2 * width), _DOUBLES)
        struct.steps_left, struct.status = steps, 0

    def _parts(self) -> list[NDArray[np.int32]]:
        struct = self.struct
        records = self._records[int(struct.records != self._held["records"]), : struct.count]
        spans = [(table.column, table.length) for table in struct.tables[0 : len(self.states)]]
        return [records[:, start : start + size] for start, size in [(0, struct.length), *spans]]

    def _collect_ended(self) -> None:
        struct = self.struct
        for index in range(struct.ended_count):
            start = struct.ended + index * struct.ended_stride
            tokens = ffi.unpack(start + 1, start[0])
            self._ended.append(Hypothesis(tokens, struct.ended_scores[index]))
        struct.wanted -= struct.ended_count

    def extend(self, steps: int) -> None:
        """After it has used all its steps."""
        self._collect_ended()
        self._lay_out(self._parts(), steps)

    def hand_back(self, has_ended: bool) -> None:
        struct, group, live = self.struct, self.group, []
        self._collect_ended()
        if not has_ended or (group.task.shares_prefix and group.task.width == 1):
            tokens, *tables = self._parts()
            live = list(map(Hypothesis, tokens.tolist(), self._scores))
            group.jump_to(struct.position, [hypothesis.tokens for hypothesis in live])
            for index, (state, rows) in enumerate(zip(self.states, tables, strict=True)):
                if not isinstance(state, PagedState):
                    state.length = struct.position
                    continue
                lent = self._held[f"slots {index + 1}"]
                unused = len(lent) - (struct.tables[index].free_slots - lent)
                state.take_back([row.tobytes() for row in rows], struct.position, unused)
                state.trim()
        if self._random and not has_ended:
            version, _, gauss = self._random.getstate()
            self._random.setstate((version, tuple(self._words), gauss))
        resume(group.task, [] if has_ended else live, self._ended, bool(struct.best_has_ended))
