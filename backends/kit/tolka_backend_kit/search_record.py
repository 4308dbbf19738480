"""One search in the form of `tolka_search.h`, and the memory that it points to."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np

from tolka.decoding import Hypothesis, Rule, TokenEvent
from tolka.decoding.rules import LogitBias
from tolka.engine import Query
from tolka.engine.query import selection
from tolka.engine.scheduler import DRAFT_TOKENS_PER_STEP
from tolka.engine.sequence import SequenceGroup
from tolka.program import Cache
from tolka_backend_kit.abi import ffi
from tolka_backend_kit.handover import NativeSearch, is_fixed, resume, settings_of

_SEARCH, _INTS, _FLOATS, _DOUBLES = map(
    ffi.typeof, ("tolka_search *", "int32_t[]", "float[]", "double[]")
)


class SearchRecord:
    def __init__(
        self, group: SequenceGroup, search: NativeSearch, caches: Sequence[Cache], steps: int
    ) -> None:
        """It may take `steps` before it is extended. `caches` are in the order of its tables."""
        self.struct = struct = ffi.new(_SEARCH, settings_of(search))
        self.listener = search._on_token
        self._group, self._search = group, search
        self._states = [group.states[cache] for cache in caches]
        self._held: dict[object, Any] = {}
        self._ended: list[Hypothesis] = []
        self._heard, self._heard_score = struct.length, search._live[0].score
        self._width = struct.beams or struct.count
        struct.position = group.position
        self._point("end_tokens", array("i", search._options.end_tokens))
        if group.memory:
            struct.memory_length = len(self._point("memory", group.memory.tables[0]))
        if fixed := list(filter(is_fixed, search._rules)):
            self._set_edits(fixed)
        speculation = group.scheduling.speculation
        self.has_draft_model = bool(speculation and not speculation.by_lookup)
        if speculation and speculation.by_lookup:
            struct.draft_limit = min(search._options.speculative_tokens, DRAFT_TOKENS_PER_STEP)
            context = array("i", [*speculation.hints, *search._prompt])
            struct.context_length = len(self._point("context", context))
        for table, cache in zip(struct.tables, caches, strict=False):
            table.window = cache.window
        struct.scores = self._scores = ffi.new(_DOUBLES, 3 * self._width)
        self._scores[0 : struct.count] = [hypothesis.score for hypothesis in search._live]
        struct.ended_scores, struct.ended_room = self._scores + self._width, 2 * self._width
        self._borrow(steps)
        tokens = [array("i", hypothesis.tokens).tobytes() for hypothesis in search._live]
        self._lay_out([tokens, *[state.tables for state in self._states]], steps)

    def _point(self, member: str, memory: Any, kind: Any = _INTS) -> Any:
        self._held[member] = pointer = ffi.from_buffer(kind, memory)
        setattr(self.struct, member, pointer)
        return pointer

    def _set_edits(self, rules: Sequence[Rule]) -> None:
        query = Query()
        for rule in rules:
            rule.apply(query, 0, ())
            if isinstance(rule, LogitBias):
                self.struct.early_edits = len(rule.biases)
        inputs = selection(query, 1).inputs
        self._point("edits", np.array(inputs["edits"], np.int32))
        amounts = self._point("amounts", np.array(inputs["amounts"], np.float32), _FLOATS)
        self.struct.edit_count = len(amounts)

    def _borrow(self, steps: int) -> None:
        """The slots and the random words for so many steps."""
        struct = self.struct
        for index, state in enumerate(self._states):
            self._held[index] = slots = ffi.from_buffer(_INTS, state.lend(steps, self._width))
            struct.tables[index].free_slots = slots if len(slots) else ffi.NULL
        if struct.samples:
            self._return_words()
            self._point("words", self._search._random.take(steps * self._width))
        struct.steps_left, struct.status = steps, 0

    def _return_words(self) -> None:
        if words := self._held.pop("words", None):
            self._search._random.put_back(ffi.buffer(words)[4 * (self.struct.words - words) :])

    def _lay_out(self, parts: Sequence[Sequence[bytes]], steps: int) -> None:
        """`parts` are each hypothesis's tokens, and its table in each cache. All get more room."""
        struct, width, room = self.struct, self._width, bytes(4 * steps)
        column = struct.length + steps
        for table, (slots, *_) in zip(struct.tables, parts[1:], strict=False):
            table.column, table.length = column, len(slots) // 4
            column += table.length + steps
        struct.stride, struct.ended_stride = column, 1 + struct.length + steps
        size, copies = width * column, 2 if struct.beams else 1
        records = room.join(map(room.join, zip(*parts, strict=True)))
        memory = self._point("records", bytearray(records).ljust(4 * size * copies))
        struct.next_records = memory + size * (copies - 1)
        struct.ended = self._held["ended"] = ffi.new(_INTS, struct.ended_room * struct.ended_stride)
        if self.listener:
            struct.log_probs = self._held["log_probs"] = ffi.new(_FLOATS, struct.length + steps)

    def _parts(self) -> list[list[bytes]]:
        struct = self.struct
        starts = [struct.records + index * struct.stride for index in range(struct.count)]
        spans = [(table.column, table.length) for table in struct.tables[0 : len(self._states)]]
        return [
            [ffi.buffer(start + column, 4 * length)[:] for start in starts]
            for column, length in [(0, struct.length), *spans]
        ]

    def _collect_ended(self) -> None:
        struct = self.struct
        for index in range(struct.ended_count):
            start = struct.ended + index * struct.ended_stride
            tokens = ffi.unpack(start + 1, start[0])
            self._ended.append(Hypothesis(tokens, struct.ended_scores[index]))
        struct.wanted -= struct.ended_count
        struct.ended_count = 0

    def report(self, has_ended: bool) -> bool:
        """Tell the listener of the new tokens. True if it ends the search, at any of them."""
        struct, length = self.struct, self.struct.length
        assert self.listener
        for step in range(self._heard, length):
            log_prob, is_newest = struct.log_probs[step], step + 1 == length
            self._heard_score += log_prob
            event = TokenEvent(step, 0, struct.records[step], log_prob, {}, has_ended and is_newest)
            if self.listener(event) or (not is_newest and self._group.future.cancelled()):
                self._ended = [Hypothesis(ffi.unpack(struct.records, step + 1), self._heard_score)]
                struct.ended_count = 0
                return True
        self._heard = length
        return False

    def show_tokens(self) -> None:
        """Bring the group up to date, for its draft model."""
        struct = self.struct
        self._group.jump_to(struct.position, [ffi.unpack(struct.records, struct.length)])

    def take_drafts(self) -> None:
        struct, group = self.struct, self._group
        drafts, group.draft_tokens = group.draft_tokens[: struct.steps_left - 1], ()
        struct.drafted = len(drafts)
        struct.records[struct.length : struct.length + len(drafts)] = drafts

    def extend(self, steps: int) -> None:
        """After it has used all its steps."""
        self._collect_ended()
        parts = self._parts()
        for state, tables in zip(self._states, parts[1:], strict=True):
            state.tables = tables
        self._borrow(steps)
        self._lay_out(parts, steps)

    def hand_back(self, has_ended: bool) -> None:
        struct, group, live = self.struct, self._group, []
        self._collect_ended()
        if not has_ended or (group.task.shares_prefix and group.task.width == 1):
            texts, *tables = self._parts()
            tokens = [array("i", text).tolist() for text in texts]
            group.jump_to(struct.position, tokens)
            for index, state in enumerate(self._states):
                lent = self._held[index]
                unused = len(lent) and len(lent) - (struct.tables[index].free_slots - lent)
                state.take_back(tables[index], struct.position, unused)
                state.trim()
        if not has_ended:
            live = list(map(Hypothesis, tokens, self._scores))
            self._return_words()
        resume(self._search, live, self._ended, bool(struct.best_has_ended))
