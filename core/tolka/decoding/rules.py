"""Rules that edit a hypothesis's logits before its next token is chosen."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tolka.engine import Query, non_finite_result
from tolka.program.ops import Edit

BANNED = float(np.finfo(np.float32).min)
_FEW_RANGES = 16
"""Up to here, an edit for each costs less than numpy's overhead."""

LogitsProcessor = Callable[[list[int], NDArray[np.float32]], ArrayLike | None]
"""Gets the ids so far, prompt included, and the logits, which it changes in place or returns."""


class Rule(Protocol):
    def apply(self, query: Query, row: int, tokens: Sequence[int]) -> None:
        """`tokens` is the hypothesis so far: forced tokens too, but not the prompt."""


@dataclass(frozen=True)
class MinLength:
    length: int
    end_tokens: Collection[int]

    def apply(self, query: Query, row: int, tokens: Sequence[int]) -> None:
        if len(tokens) < self.length:
            query.ban(row, self.end_tokens)


@dataclass(frozen=True)
class RepetitionPenalty:
    penalty: float

    def apply(self, query: Query, row: int, tokens: Sequence[int]) -> None:
        query.edit_each(row, Edit.PENALIZE, set(tokens), self.penalty)


@dataclass(frozen=True)
class CountPenalty:
    presence: float
    frequency: float

    def apply(self, query: Query, row: int, tokens: Sequence[int]) -> None:
        for token, count in Counter(tokens).items():
            query.edit(row, Edit.ADD, token, token + 1, -self.presence - self.frequency * count)


@dataclass(frozen=True)
class NoRepeatNgram:
    size: int

    def apply(self, query: Query, row: int, tokens: Sequence[int]) -> None:
        context = self.size - 1
        starts: Sequence[int] = range(len(tokens) - context)
        for offset, token in enumerate(tokens[len(tokens) - context :]):
            starts = [start for start in starts if tokens[start + offset] == token]
        query.ban(row, {tokens[start + context] for start in starts})


class BanTokens:
    """Ban tokens at every step. Neighbouring ids cost one edit together."""

    def __init__(self, tokens: Iterable[int]) -> None:
        banned = set(tokens)
        firsts = sorted(token for token in banned if token - 1 not in banned)
        stops = sorted(token + 1 for token in banned if token + 1 not in banned)
        self._ranges = list(zip(firsts, stops, strict=True))
        self._array = np.array(self._ranges, np.int32)

    def apply(self, query: Query, row: int, tokens: Sequence[int]) -> None:
        if len(self._ranges) > _FEW_RANGES:
            query.ban_ranges(row, self._array)
            return
        for first, stop in self._ranges:
            query.edit(row, Edit.BAN, first, stop)


class SuppressSequences:
    """Ban the last token of each sequence when the hypothesis ends with the rest of it."""

    def __init__(self, sequences: Iterable[Sequence[int]]) -> None:
        self._endings: dict[tuple[int, ...], list[int]] = {}
        for *context, last in filter(None, sequences):
            self._endings.setdefault(tuple(context), []).append(last)
        self._always = BanTokens(self._endings.pop((), ()))
        self._context_lengths = {len(context) for context in self._endings}

    def apply(self, query: Query, row: int, tokens: Sequence[int]) -> None:
        self._always.apply(query, row, tokens)
        for length in self._context_lengths:
            if banned := self._endings.get(tuple(tokens[-length:])):
                query.ban(row, banned)


@dataclass(frozen=True)
class LogitBias:
    biases: Mapping[int, float]

    def apply(self, query: Query, row: int, tokens: Sequence[int]) -> None:
        for token, bias in self.biases.items():
            if bias <= BANNED:
                query.ban(row, [token])
            else:
                query.edit(row, Edit.ADD, token, token + 1, bias)


class AllowOnly:
    """Ban the other tokens of a vocabulary of `size`, which may lie in thousands of gaps."""

    def __init__(self, allowed: Sequence[int], size: int) -> None:
        # A vocabulary may list special tokens that the model has no logits for.
        edges = np.sort(np.r_[-1, np.minimum(allowed, size), size].astype(np.int32))
        gaps = np.stack([edges[:-1] + 1, edges[1:]], axis=1)
        self._gaps = gaps[gaps[:, 0] < gaps[:, 1]]

    def apply(self, query: Query, row: int, tokens: Sequence[int]) -> None:
        query.ban_ranges(row, self._gaps)


class Editor(NamedTuple):
    """A rule that stands among the logits processors. The logits stay with the backend."""

    apply: Callable[[Query, int, Sequence[int]], None]


@dataclass(frozen=True)
class Processors:
    """The caller's Python functions, which see the logits before the other rules do."""

    functions: Sequence[LogitsProcessor]
    prompt: Sequence[int]

    def apply(self, query: Query, row: int, tokens: Sequence[int]) -> None:
        query.filter(row, partial(self._process, tokens))

    def _process(self, tokens: Sequence[int], logits: NDArray[np.float32]) -> None:
        if not np.isfinite(logits.max()):
            raise non_finite_result()
        for function in self.functions:
            result = function([*self.prompt, *tokens], logits)
            if result is None:
                continue
            if np.shape(result) != logits.shape:
                raise ValueError(
                    f"A logits processor returned the shape {np.shape(result)}. "
                    f"It must return {logits.shape}, or None after changing the logits in place."
                )
            logits[:] = result
        if not np.isfinite(logits.max()):
            raise ValueError("A logits processor left NaN or +infinity, or banned every token")
