"""What the scheduler runs: tasks, which put a query to each step and read its answer."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tolka.engine.query import Answer, Query
from tolka.engine.runner import Runner


@dataclass(frozen=True)
class DeferredSource:
    """An encoder's output of `length` rows, which `encode` computes when the task starts."""

    length: int
    encode: Callable[[Runner], NDArray[np.float32] | tuple[str, Mapping[str, Any]]]
    """It may instead give the name and the inputs of a program whose `hidden` is that output."""

    def __len__(self) -> int:
        return self.length


Source = Mapping[str, Sequence[int]] | NDArray[np.float32] | DeferredSource
"""An encoder's inputs by name (`ids` and any features), or its output."""


def source_length(source: Source | None) -> int:
    return 0 if source is None else len(source["ids"] if isinstance(source, Mapping) else source)


OnEachRank = Callable[[Callable[[], Any]], list[Any]]
"""Calls a function on each rank and gives all its results. If it raises on one, all raise."""


@dataclass
class Speculation:
    """Where a task with one hypothesis and the scheduler exchange draft tokens."""

    limit: int
    """How many the task can check in its next step."""
    hints: Sequence[int] = ()
    """A text to look them up in, besides the task's own tokens."""
    draft_tokens: Sequence[int] = ()
    """The scheduler feeds them after the chosen token in this step, with a row for each."""
    accepted: int = 0
    """Set by `read`: how many of them the task chose too, and went on from."""
    by_lookup: bool = True
    """Native steps then find the drafts themselves."""


@dataclass(frozen=True)
class Scheduling:
    """What Tolka's own tasks ask of the scheduler beyond the usual."""

    static_length: int = 0
    """With `shares_prefix`, this many leading tokens are a static prompt, which others have too."""
    fan_out: int = 1
    """The last of `tokens` gets this many equal rows of logits, for independent draws."""
    named_tokens: Sequence[int] = ()
    """Given tokens that its queries will name. One without a logit fails this task alone."""
    speculation: Speculation | None = None
    revocable: int = 0
    """If not 0, it pauses where it would end, and may resume up to this many tokens back."""


class Task(ABC):
    """One example's way through the decoder.

    The scheduler feeds `tokens`, perhaps over several steps, and then whatever `next_tokens`
    returns. In each step that yields logits for the task it calls `ask` and then `read`, with the
    rows that are the task's: one per fed token from `read_from` on, later one per hypothesis.
    """

    source: Source | None = None
    tokens: Sequence[int]
    read_from: int
    shares_prefix: bool = False
    """It may start from earlier tasks' entries, up to `read_from`, and leave its own to later ones.

    Only for a task without a source.
    """
    width: int = 1
    """The most hypotheses that it will have at once."""
    scheduling = Scheduling()
    """For Tolka's own tasks. Leave it as it is."""

    def identity(self) -> object:
        """Plain data that tells this request from others. Ranks pair their tasks by it."""
        return self.tokens, self.read_from, self.source

    def agree(self, on_each_rank: OnEachRank) -> None:  # noqa: B027
        """Under tensor parallelism, make what chance or the user's code decides equal on all ranks.

        It is called before the task starts. The task may keep `on_each_rank` for `ask` and `read`.
        """

    @abstractmethod
    def ask(self, query: Query, rows: range) -> None: ...

    @abstractmethod
    def read(self, answer: Answer, rows: range) -> None: ...

    def next_tokens(self) -> Sequence[tuple[int, int]]:
        """The parent's index and the token of each hypothesis that goes on, if any does."""
        return ()

    @abstractmethod
    def result(self) -> Any: ...
