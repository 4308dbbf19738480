"""The one decoding loop. Each step packs the rows of all running tasks into one run."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from itertools import takewhile
from typing import Any, Protocol

from tolka.engine.batch import DecoderBatch, encode_sources
from tolka.engine.caches import Caches
from tolka.engine.futures import settle
from tolka.engine.lookup import PromptLookup
from tolka.engine.native_steps import NativeSteps
from tolka.engine.pacing import Pacer
from tolka.engine.positions import Positions
from tolka.engine.prefill import PrefillBudget
from tolka.engine.prefixes import SHORTEST
from tolka.engine.query import Answer, Query
from tolka.engine.runner import Runner, check_sequence
from tolka.engine.sequence import SequenceGroup
from tolka.engine.task import Speculation, Task
from tolka.plugin import registry

PREFILL_ROWS_PER_STEP = 256
"""Enough rows to keep products bound by arithmetic, and few enough that streams keep flowing."""
SOURCE_ROWS_PER_RUN = 512
DRAFT_TOKENS_PER_STEP = 32
"""Shared by the running tasks. Rows are cheap only while a step is bound by memory."""


class Drafter(Protocol):
    """Proposes a task's next tokens, so that one step can check several."""

    def draft(self, limits: Mapping[SequenceGroup, int]) -> Mapping[SequenceGroup, Sequence[int]]:
        """For each group, at most that many tokens that may follow its known ones."""

    def forget(self, group: SequenceGroup) -> None: ...

    def close(self) -> None: ...


