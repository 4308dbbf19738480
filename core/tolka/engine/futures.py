"""The future of a job, which raises where waiting for it would never end."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future, InvalidStateError
from typing import Any, TypeVar

T = TypeVar("T")

_log = logging.getLogger("tolka")


class JobFuture(Future[Any]):
    def __init__(self, workers: Collection[threading.Thread]) -> None:
        super().__init__()
        self._workers = workers
        self._process = os.getpid()

    def result(self, timeout: float | None = None) -> Any:
        if self._process != os.getpid() and not self.done():
            raise made_before_fork()
        if threading.current_thread() in self._workers and not self.done():
            raise RuntimeError("A callback cannot wait for the model that is running it")
        return super().result(timeout)


def made_before_fork() -> RuntimeError:
    return RuntimeError("This call was made before the process forked. Make it again.")


def settle(setter: Callable[[T], None], outcome: T) -> None:
    """Set a future's result or exception. Its callbacks run here, and must not end the worker."""
    try:
        setter(outcome)
    except InvalidStateError:
        pass  # It was cancelled just now.
    except BaseException:
        _log.exception("A result's callback raised")
