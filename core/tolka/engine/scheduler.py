"""The one decoding loop. Each step packs the rows of all running tasks into one run."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import Future
from functools import partial
from itertools import takewhile
from typing import Any

from tolka.engine.batch import DecoderBatch, encode
from tolka.engine.futures import settle
from tolka.engine.guessing import Guesser, Lookup
from tolka.engine.kv import PagePool, page_bytes
from tolka.engine.positions import Positions
from tolka.engine.prefixes import SHORTEST, PrefixCache
from tolka.engine.progress import Progress
from tolka.engine.runner import Runner, check_sequence
from tolka.engine.task import Answer, Query, Task
from tolka.program import PAGE_SLOTS

PROMPT_ROWS_PER_STEP = 256
"""Enough rows to keep products bound by arithmetic, and few enough that streams keep flowing."""
SOURCE_ROWS_PER_RUN = 512
ACCELERATOR_ROW_FACTOR = 8
"""It takes this many times more rows of either kind to fill a GPU."""
GUESSES_PER_STEP = 32
"""Shared by the running tasks. Rows are cheap only while a step is bound by memory."""


class Scheduler:
    """One worker's running tasks and caches. Tasks may be added between any two steps.

    When the caches are full, the youngest tasks give up their entries and wait for room.
    """

    spare_entries = 0
    """How many entries are kept beyond each sliding window."""

    def __init__(
        self,
        runner: Runner,
        cache_bytes: int,
        prefix_bytes: int,
        guesser: Guesser | None = None,
        *,
        encoding: str,
        device: str = "cpu",
    ) -> None:
        """`encoding` is the type in which the session keeps keys and values."""
        self.runner = runner
        self._row_factor = 1 if device == "cpu" else ACCELERATOR_ROW_FACTOR
        self._running: dict[Progress, None] = {}
        self._speculating: dict[Progress, None] = {}
        self._guesser = Lookup() if guesser is None else guesser
        decoder = runner.programs.get("decoder")
        self._positions = Positions(decoder)
        caches = decoder.caches if decoder else ()
        sizes = {cache: page_bytes(cache, encoding) for cache in caches}
        self._prefixes = PrefixCache(prefix_bytes, sizes)
        pages = min(cache_bytes // max(1, sum(sizes.values())), 2**31 // PAGE_SLOTS - 1)
        self._pools = {c: PagePool(pages, partial(runner.session.reserve, c)) for c in caches}

    def __len__(self) -> int:
        return len(self._running)

    @property
    def hypotheses(self) -> int:
        return sum(member.task.width for member in self._running)

    def add(self, task: Task, future: Future[Any]) -> Progress:
        member = Progress(task, future, self._pools)
        self._running[member] = None
        if task._most_guesses:
            self._speculating[member] = None
        self._guard(member, self._check, member)
        return member

    def step(self) -> None:
        for member in [member for member in self._running if member.future.cancelled()]:
            self._remove(member)
        members: list[Progress] = []
        try:
            while members := self._next_sources():
                encode(self.runner, members)
            if self._speculating:
                self._guess()
            batch = self._next_batch()
            if members := batch.members:
                self._decode(batch)
        except BaseException as error:
            for member in members or list(self._running):
                self._fail(member, error)

    def abort(self, error: BaseException) -> None:
        for member in list(self._running):
            self._fail(member, error)

    def close(self) -> None:
        self._guesser.close()
        self.runner.close()

    def _check(self, member: Progress) -> None:
        programs, source = self.runner.programs, member.task.source
        if not member.length:
            raise ValueError("There is no token to start decoding from")
        check_sequence(programs["decoder"], {"ids": member.pending[0]}, member.length)
        size = programs["decoder"].outputs["logits"].width
        if strays := [token for token in member.task._named_tokens if not 0 <= token < size]:
            raise ValueError(f"Token id {strays[0]} is out of range: the model predicts {size} ids")
        if member.needs_encoding and isinstance(source, Mapping):
            check_sequence(programs["encoder"], source, member.source_length)

    def _next_sources(self) -> list[Progress]:
        group: list[Progress] = []
        rows = 0
        for member in [member for member in self._running if member.needs_encoding]:
            assert member.memory
            rows += (length := member.source_length)
            if group and rows > SOURCE_ROWS_PER_RUN * self._row_factor:
                break
            if not member.memory.can_append(length) and not self._is_oldest(member):
                break
            if self._guard(member, member.memory.append, length):
                member.needs_encoding = False
                group.append(member)
        return group

    def _guess(self) -> None:
        share, room = GUESSES_PER_STEP // len(self._running), self._positions.room_after
        limits = {
            member: limit
            for member in self._speculating
            if member.position == member.length - 1 >= len(member.task.tokens)
            and (limit := min(share, member.task._most_guesses, room(member.length)))
        }
        size = self.runner.programs["decoder"].outputs["logits"].width
        for member, guesses in self._guesser.guess(limits).items():
            member.task._guesses = list(takewhile(size.__gt__, guesses))

    def _next_batch(self) -> DecoderBatch:
        batch, budget = DecoderBatch(self.runner), PROMPT_ROWS_PER_STEP * self._row_factor
        being_shared: set[Hashable] = set()
        for member in list(self._running):
            if member.needs_encoding:
                continue
            if (count := len(member.pending[0])) > 1:
                if not budget or not (count := self._prompt_count(member, being_shared)):
                    continue
                count = min(count, -(-budget // len(member.pending)))
                budget = max(0, budget - count * len(member.pending))
            if not member.fits(count) and not self._make_room(member, count):
                break
            self._guard(member, batch.add, member, count)
        return batch

    def _prompt_count(self, member: Progress, being_shared: set[Hashable]) -> int:
        """Skip what is cached, and count what to feed. Of equal static prompts, one is computed."""
        if (regime := self._regime(member)) is None:
            return len(member.pending[0])
        if not member.position:
            tokens = member.pending[0][:-1][: member.read_from]
            length, histories = self._prefixes.share(tokens, regime)
            if length:
                member.histories = histories
                member.feed(length)
        static = member.task._shared_length
        if not (member.position < static <= member.read_from and static >= SHORTEST):
            return len(member.pending[0])
        if (key := (regime, *member.task.tokens[:static])) in being_shared:
            if member.position:  # It looks again when the other task has kept the whole.
                member.rewind()
            return 0
        being_shared.add(key)
        return static - member.position

    def _regime(self, member: Progress) -> int | None:
        """The position encoding of its entries, or None if they are not for sharing."""
        if not member.task.shares_prefix:
            return None
        regime = self._positions.regime(member.length)
        return regime if regime == self._positions.regime(len(member.task.tokens)) else None

    def _keep_prefix(self, member: Progress) -> None:
        if (regime := self._regime(member)) is not None:
            tokens, static = member.tokens()[: member.position], member.task._shared_length
            self._prefixes.keep(tokens, regime, member.histories, member.position == static)

    def _make_room(self, member: Progress, count: int) -> bool:
        """False if the task must wait. The oldest never does: if nothing helps, it fails."""
        members = list(self._running)
        younger = [other for other in members[members.index(member) + 1 :] if other.position]
        while not member.fits(count):
            if self._prefixes.evict():
                continue
            if member.task._guesses:
                member.task._guesses = ()
            elif younger:
                younger.pop().rewind()
            else:
                return self._is_oldest(member)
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
        if task._guesses:
            member.settle_guesses()
        if member.position in member.kept_at:
            self._keep_prefix(member)
        if member.pending:
            pass
        elif member.branches:
            member.branch()
        elif choices := task.next_tokens():
            member.extend(choices)
            if member.length > self._positions.limit:
                self._check(member)
            if member.position in self._positions.recomputed_at:
                member.rewind()
        else:
            self._finish(member)
            return
        member.forget_hidden_entries(self.spare_entries)

    def _finish(self, member: Progress) -> None:
        result = member.task.result()
        if member.task.width == 1:  # With more, its pages are mostly other hypotheses' entries.
            self._keep_prefix(member)
        self._remove(member)
        settle(member.future.set_result, result)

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
        settle(member.future.set_exception, error)

    def _remove(self, member: Progress) -> None:
        self._running.pop(member, None)
        self._speculating.pop(member, None)
        self._guesser.forget(member)
        member.release()
