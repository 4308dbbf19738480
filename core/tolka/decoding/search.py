"""What greedy search, sampling and beam search share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tolka.decoding.options import SearchOptions
from tolka.decoding.rules import Rule
from tolka.engine import Query, Source, Task


@dataclass(slots=True)
class Hypothesis:
    tokens: list[int]
    score: float
    """The sum of log-probabilities; in a result, divided by the length penalty."""


class Search(Task):
    """Continue `prompt` with the `forced` tokens, and then freely."""

    def __init__(
        self,
        prompt: Sequence[int],
        options: SearchOptions,
        *,
        forced: Sequence[int] = (),
        source: Source | None = None,
        rules: Sequence[Rule] = (),
    ) -> None:
        # Forced tokens add nothing to the score, so they are fed with the prompt.
        forced = list(forced[: options.max_length])
        self.tokens = [*prompt, *forced[: options.max_length - 1]]
        self.read_from = len(self.tokens) - 1
        self.source = source
        self.options = options
        self.rules = rules
        is_complete = len(forced) == options.max_length
        self.live = [] if is_complete else [Hypothesis(forced, 0.0)]
        self.finished = [Hypothesis(forced, 0.0)] if is_complete else []
        self.choices: list[tuple[int, int]] = []

    def apply_rules(self, query: Query, rows: range) -> None:
        for rule in self.rules:
            for row, hypothesis in zip(rows, self.live, strict=False):
                rule.apply(query, row, hypothesis.tokens)

    def next_tokens(self) -> Sequence[tuple[int, int]]:
        return self.choices

    def result(self) -> list[Hypothesis]:
        """The best hypotheses first, with their end tokens."""
        penalty = self.options.length_penalty
        ranked = [Hypothesis(h.tokens, h.score / len(h.tokens) ** penalty) for h in self.finished]
        ranked.sort(key=lambda hypothesis: -hypothesis.score)
        return ranked[: self.options.num_hypotheses]
