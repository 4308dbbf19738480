"""A worker that takes the same decisions as its peers on the other ranks.

The scheduler is deterministic, so it is enough that jobs arrive and are cancelled alike. Both
reach it only through a roll call, which the ranks hold before every step.
"""

from __future__ import annotations

import itertools
import time
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any

from tolka.engine.futures import settle
from tolka.engine.queue import Batch
from tolka.engine.scheduler import Scheduler
from tolka.engine.task import Task
from tolka.engine.workers import Workers
from tolka_parallel import mpi
from tolka_parallel.pairing import digest, in_common
from tolka_parallel.ranks import DisagreementError, Ranks

PAIRING_PATIENCE = 10.0
"""Seconds for which all ranks may wait with different calls. Threads make theirs in any order."""
_STALL_NAP = 0.005


class Lockstep(Workers):
    """A call is queued once every rank has made it.

    The scheduler then gets a twin of each future, which only a roll call can cancel.
    """

    def __init__(
        self, ranks: Ranks, new_scheduler: Callable[[], Scheduler], max_queued_batches: int | None
    ) -> None:
        self._ranks = ranks
        self._new_scheduler = new_scheduler
        self._unpaired: list[tuple[bytes, Sequence[Batch]]] = []
        self._numbers = itertools.count()
        self._twins: dict[int, Future[Any]] = {}
        self._cancelled: deque[int] = deque()
        self._ended: list[int] = []
        """The jobs that have ended since the last roll call."""
        self._stalled_since: float | None = None
        super().__init__([new_scheduler()], max_queued_batches)

    @property
    def queued_batches(self) -> int:
        with self._changed:
            return super().queued_batches + sum(len(call) for _, call in self._unpaired)

    def submit(self, batches: Sequence[Batch], caller: Hashable = None) -> None:
        """Each call is a caller of its own, since equal calls may be paired in any order."""
        key = digest([([job for job, _ in batch.waiting], batch.limit) for batch in batches])
        with self._changed:
            # In a stall, this may be the call that the other ranks wait for.
            self._changed.wait_for(
                lambda: caller is not None or self._has_room() or self._stalled_since is not None
            )
            self._track(batches)
            self._unpaired.append((key, batches))
            self._changed.notify_all()

    def _has_room(self) -> bool:
        waiting = self._queue.calls_ahead() + len(self._unpaired)
        return not self._max_queued or waiting < self._max_queued

    def stop(self) -> None:
        super().stop()
        self._drop_unpaired(len(self._unpaired), self._refusal())

    def join(self, deadline: float | None = None) -> None:
        super().join(deadline)
        if self._threads[0].is_alive():
            mpi.abort_at_exit()

    def _refusal(self) -> RuntimeError:
        if not self._ranks.ending:
            return super()._refusal()
        return RuntimeError(f"{self._ranks.ending} To go on, call load_model() on every rank.")

    def _work(self, scheduler: Scheduler) -> None:
        self._idle = 0
        try:
            while self._await_work(scheduler):
                try:
                    self._take_turn(scheduler)
                except DisagreementError as error:
                    # Kept prefixes may differ too, so the ranks begin again with empty caches.
                    scheduler.abort(error)
                    scheduler = self._new_scheduler()
                    self._ended.clear()
                    self._ranks.resume()
        except BaseException as error:
            self._ranks.leave(self._ranks.blame(error))
        self.stop()
        scheduler.abort(self._refusal())
        self._ranks.leave(self._ranks.unloaded)
        scheduler.close()

    def _await_work(self, scheduler: Scheduler) -> bool:
        with self._changed:
            if not (len(scheduler) or self._queue):
                self._forget_finished()
                self._changed.wait_for(lambda: self._unpaired or self._closing)
        return not self._closing

    def _take_turn(self, scheduler: Scheduler) -> None:
        self._call_roll()
        if len(scheduler) or self._queue:
            self._stalled_since = None
            self._start_jobs(scheduler)
            if len(scheduler):
                scheduler.step()
            self._ranks.check()  # The scheduler hands its errors to tasks.
        elif self._unpaired:
            with self._changed:
                self._stalled_since = self._stalled_since or time.monotonic()
                self._changed.notify_all()
            time.sleep(_STALL_NAP)

    def _call_roll(self) -> None:
        with self._changed:
            keys = [key for key, _ in self._unpaired]
        cancelled = [self._cancelled.popleft() for _ in range(len(self._cancelled))]
        ended, self._ended = tuple(self._ended), []
        since = self._stalled_since
        is_overdue = since is not None and time.monotonic() - since > PAIRING_PATIENCE
        report = keys, cancelled, is_overdue
        reports = self._ranks.gather(("roll call", ended), report, lambda: self._closing)
        all_keys, all_cancelled, overdue = zip(*reports, strict=True)
        for number in itertools.chain(*all_cancelled):
            if twin := self._twins.get(number):
                twin.cancel()
        if all(all_keys) and (common := in_common(all_keys)):
            self._pair(common)
        elif any(overdue):
            self._stalled_since = None
            self._drop_unpaired(len(keys), _different_calls())

    def _pair(self, keys: Sequence[bytes]) -> None:
        with self._changed:
            for key in () if self._closing else keys:
                index = next(i for i, (other, _) in enumerate(self._unpaired) if other == key)
                self._queue.add(object(), map(self._twinned, self._unpaired.pop(index)[1]))

    def _twinned(self, batch: Batch) -> Batch:
        return replace(batch, waiting=deque((job, self._twin(f)) for job, f in batch.waiting))

    def _drop_unpaired(self, count: int, error: Exception) -> None:
        with self._changed:
            dropped, self._unpaired = self._unpaired[:count], self._unpaired[count:]
            self._changed.notify_all()
        for _, batches in dropped:
            for batch in batches:
                for future in batch.futures:
                    settle(future.set_exception, error)

    def _twin(self, future: Future[Any]) -> Future[Any]:
        number = next(self._numbers)
        twin = self._twins[number] = Future()
        twin.add_done_callback(partial(self._hand_over, number, future))
        future.add_done_callback(partial(self._note_cancellation, number))
        return twin

    def _note_cancellation(self, number: int, future: Future[Any]) -> None:
        if future.cancelled():
            self._cancelled.append(number)

    def _hand_over(self, number: int, future: Future[Any], twin: Future[Any]) -> None:
        del self._twins[number]
        self._ended.append(number)
        if twin.cancelled():
            future.cancel()
        elif error := twin.exception():
            is_ending = type(error) is RuntimeError and str(error) == self._ranks.ending
            settle(future.set_exception, self._refusal() if is_ending else error)
        else:
            settle(future.set_result, twin.result())

    def _prepare(self, task: Task) -> None:
        task.agree(self._ranks.on_each)


def _different_calls() -> ValueError:
    return ValueError(
        "The ranks of a tensor_parallel model were given different inputs or options. Every rank "
        "must make the same calls: read the inputs on each, or broadcast them first."
    )
