"""Rules that edit a hypothesis's logits before its next token is chosen."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Protocol

from tolka.engine import Query
from tolka.program.ops import Edit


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
