"""What the scheduler runs: tasks, which put a query to each step and read its answer."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tolka.engine.runner import Runner
from tolka.errors import NumericalError
from tolka.program.ops import Edit


@dataclass(frozen=True)
class DeferredSource:
    """An encoder's output of `length` rows, which `encode` computes when the task starts."""

    length: int
    encode: Callable[[Runner], NDArray[np.float32]]

    def __len__(self) -> int:
        return self.length


Source = Mapping[str, Sequence[int]] | NDArray[np.float32] | DeferredSource
"""An encoder's inputs by name (`ids` and any features), or its output."""

LogitsFilter = Callable[[NDArray[np.float32]], None]


class Query:
    """What the tasks want from one step, by row of logits."""

    def __init__(self) -> None:
        self.outputs: set[str] = set()
        """Outputs of the decoder program. A task may add any, such as `logits` or `hidden`."""
        self.top = 0
        self.edits: list[tuple[int, int, int, int, float]] = []
        self.targets: dict[int, int] = {}
        self.draws: dict[int, tuple[float, float, float, float]] = {}
        self.filters: list[tuple[int, LogitsFilter]] = []

    def want_top(self, count: int) -> None:
        if count > self.top:
            self.top = count
            self.outputs.update(("top_ids", "top_log_probs"))

    def want_log_prob(self, row: int, token: int) -> None:
        self.targets[row] = token
        self.outputs.add("target_log_probs")

    def want_sample(
        self, row: int, top_k: int, top_p: float, temperature: float, uniform: float
    ) -> None:
        self.draws[row] = (top_k, top_p, temperature, uniform)
        self.outputs.update(("sample_ids", "sample_log_probs"))

    def edit(self, row: int, kind: Edit, first: int, stop: int, amount: float = 0.0) -> None:
        """Change the logits of tokens `first` to `stop`. A row's edits apply in order."""
        self.edits.append((row, kind, first, stop, amount))

    def edit_each(self, row: int, kind: Edit, tokens: Iterable[int], amount: float = 0.0) -> None:
        self.edits.extend([(row, kind, token, token + 1, amount) for token in tokens])

    def ban(self, row: int, tokens: Iterable[int]) -> None:
        self.edit_each(row, Edit.BAN, tokens)

    def filter(self, row: int, function: LogitsFilter) -> None:
        """Have Python change the row's logits in place, before its edits."""
        self.filters.append((row, function))


class Answer:
    """One step's outputs. Each array has the query's rows; each list is an array's copy."""

    def __init__(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        self.arrays = arrays

    @cached_property
    def top_ids(self) -> list[list[int]]:
        return list(self.arrays["top_ids"].tolist())

    @cached_property
    def top_log_probs(self) -> list[list[float]]:
        return list(self.arrays["top_log_probs"].tolist())

    @cached_property
    def target_log_probs(self) -> list[float]:
        return list(self.arrays["target_log_probs"].ravel().tolist())

    @cached_property
    def samples(self) -> list[tuple[int, float]]:
        """Each row's drawn token and its log-probability."""
        ids, log_probs = self.arrays["sample_ids"].ravel(), self.arrays["sample_log_probs"].ravel()
        return list(zip(ids.tolist(), log_probs.tolist(), strict=True))

    @cached_property
    def _broken_rows(self) -> set[int]:
        broken: set[int] = set()
        for name, array in self.arrays.items():
            # Bans may leave -infinity in edited logits and log-probabilities, but never NaN.
            bad = ~np.isfinite(array) if name in ("logits", "hidden") else array != array
            if bad.any():
                broken.update(np.nonzero(bad)[0].tolist())
        return broken

    def check(self, rows: range) -> None:
        if self._broken_rows and not self._broken_rows.isdisjoint(rows):
            raise non_finite_result()


def non_finite_result() -> NumericalError:
    return NumericalError(
        "The model computed NaN or infinity. The likely causes are damaged weights, inputs that "
        "are not finite, or a compute type too narrow for this model: try compute_type='float32'."
    )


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
    shared_length: int = 0
    """With `shares_prefix`, this many leading tokens are a static prompt, which others have too."""
    width: int = 1
    """The most hypotheses that it will have at once."""
    fan_out: int = 1
    """The last of `tokens` gets this many equal rows of logits, for independent draws."""
    most_guesses: int = 0
    """How many `guesses` it can check in its next step. It must have one hypothesis."""
    guesses: Sequence[int] = ()
    """Tokens that the scheduler feeds after the chosen one in this step, with a row for each."""
    right_guesses: int = 0
    """Set by `read`: how many of the first guesses the task chose, and went on from."""
    hints: Sequence[int] = ()
    """A text to take guesses from, besides the task's own tokens."""

    @abstractmethod
    def ask(self, query: Query, rows: range) -> None: ...

    @abstractmethod
    def read(self, answer: Answer, rows: range) -> None: ...

    def next_tokens(self) -> Sequence[tuple[int, int]]:
        """The parent's index and the token of each hypothesis that goes on, if any does."""
        return ()

    @abstractmethod
    def result(self) -> Any: ...
