"""Stop blocking calls from another thread."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future
from contextvars import ContextVar
from typing import Any, TypeVar

__all__ = ["Cancellation"]

T = TypeVar("T")
_current: ContextVar[Cancellation | None] = ContextVar("cancellation", default=None)


class Cancellation:
    """After `cancel`, the model calls inside `run` raise `concurrent.futures.CancelledError`."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._futures: list[Future[Any]] = []
        self._is_cancelled = False

    def run(self, function: Callable[[], T]) -> T:
        earlier = _current.set(self)
        try:
            return function()
        finally:
            _current.reset(earlier)

    def cancel(self) -> None:
        with self._lock:
            self._is_cancelled, futures = True, self._futures
        for future in futures:
            future.cancel()

    def _watch(self, futures: Sequence[Future[Any]]) -> None:
        with self._lock:
            if self._is_cancelled:
                raise CancelledError
            self._futures = [*(future for future in self._futures if not future.done()), *futures]


def watch(futures: Sequence[Future[Any]]) -> None:
    """Put work that is about to be queued under the `Cancellation` that this thread runs in."""
    if cancellation := _current.get():
        cancellation._watch(futures)
