"""Worker threads, and the queue that they share."""

from __future__ import annotations

import atexit
import math
import os
import threading
import time
import weakref
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress

from tolka.engine.futures import JobFuture, settle
from tolka.engine.jobs import EncodeRequest, encode
from tolka.engine.queue import Batch, FairQueue, Turn
from tolka.engine.scheduler import Scheduler
from tolka.engine.task import Task

EXIT_PATIENCE = 5.0
"""Seconds that the interpreter's exit waits for a step, whose callback may never return."""


class Workers:
    """Each worker refills its running tasks from the queue as others finish."""

    def __init__(
        self, schedulers: Sequence[Scheduler], max_queued: int | None, cpus: Sequence[set[int]] = ()
    ) -> None:
        self._max_queued = max_queued
        self._changed = threading.Condition()
        self._queue = FairQueue()
        self._active: list[Batch] = []
        self._active_at_last_scan = 0
        self._idle = len(schedulers)
        self._closing = False
        self._threads = [
            threading.Thread(target=self._work, args=[each], name="tolka-worker", daemon=True)
            for each in schedulers
        ]
        for index, thread in enumerate(self._threads):
            thread.start()
            if cpus and thread.native_id and hasattr(os, "sched_setaffinity"):
                with suppress(OSError):  # The threads that it starts for its steps inherit this.
                    os.sched_setaffinity(thread.native_id, cpus[index])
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

    def future(self) -> JobFuture:
        return JobFuture(self._threads)

    def submit(self, batches: Sequence[Batch], caller: Hashable = None) -> None:
        """Queue one call's batches. Without a `caller`, wait while the queue is full."""
        with self._changed:
            self._changed.wait_for(lambda: caller is not None or self._has_room())
            self._track(batches)
            self._queue.add(object() if caller is None else caller, batches)
            self._changed.notify_all()

    def stop(self) -> None:
        """Refuse new jobs and fail the queued ones. Each thread ends after its step."""
        with self._changed:
            self._closing = True
            abandoned = [future for batch in self._queue for _, future in batch.waiting]
            self._queue.clear()
            self._changed.notify_all()
        for future in abandoned:
            settle(future.set_exception, self._refusal())

    def join(self, deadline: float | None = None) -> None:
        for thread in self._threads:
            thread.join(deadline and max(0, deadline - time.monotonic()))

    def close(self, then: Callable[[], None]) -> None:
        """Stop, and call `then` once the threads have closed their sessions."""
        self.stop()

        def finish() -> None:
            self.join()
            then()

        if self.on_worker_thread:  # The garbage collector can run anywhere.
            threading.Thread(target=finish, daemon=True).start()
        else:
            finish()

    def _refusal(self) -> RuntimeError:
        return unloaded()

    def _has_room(self) -> bool:
        return not self._max_queued or self._queue.calls_ahead() < self._max_queued

    def _track(self, batches: Sequence[Batch]) -> None:
        if self._closing:
            raise self._refusal()
        if len(self._active) > 2 * self._active_at_last_scan:  # Rarely, or a long queue costs n².
            self._forget_finished()
        self._active += batches

    def _forget_finished(self) -> None:
        self._active = [b for b in self._active if not all(f.done() for f in reversed(b.futures))]
        self._active_at_last_scan = len(self._active)

    def _work(self, scheduler: Scheduler) -> None:
        with self._changed:
            self._idle -= 1
        while not self._closing:
            self._start_jobs(scheduler)
            if len(scheduler):
                scheduler.step()
        scheduler.abort(unloaded())
        scheduler.close()

    def _start_jobs(self, scheduler: Scheduler) -> None:
        requests = []
        for job, future, caller in self._take(scheduler):
            try:
                if isinstance(job, Task):
                    self._prepare(job)
                    scheduler.add(job, future, caller)
                elif isinstance(job, EncodeRequest):
                    requests.append((job, future))
                else:
                    settle(future.set_result, job(scheduler.runner))
            except BaseException as error:
                settle(future.set_exception, error)
        if requests:
            encode(scheduler.runner, requests)

    def _prepare(self, task: Task) -> None:
        """Called before the task starts."""

    def _take(self, scheduler: Scheduler) -> list[Turn]:
        if len(scheduler) and not self._queue:
            return []
        with self._changed:
            if not len(scheduler):
                self._forget_finished()
                self._idle += 1
                self._changed.wait_for(lambda: self._queue or self._closing)
                self._idle -= 1
            elif self._idle:
                return []  # Idle workers go first.
            share = math.inf
            if self._idle:  # Leave them their part of the queue.
                share = sum(len(batch.waiting) for batch in self._queue) / (self._idle + 1)
            taken = self._queue.take(scheduler, share)
            self._changed.notify_all()
            return taken


def unloaded() -> RuntimeError:
    return RuntimeError("The model was unloaded. Call load_model() before using it.")


_ALL: weakref.WeakSet[Workers] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_ALL.clear)  # Their locks may be held for good there.


@atexit.register
def _stop_all() -> None:
    # A daemon thread must not be inside a backend while the interpreter frees its arrays.
    running, deadline = list(_ALL), time.monotonic() + EXIT_PATIENCE
    for workers in running:
        workers.stop()
    for workers in running:
        workers.join(deadline)
