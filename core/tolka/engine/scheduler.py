"""The one decoding loop. Each step packs the rows of all running tasks into one run."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial
from typing import Any

from tolka.engine.batch import DecoderBatch, encode
from tolka.engine.kv import PagePool
from tolka.engine.prefixes import PrefixCache
from tolka.engine.progress import Progress
from tolka.engine.runner import Runner, check_sequence
from tolka.engine.task import Answer, Query, Task
from tolka.program import PAGE_SLOTS, ops

PROMPT_ROWS_PER_STEP = 256
"""Enough rows to keep products bound by arithmetic, and few enough that streams keep flowing."""
SOURCE_ROWS_PER_RUN = 512


class Scheduler:
    """One worker's running tasks and caches. Tasks may be added between any two steps.

    When the caches are full, the youngest tasks give up their entries and wait for room.
    """

    def __init__(self, runner: Runner, cache_bytes: int) -> None:
        self._runner = runner
        self._running: dict[Progress, None] = {}
        self._prefixes = PrefixCache()
        decoder = runner.programs.get("decoder")
        caches, steps = (decoder.caches, decoder.ops) if decoder else ((), ())
        page_bytes = 4 * PAGE_SLOTS * sum(cache.width for cache in caches)
        pages = min(cache_bytes // max(1, page_bytes), 2**31 // PAGE_SLOTS - 1)
        self._pools = {c: PagePool(pages, partial(runner.session.reserve, c)) for c in caches}
        # A sequence that grows past one of these lengths changes the angles of all its positions.
        self._thresholds = {
            s.long_above for s in steps if isinstance(s, ops.Sinusoid) and s.lengths
        }

    def __len__(self) -> int:
        return len(self._running)

    @property
    def hypotheses(self) -> int:
        return sum(member.task.width for member in self._running)

    def add(self, task: Task, future: Future[Any]) -> None:
        member = Progress(task, future, self._pools)
        self._running[member] = None
        self._guard(member, self._check, task)

    def step(self) -> None:
        for member in [member for member in self._running if member.future.cancelled()]:
            self._remove(member)
        members: list[Progress] = []
        try:
            while members := self._next_sources():
                encode(self._runner, members)
            batch = self._next_batch()
            if members := batch.members:
                self._decode(batch)
        except Exception as error:
            for member in members or list(self._running):
                self._fail(member, error)

    def abort(self, error: BaseException) -> None:
        for member in list(self._running):
            self._fail(member, error)

    def _check(self, task: Task) -> None:
        programs = self._runner.programs
        if not task.tokens:
            raise ValueError("There is no token to start decoding from")
        check_sequence(programs["decoder"], {"ids": task.tokens}, len(task.tokens))
        if isinstance(task.source, Mapping):
            check_sequence(programs["encoder"], task.source, len(task.source["ids"]))

    def _next_sources(self) -> list[Progress]:
        group: list[Progress] = []
        rows = 0
        for member in [member for member in self._running if member.needs_encoding]:
            assert member.memory
            rows += (length := member.source_length)
            if group and rows > SOURCE_ROWS_PER_RUN:
                break
            if not member.memory.can_append(length) and not self._is_oldest(member):
                break
            if self._guard(member, member.memory.append, length):
                member.needs_encoding = False
                group.append(member)
        return group

    def _next_batch(self) -> DecoderBatch:
        batch, budget = DecoderBatch(self._runner), PROMPT_ROWS_PER_STEP
        being_shared: set[Hashable] = set()
        for member in list(self._running):
            count = 0 if member.needs_encoding else self._unfed(member, being_shared)
            if count > 1:
                count = min(count, -(-budget // len(member.pending)))
                budget = max(0, budget - count * len(member.pending))
            if not count:
                continue
            if not member.fits(count) and not self._make_room(member, count):
                break
            self._guard(member, batch.add, member, count)
        return batch

    def _unfed(self, member: Progress, being_shared: set[Hashable]) -> int:
        """How many tokens are ready to be fed. Of the tasks with one prefix, one computes it."""
        shared = member.task.shared_length
        if member.position < shared and (key := self._prefix_key(member)):
            if key in being_shared:
                return 0
            if member.position or not (histories := self._prefixes.share(key)):
                being_shared.add(key)
                return shared - member.position
            member.histories = histories
            member.feed(shared)
        return member.length - member.position

    def _prefix_key(self, member: Progress) -> Hashable:
        task = member.task
        if task.source is not None or len(member.pending) != 1:
            return None
        passed = sum(member.length > threshold for threshold in self._thresholds)
        return passed, tuple(task.tokens[: task.shared_length])

    def _make_room(self, member: Progress, count: int) -> bool:
        """False if the task must wait. The oldest never does: if nothing helps, it fails."""
        members = list(self._running)
        younger = [other for other in members[members.index(member) + 1 :] if other.position]
        while not member.fits(count):
            if self._prefixes.evict():
                continue
            if not younger:
                return self._is_oldest(member)
            younger.pop().rewind()
        return True

    def _is_oldest(self, member: Progress) -> bool:
        return member is next(iter(self._running))

    def _decode(self, batch: DecoderBatch) -> None:
        query = Query()
        for member in batch.members:
            if member.rows:
                self._guard(member, member.task.ask, query, member.rows)
        answer = batch.run(query, self._guard)
        for member in batch.members:
            self._guard(member, self._advance, member, answer)

    def _advance(self, member: Progress, answer: Answer) -> None:
        task = member.task
        if member.rows:
            answer.check(member.rows)
            task.read(answer, member.rows)
        member.forget_hidden_entries()
        if member.position == task.shared_length and (key := self._prefix_key(member)):
            self._prefixes.keep(key, member.histories)
        if member.pending:
            return
        if choices := task.next_tokens():
            member.extend(choices)
            check_sequence(self._runner.programs["decoder"], {}, member.length)
            if member.position in self._thresholds:
                member.rewind()
        else:
            result = task.result()
            self._remove(member)
            with suppress(InvalidStateError):  # It was cancelled just now.
                member.future.set_result(result)

    def _guard(self, member: Progress, action: Callable[..., object], *arguments: Any) -> bool:
        """Act for one running task. An error, such as a callback's, ends only that task."""
        if member not in self._running:
            return False
        try:
            action(*arguments)
        except BaseException as error:
            self._fail(member, error)
            return False
        return True

    def _fail(self, member: Progress, error: BaseException) -> None:
        self._remove(member)
        with suppress(InvalidStateError):
            member.future.set_exception(error)

    def _remove(self, member: Progress) -> None:
        self._running.pop(member, None)
        member.release()
