"""Worker threads, and the queue that they share."""

from __future__ import annotations

import atexit
import math
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tolka.engine.runner import Runner
from tolka.engine.scheduler import Scheduler
from tolka.engine.task import Task

Job = Task | Callable[[Runner], Any]
"""A task for the decoding loop, or a function that runs programs itself, between two steps."""

MAX_HYPOTHESES = 256
"""Per worker. More rows in a step would cost memory and gain no speed."""


@dataclass(eq=False)
class _Batch:
    waiting: deque[tuple[Job, Future[Any]]]
    futures: list[Future[Any]]
    limit: int
    """A worker starts its jobs only while it runs fewer tasks than this."""


class Workers:
    """Each worker refills its running tasks from the queue as others finish."""

    def __init__(
        self, runners: Sequence[Runner], max_queued_batches: int | None, cache_bytes: int
    ) -> None:
        """`cache_bytes` bounds each worker's key-value caches."""
        self._cache_bytes = cache_bytes
        self._max_queued = max_queued_batches
        self._changed = threading.Condition()
        self._queue: deque[_Batch] = deque()
        self._active: list[_Batch] = []
        self._idle = len(runners)
        self._closing = False
        self._threads = [
            threading.Thread(target=self._work, args=[runner], name="tolka-worker", daemon=True)
            for runner in runners
        ]
        for thread in self._threads:
            thread.start()
        _ALL.add(self)

    @property
    def queued_batches(self) -> int:
        with self._changed:
            return sum(len(batch.waiting) == len(batch.futures) for batch in self._queue)

    @property
    def active_batches(self) -> int:
        with self._changed:
            self._forget_finished()
            return len(self._active)

    @property
    def on_worker_thread(self) -> bool:
        return threading.current_thread() in self._threads

    def submit(self, jobs: Sequence[Job], futures: Sequence[Future[Any]], limit: int) -> None:
        """Queue one batch, waiting while the queue is full."""
        batch = _Batch(deque(zip(jobs, futures, strict=True)), list(futures), limit)
        with self._changed:
            while self._max_queued and self.queued_batches >= self._max_queued:
                self._changed.wait()
            if self._closing:
                raise _unloaded()
            self._forget_finished()
            self._queue.append(batch)
            self._active.append(batch)
            self._changed.notify_all()

    def close(self, then: Callable[[], None] = lambda: None) -> None:
        """Fail what is unfinished, stop the threads and close their sessions; then call `then`."""
        with self._changed:
            self._closing = True
            abandoned = [future for batch in self._queue for _, future in batch.waiting]
            self._queue.clear()
            self._changed.notify_all()
        for future in abandoned:
            with suppress(InvalidStateError):
                future.set_exception(_unloaded())

        def finish() -> None:
            for thread in self._threads:
                thread.join()
            then()

        if self.on_worker_thread:  # The garbage collector can run anywhere.
            threading.Thread(target=finish, daemon=True).start()
        else:
            finish()

    def _forget_finished(self) -> None:
        self._active = [b for b in self._active if not all(f.done() for f in reversed(b.futures))]

    def _work(self, runner: Runner) -> None:
        scheduler = Scheduler(runner, self._cache_bytes)
        with self._changed:
            self._idle -= 1
        while not self._closing:
            self._start_jobs(runner, scheduler)
            if len(scheduler):
                scheduler.step()
        scheduler.abort(_unloaded())
        runner.close()

    def _start_jobs(self, runner: Runner, scheduler: Scheduler) -> None:
        for job, future in self._take(scheduler):
            if isinstance(job, Task):
                scheduler.add(job, future)
                continue
            with suppress(InvalidStateError):
                try:
                    result = job(runner)
                except BaseException as error:
                    future.set_exception(error)
                else:
                    future.set_result(result)

    def _take(self, scheduler: Scheduler) -> list[tuple[Job, Future[Any]]]:
        if len(scheduler) and not self._queue:
            return []
        with self._changed:
            if not len(scheduler):
                self._forget_finished()
                self._idle += 1
                self._changed.wait_for(lambda: self._queue or self._closing)
                self._idle -= 1
            # Leave idle workers their part of the queue, and let them go first.
            waiting = sum(len(batch.waiting) for batch in self._queue)
            share = 0 if len(scheduler) and self._idle else math.ceil(waiting / (self._idle + 1))
            taken: list[tuple[Job, Future[Any]]] = []
            hypotheses = scheduler.hypotheses
            while len(taken) < share and self._queue and hypotheses < MAX_HYPOTHESES:
                batch = self._queue[0]
                if len(scheduler) + len(taken) >= batch.limit:
                    break
                job, future = batch.waiting.popleft()
                if not batch.waiting:
                    self._queue.popleft()
                self._changed.notify_all()
                if not future.cancelled():
                    taken.append((job, future))
                    hypotheses += job.width if isinstance(job, Task) else MAX_HYPOTHESES
            return taken


def _unloaded() -> RuntimeError:
    return RuntimeError("The model was unloaded. Call load_model() before using it.")


_ALL: weakref.WeakSet[Workers] = weakref.WeakSet()


@atexit.register
def _stop_all() -> None:
    # A daemon thread must not be inside a backend while the interpreter frees its arrays.
    for workers in list(_ALL):
        workers.close()
