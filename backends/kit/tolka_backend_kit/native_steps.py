"""Take searches' steps in host C, for any backend. `tolka.engine.native_steps` is the interface."""

from __future__ import annotations

import weakref
from collections.abc import Collection, Iterable, Mapping
from functools import cache
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tolka.engine import Query, Runner, non_finite_result
from tolka.engine.positions import Positions
from tolka.engine.runner import plain_step
from tolka.engine.sequence import SequenceGroup
from tolka.errors import BackendUnavailableError
from tolka.plugin import registry
from tolka.program import Cache, Program
from tolka_backend_kit._native import NativeBackend, NativeStep, library_of
from tolka_backend_kit.abi import constant, ffi
from tolka_backend_kit.handover import is_native
from tolka_backend_kit.search_record import SearchRecord

SECONDS_PER_CALL = 0.002
"""New work and cancellations wait this long at most, or for one step."""
SLOTS_PER_LOAN, LEAST_STEPS_PER_LOAN = 64, 16
"""A search holds so many slots ahead. More would waste memory, and fewer would cost calls."""
_FEWEST_STEPS = 3
_TOP, _SAMPLES = ("top_ids", "top_log_probs"), ("sample_ids", "sample_log_probs")
_RUNNING, _ENDED, _BROKEN = (
    constant("tolka_search_status", f"TOLKA_{name}") for name in ("running", "ended", "broken")
)


def create(runner: Runner) -> NativeSteps | None:
    """None for a decoder that keeps or takes more than the library knows how to give it."""
    host, decoder = registry().backends.get("cpu"), runner.programs.get("decoder")
    if not (host and decoder and isinstance(backend := host.get(), NativeBackend)):
        return None
    try:
        library = library_of(backend).searches()
    except BackendUnavailableError:
        return None
    buffers = _buffer_numbers(decoder)
    is_known = decoder.inputs.keys() <= buffers.keys()
    if library is None or not is_known:
        return None
    return NativeSteps(library, runner, buffers)


@cache
def _number(name: str) -> int:
    return constant("tolka_search_buffer", f"TOLKA_{name}")


def _table_order(caches: Iterable[Cache]) -> list[Cache]:
    return sorted((cache for cache in caches if not cache.is_memory), key=attrgetter("name"))


def _buffer_numbers(decoder: Program) -> dict[str, int]:
    names = "ids", "positions", "lengths", "selected", "edits", "amounts", "targets", "sampling"
    numbers = {name: _number(name) for name in (*names, *_TOP, *_SAMPLES)}
    numbers["lengths_so_far"] = numbers["lengths"]
    parts = "row_offsets", "slot_offsets", "slots"
    for memory in [each for each in decoder.caches if each.is_memory][:1]:
        numbers |= {f"{memory.name}.{part}": _number(f"memory_{part}") for part in parts}
    firsts = range(_number("tables"), _number("search_buffers"), 2)
    for first, own in zip(firsts, _table_order(decoder.caches), strict=False):
        found = _number("row_offsets"), first, first + 1
        numbers |= {f"{own.name}.{part}": n for part, n in zip(parts, found, strict=True)}
    return numbers


