"""How the processes that share a model talk, and what they do when they differ."""

from __future__ import annotations

import threading
from abc import abstractmethod
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from tolka.backend import Group

T = TypeVar("T")


class DisagreementError(RuntimeError):
    """All ranks learn of it in the same exchange, so they can start afresh together."""


class Ranks(Group):
    """One conversation among all ranks. One thread uses it at a time.

    Ranks sum only between two exchanges that they all reached. Anywhere else, a rank that takes
    another path meets the others in its next exchange, with another topic, and so nobody hangs.
    """

    local_rank = 0
    local_size = 1
    """Both count the ranks on this machine."""
    ending: str | None = None
    """Why the conversation is over, once a rank has left it."""
    _disagrees = False

    def __init__(self, rank: int, size: int) -> None:
        self.rank = rank
        self.size = size
        self.lock = threading.RLock()
        """For threads that take turns in one conversation."""

    @abstractmethod
    def _exchange(self, item: T, gives_up: Callable[[], bool]) -> list[T]:
        """Every rank's item. If one has left, or `gives_up` while waiting, this rank leaves too."""

    @abstractmethod
    def branch(self) -> Ranks:
        """A new conversation, for another thread."""

    @abstractmethod
    def leave(self, reason: str) -> None:
        """End the conversation between two runs. The others raise in their next exchange."""

    @abstractmethod
    def abandon(self, reason: str) -> None:
        """Leave while other ranks may wait for this one inside a backend, and free them."""

    def gather(
        self, topic: Hashable, item: T, gives_up: Callable[[], bool] = lambda: False
    ) -> list[T]:
        """Every rank's item. All must give the same `topic`."""
        self.check()
        replies = self._exchange((topic, item), gives_up)
        self._disagrees = any(other != topic for other, _ in replies)
        self.check()
        return [each for _, each in replies]

    def check(self) -> None:
        if self.ending:
            raise RuntimeError(self.ending)
        if self._disagrees:
            raise DisagreementError(
                "The ranks of a tensor_parallel model took different paths, so its running calls "
                "were ended. The likely causes are an error on one rank, or logits processors that "
                "do not do the same on all of them."
            )

    def resume(self) -> None:
        """Go on after a disagreement. Until then, nothing is exchanged."""
        self._disagrees = False

    def broadcast(self, item: T) -> T:
        return self.gather("broadcast", None if self.rank else item)[0]  # type: ignore[return-value]

    def on_each(self, function: Callable[[], T]) -> list[T]:
        """Every rank's result. If the function raises on one, all raise."""
        try:
            result = function()
        except BaseException as error:
            self.gather("outcome", (None, self.blame(error)))
            raise
        outcomes: list[tuple[Any, str | None]] = self.gather("outcome", (result, None))
        if problems := [problem for _, problem in outcomes if problem]:
            raise RuntimeError(problems[0])
        return [each for each, _ in outcomes]

    @property
    def unloaded(self) -> str:
        """The reason for leaving when nothing has failed."""
        return f"Rank {self.rank} has unloaded the model, or has exited."

    def blame(self, error: BaseException) -> str:
        return f"Rank {self.rank} failed ({type(error).__name__}: {error})."
