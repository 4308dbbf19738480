"""Workers that each hold a model, and take batches as they become free.

Ray's own pools give work to actors that are still waiting for a node, and drop a dead actor's.
"""

from __future__ import annotations

import heapq
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from logging.handlers import QueueHandler
from queue import SimpleQueue
from typing import Any, Self

import ray
from ray.exceptions import OutOfMemoryError, RayActorError, RayTaskError

from tolka_ray._placement import Placement

Arguments = tuple[Any, ...]
Logged = tuple[Any, list[tuple[int, str]]]

_LOADING = -1
"""In place of a batch's number."""
_ATTEMPTS = 4
_AHEAD = 4
"""Batches for each worker that may be read past the oldest unfinished one."""
_PATIENCE_SECONDS = 60
_log = logging.getLogger("tolka")


class TolkaWorker:
    """Its warnings travel with its results, so that the user sees them, and once."""

    def __init__(self) -> None:
        self._records: SimpleQueue[logging.LogRecord] = SimpleQueue()
        _log.addHandler(QueueHandler(self._records))

    def load(self, build: Callable[..., Any], model_options: Mapping[str, Any]) -> Logged:
        self._function = build(**model_options)
        return None, self._warnings()

    def run(self, *arguments: Any) -> Logged:
        return self._function(*arguments), self._warnings()

    def _warnings(self) -> list[tuple[int, str]]:
        records = [self._records.get() for _ in range(self._records.qsize())]
        return [(record.levelno, record.getMessage()) for record in records]


class Pool:
    """A worker that dies is replaced, and its batch goes to the next one that is free."""

    def __init__(self, build: Callable[..., Any], placement: Placement, size: int) -> None:
        self._build, self._placement, self._size = build, placement, size
        self._actor: Any = ray.remote(TolkaWorker).options(**placement.resources)
        self._idle: list[Any] = []
        self._busy: dict[Any, tuple[Any, int]] = {}
        """By the pending result: its worker, and the number of its batch."""
        self._waiting: list[int] = []
        self._deaths: Counter[int] = Counter()

    def __enter__(self) -> Self:
        # One goes first, so that a bad model or option fails once, even on an empty input.
        self._add_worker()
        return self

    def __exit__(self, *error: object) -> None:
        for worker in [*self._idle, *(worker for worker, _ in self._busy.values())]:
            ray.kill(worker)

    def map(self, batches: Iterable[Arguments]) -> Iterator[Any]:
        while not self._idle:
            self._collect({})
        numbered = enumerate(batches)
        held: dict[int, Arguments] = {}
        results: dict[int, Any] = {}
        while True:
            for number, batch in islice(numbered, _AHEAD * self._size - len(held)):
                held[number] = batch
                heapq.heappush(self._waiting, number)
                self._dispatch(held)
            if not held:
                return
            self._dispatch(held)
            self._collect(results)
            while held and (oldest := next(iter(held))) in results:
                del held[oldest]
                yield results.pop(oldest)

    def _dispatch(self, held: Mapping[int, Arguments]) -> None:
        while self._idle and self._waiting:
            worker, number = self._idle.pop(), heapq.heappop(self._waiting)
            self._busy[worker.run.remote(*held[number])] = worker, number
        while len(self._busy) < min(self._size, len(held)) and self._waiting:
            self._add_worker()

    def _add_worker(self) -> None:
        worker = self._actor.remote()
        loaded = worker.load.remote(self._build, self._placement.model_options)
        self._busy[loaded] = worker, _LOADING

    def _collect(self, results: dict[int, Any]) -> None:
        """Wait until a worker has finished or died."""
        while not (ready := ray.wait(list(self._busy), timeout=_PATIENCE_SECONDS)[0]):
            if all(number == _LOADING for _, number in self._busy.values()):
                _log.warning(
                    "No worker is ready yet. The model is loading, or the cluster is busy."
                )
        worker, number = self._busy.pop(ready[0])
        try:
            result, warnings = ray.get(ready[0])
        except RayTaskError as error:
            raise error.cause from None
        except (RayActorError, OutOfMemoryError) as error:
            ray.kill(worker)
            self._recover(number, error)
            return
        for level, message in warnings:
            _log.log(level, "%s", message)
        self._idle.append(worker)
        self._deaths.pop(number, None)
        if number != _LOADING:
            results[number] = result

    def _recover(self, number: int, error: Exception) -> None:
        self._deaths[number] += 1
        # The loss of one node can take all the workers that were loading.
        if self._deaths[number] >= _ATTEMPTS * (self._size if number == _LOADING else 1):
            work = "while loading the model" if number == _LOADING else "on the same lines"
            raise RuntimeError(
                f"{self._deaths[number]} workers died {work}. If memory ran out, use fewer "
                f"workers or a smaller batch size. Ray says: {error}"
            ) from None
        _log.warning("A worker died. Another takes over its work.")
        if number != _LOADING:
            heapq.heappush(self._waiting, number)
        self._add_worker()