class NativeSteps:
    def __init__(self, library: Any, runner: Runner, buffers: Mapping[str, int]) -> None:
        decoder = runner.programs["decoder"]
        self.groups: dict[SequenceGroup, SearchRecord] = {}
        self._library = library
        self._runner = runner
        self._buffers = buffers
        self._inputs = [(n, buffers[n], v.width, v.dtype) for n, v in decoder.inputs.items()]
        self._positions = Positions(decoder)
        self._caches = caches = _table_order(decoder.caches)
        self._has_window = any(cache.window for cache in caches)
        self._is_recurrent = any(cache.is_recurrent for cache in caches)
        self._batch = batch = ffi.new("tolka_search_batch *")
        batch.cache_count = len(caches)
        batch.vocabulary_size = decoder.outputs["logits"].width
        weakref.finalize(self, library.release, batch).atexit = False
        self._listed: Any = None
        """The batch's array of searches, or None if they have changed since."""
        self._chosen: dict[SequenceGroup, SearchRecord] = {}
        self._drafted: list[SearchRecord] = []
        self._seconds = SECONDS_PER_CALL
        self._outputs: frozenset[str] = frozenset()
        self._bound: dict[frozenset[str], Any] = {}

    def adopt(self, group: SequenceGroup) -> None:
        search = group.task
        forks = search.width > 1 or group.scheduling.speculation
        if not is_native(search) or (forks and self._is_recurrent):
            group.needs_python = True
            return
        lengths = group.length, len(search._live[0].tokens), search._options.max_length
        if steps := self._loan(group, *lengths):
            self.groups[group] = SearchRecord(group, search, self._caches, steps)
            self._listed = None

    def _loan(self, group: SequenceGroup, known: int, length: int, max_length: int) -> int:
        """How many steps a group with `known` tokens, of which `length` are output, may take."""
        steps = max(LEAST_STEPS_PER_LOAN, SLOTS_PER_LOAN // group.task.width)
        steps = min(steps, max_length - length, self._positions.room_after(known))
        # Twice the room, so that a loan is not what makes the cache full.
        fits = all(s.can_lend(2 * steps * group.task.width) for s in group.states.values())
        return steps if fits and (steps >= _FEWEST_STEPS or group in self.groups) else 0

    def hand_back(self, group: SequenceGroup, has_ended: bool = False) -> None:
        record = self.groups[group]
        self.forget(group)
        record.hand_back(has_ended)

    def forget(self, group: SequenceGroup) -> None:
        if self.groups.pop(group, None):
            self._listed, self._chosen = None, {}

    def stopped(self) -> list[SequenceGroup]:
        return [
            g
            for g, each in self.groups.items()
            if each.listener or each.has_draft_model or each.struct.status
        ]

    def settle(self, group: SequenceGroup) -> bool:
        record = self.groups[group]
        search, status = record.struct, record.struct.status
        if record.listener and record.report(status == _ENDED):
            if status == _BROKEN:  # Its state is a step ahead of its tokens, so it is no prefix.
                group.task.shares_prefix = False
            status = _ENDED
        if record.has_draft_model:
            record.show_tokens()
        if status == _RUNNING:
            return False
        if status == _BROKEN:
            raise non_finite_result()
        # Python returns a window's old pages.
        may_go_on = status != _ENDED and not search.steps_left and not self._has_window
        lengths = search.position + 1, search.length, search.max_length
        if may_go_on and (steps := self._loan(group, *lengths)):
            record.extend(steps)
        else:
            self.hand_back(group, status == _ENDED)
        return bool(status == _ENDED)

    def choose(self, resting: Collection[SequenceGroup], drafts: int) -> Collection[SequenceGroup]:
        self._batch.draft_limit = drafts
        if resting or len(self._chosen) != len(self.groups):
            self._listed = None
        if self._listed is None:
            self._chosen = {g: each for g, each in self.groups.items() if g not in resting}
            self._drafted = [each for each in self._chosen.values() if each.has_draft_model]
        for record in self._drafted:
            record.take_drafts()
        return self._chosen

    def _list(self) -> None:
        if self._listed is not None:
            return
        batch, searches = self._batch, [each.struct for each in self._chosen.values()]
        batch.searches = self._listed = ffi.new("tolka_search *[]", searches)
        tops = [2 * search.beams or 1 for search in searches if not search.samples]
        batch.count, batch.top = len(searches), min(max(tops, default=1), batch.vocabulary_size)
        self._outputs = frozenset(_TOP * bool(tops) + _SAMPLES * (len(tops) < len(searches)))
        # Several listeners must hear of one step's tokens before any hears of the next.
        listeners = sum(each.listener is not None for each in self._chosen.values())
        self._seconds = SECONDS_PER_CALL * (listeners < 2 and not self._drafted)

    def run(self) -> None:
        self._list()
        outputs = self._outputs
        if not isinstance(step := plain_step(self._runner, "decoder", outputs), NativeStep):
            widths = dict.fromkeys(_TOP, self._batch.top)
            self.read(self._runner.run("decoder", self._prepare(0, 0), outputs, widths), 0)
            return
        if outputs not in self._bound:
            names = *step.program.inputs, *step.program.outputs
            self._bound[outputs] = ffi.new("int32_t[]", [self._buffers[name] for name in names])
        bound = self._bound[outputs]
        step.lend(
            lambda *own: self._library.run(self._batch, *own, bound, len(bound), self._seconds)
        )

    def ask(self, query: Query) -> None:
        self._list()
        if _TOP[0] in self._outputs:
            query.want_top(self._batch.top)
        query.outputs |= self._outputs

    def _prepare(self, rows: int, selected: int) -> dict[str, NDArray[Any]]:
        if self._library.prepare(self._batch, rows, selected):
            raise MemoryError("There is no memory for a step's inputs")
        buffers, inputs = self._batch.buffers, {}
        for name, number, width, dtype in self._inputs:
            memory = ffi.buffer(buffers[number].data, 4 * width * buffers[number].rows)
            inputs[name] = np.frombuffer(memory, dtype)
        return inputs

    def join(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        joined = self._prepare(len(inputs["ids"]), len(inputs["selected"]))
        for name, own in joined.items():
            given = np.asarray(inputs[name], own.dtype).ravel()
            later = own[1:] + given[-1] if name.endswith("offsets") else own
            joined[name] = np.concatenate((given, later))
        return joined

    def read(self, outputs: Mapping[str, NDArray[Any]], first_row: int) -> None:
        for name in self._outputs:
            buffer, rows = self._batch.buffers[self._buffers[name]], outputs[name][first_row:]
            buffer.data, buffer.width = ffi.from_buffer(rows), rows.shape[1]
        self._library.advance(self._batch)