class Scheduler:
    """One worker's running tasks. Tasks may be added between any two steps.

    When the caches are full, the youngest tasks give up their state and wait for room.
    """

    def __init__(
        self, runner: Runner, caches: Caches, drafter: Drafter, row_factor: int = 1
    ) -> None:
        """It takes `row_factor` times the usual rows of prompts and sources to fill the device."""
        self.runner = runner
        self.caches = caches
        self._drafter = drafter
        self._row_factor = row_factor
        self._running: dict[SequenceGroup, None] = {}
        self._speculating: dict[SequenceGroup, Speculation] = {}
        self._pacer = Pacer()
        self._resting = self._pacer.resting
        self._positions = Positions(runner.programs.get("decoder"))
        factory = registry().exports.get("engines.native_steps")
        self._native: NativeSteps | None = factory.get()(runner) if factory else None
        self._adopted = self._native.groups if self._native else ()

    def __len__(self) -> int:
        return len(self._running)

    def __iter__(self) -> Iterator[SequenceGroup]:
        return iter(self._running)

    def add(self, task: Task, future: Future[Any], caller: Hashable = None) -> SequenceGroup:
        group = SequenceGroup(task, future, self.caches.new_states(), caller)
        self._running[group] = None
        if speculation := group.scheduling.speculation:
            self._speculating[group] = speculation
            speculation.by_lookup = isinstance(self._drafter, PromptLookup)
        self._guard(group, self._check, group)
        return group

    def resume(self, group: SequenceGroup, position: int) -> None:
        """Go on with a task that has paused. Its tokens have changed from `position` on."""
        scaling = self._positions.scaling(group.length)
        group.restart_at(position)
        if self._positions.scaling(group.length) != scaling:
            group.preempt()
        self._running[group] = None
        self._guard(group, self._check, group)

    def step(self) -> None:
        for group in [group for group in self._running if group.future.cancelled()]:
            self._remove(group)
        groups: list[SequenceGroup] = []
        self._pacer.begin(self._running)
        try:
            while groups := self._next_sources():
                encode_sources(self.runner, groups)
            drafts = DRAFT_TOKENS_PER_STEP // (len(self._running) or 1)
            if self._speculating:
                self._draft(drafts)
            batch = self._next_batch()
            adopted = self._native.choose(self._resting, drafts) if self._native else ()
            if groups := [*batch.groups, *adopted]:
                self._decode(batch, self._native if adopted else None)
        except BaseException as error:
            for group in groups or list(self._running):
                self._fail(group, error)
        self._pacer.end(bool(groups))

    def abort(self, error: BaseException) -> None:
        for group in list(self._running):
            self._fail(group, error)

    def close(self) -> None:
        self._drafter.close()
        self.runner.close()

    def _check(self, group: SequenceGroup) -> None:
        programs, source = self.runner.programs, group.task.source
        if not group.length:
            raise ValueError("There is no token to start decoding from")
        check_sequence(programs["decoder"], {"ids": group.pending[0]}, group.length)
        size = programs["decoder"].outputs["logits"].width
        if strays := [token for token in group.scheduling.named_tokens if not 0 <= token < size]:
            raise ValueError(f"Token id {strays[0]} is out of range: the model predicts {size} ids")
        if group.needs_encoding and isinstance(source, Mapping):
            check_sequence(programs["encoder"], source, group.source_length)

    def _next_sources(self) -> list[SequenceGroup]:
        chosen: list[SequenceGroup] = []
        rows = 0
        for group in [group for group in self._running if group.needs_encoding]:
            if group in self._resting:
                continue
            assert group.memory
            rows += (length := group.source_length)
            if chosen and rows > SOURCE_ROWS_PER_RUN * self._row_factor:
                break
            if not group.memory.can_append(length) and not self._is_oldest(group):
                break
            if self._guard(group, group.memory.append, length):
                group.needs_encoding = False
                chosen.append(group)
        return chosen

    def _draft(self, share: int) -> None:
        limits = {
            group: limit
            for group, speculation in self._speculating.items()
            if not (group in self._resting or (speculation.by_lookup and group in self._adopted))
            and group.position == group.length - 1 >= len(group.task.tokens)
            and (limit := min(share, speculation.limit, self._positions.room_after(group.length)))
        }
        size = self.runner.programs["decoder"].outputs["logits"].width
        for group, tokens in self._drafter.draft(limits).items():
            group.draft_tokens = list(takewhile(size.__gt__, tokens))

    def _next_batch(self) -> DecoderBatch:
        batch, budget = DecoderBatch(self.runner), None
        being_shared: set[Hashable] = set()
        for group in list(self._running):
            if group.needs_encoding or group in self._adopted or group in self._resting:
                continue
            if (count := len(group.pending[0])) > 1:
                budget = budget or PrefillBudget(self, PREFILL_ROWS_PER_STEP * self._row_factor)
                if not (count := budget.grant(group, partial(self._prefill, group, being_shared))):
                    continue
            if not group.fits(count) and not self._make_room(group, count):
                break
            self._guard(group, batch.add, group, count)
        return batch

    def _prefill(self, group: SequenceGroup, being_shared: set[Hashable]) -> int:
        """Skip what is cached, and count what to feed. Of equal static prompts, one is computed."""
        if (scaling := self._shared_scaling(group)) is None:
            return len(group.pending[0])
        if not group.position:
            tokens = group.pending[0][:-1][: group.read_from]
            length, states = self.caches.prefixes.share(tokens, scaling)
            if length:
                group.states = states
                group.feed(length)
        static = group.scheduling.static_length
        if not (group.position < static <= group.read_from and static >= SHORTEST):
            return len(group.pending[0])
        if (key := (scaling, *group.task.tokens[:static])) in being_shared:
            if group.position:  # It looks again when the other task has kept the whole.
                group.preempt()
            return 0
        being_shared.add(key)
        return static - group.position

    def _shared_scaling(self, group: SequenceGroup) -> int | None:
        """The scaling of its positions, or None if its state is not for sharing."""
        if not group.task.shares_prefix:
            return None
        scaling = self._positions.scaling(group.length)
        return scaling if scaling == self._positions.scaling(len(group.task.tokens)) else None

    def _keep_prefix(self, group: SequenceGroup) -> None:
        if (scaling := self._shared_scaling(group)) is not None:
            is_static = group.position == group.scheduling.static_length
            tokens = group.tokens()[: group.position]
            self.caches.prefixes.keep(tokens, scaling, group.states, is_static)

    def _make_room(self, group: SequenceGroup, count: int) -> bool:
        """False if the task must wait. The oldest never does: if nothing helps, it fails."""
        while self._native and self._adopted:  # They hold pages for steps to come.
            self._native.hand_back(next(iter(self._adopted)))
        groups = list(self._running)
        younger = [other for other in groups[groups.index(group) + 1 :] if other.position]
        while not group.fits(count):
            if self.caches.prefixes.evict():
                continue
            if group.draft_tokens:
                group.draft_tokens = ()
            elif younger:
                younger.pop().preempt()
            else:
                return self._is_oldest(group)
        return True

    def _is_oldest(self, group: SequenceGroup) -> bool:
        return group is next(iter(self._running))

    def _decode(self, batch: DecoderBatch, native: NativeSteps | None) -> None:
        if native and not batch.groups:
            native.run()
        else:
            self._run(batch, native)
        for group in native.stopped() if native else ():
            self._guard(group, self._settle, group)

    def _settle(self, group: SequenceGroup) -> None:
        if self._native and self._native.settle(group):
            self._finish(group)

    def _run(self, batch: DecoderBatch, native: NativeSteps | None) -> None:
        for group, speculation in self._speculating.items():
            speculation.draft_tokens = group.draft_tokens
        query = Query()
        for group in batch.groups:
            if group.rows:
                self._guard(group, group.task.ask, query, group.rows)
        answer = batch.run(query, self._guard, native)
        for group in batch.groups:
            self._guard(group, self._advance, group, answer)

    def _advance(self, group: SequenceGroup, answer: Answer) -> None:
        task = group.task
        if group.rows:
            answer.check(group.rows)
            task.read(answer, group.rows)
        if group.draft_tokens:
            group.accept_draft_tokens(self._speculating[group].accepted)
        if group.position in group.kept_at:
            self._keep_prefix(group)
        if group.pending:
            pass
        elif group.branches:
            group.branch()
        elif choices := task.next_tokens():
            group.extend(choices)
            if group.length > self._positions.limit:
                self._check(group)
            if group.position in self._positions.recomputed_at:
                group.preempt()
        elif group.scheduling.revocable:
            del self._running[group]
        else:
            self._finish(group)
            return
        for state in group.states.values():
            state.trim(group.scheduling.revocable)
        is_decoding = group.position == group.length - 1 >= len(task.tokens)
        if self._native and is_decoding and not group.needs_python:
            self._native.adopt(group)

    def _finish(self, group: SequenceGroup) -> None:
        result = group.task.result()
        if group.task.width == 1:  # With more, its pages are mostly other hypotheses' entries.
            self._keep_prefix(group)
        self._remove(group)
        settle(group.future.set_result, result)

    def _guard(self, group: SequenceGroup, action: Callable[..., object], *arguments: Any) -> bool:
        """Act for one running task. An error, such as a callback's, ends only that task."""
        if group not in self._running:
            return False
        try:
            action(*arguments)
        except BaseException as error:
            self._fail(group, error)
            return False
        return True

    def _fail(self, group: SequenceGroup, error: BaseException) -> None:
        self._remove(group)
        settle(group.future.set_exception, error)

    def _remove(self, group: SequenceGroup) -> None:
        self._running.pop(group, None)
        self._speculating.pop(group, None)
        self._drafter.forget(group)
        if self._native:
            self._native.forget(group)
        group.release()
