"""Greedy search or sampling that checks guessed tokens, and so takes several in one step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tolka.decoding.greedy import GreedySearch
from tolka.decoding.options import SearchOptions
from tolka.engine import Answer, Query


class SpeculativeSearch(GreedySearch):
    """Each row is asked what a plain search would ask there, had the guesses before it come true.

    Rows are read in turn until a choice differs from its guess. So the result is the plain one.
    """

    def __init__(self, prompt: Sequence[int], options: SearchOptions, **arguments: Any) -> None:
        super().__init__(prompt, options, **arguments)
        self.most_guesses = options.speculative_tokens
        self._random_states: list[Any] = []
        """After each row's draw. Draws for rows that go unread are taken back."""

    def ask(self, query: Query, rows: range) -> None:
        super().ask(query, rows[:1] if self.guesses else rows)
        self._random_states = []
        for index in range(1, len(self.guesses) + 1):
            if self._samples:
                self._random_states.append(self.random.getstate())
            if self.rules:
                self.apply_rules(query, rows[index], [*self.live[0].tokens, *self.guesses[:index]])
            self.ask_choices(query, rows[index : index + 1])

    def read(self, answer: Answer, rows: range) -> None:
        super().read(answer, rows[:1] if self.guesses else rows)
        right = 0
        while right < len(self.guesses) and self.choices == [(0, self.guesses[right])]:
            right += 1
            super().read(answer, rows[right : right + 1])
        self.right_guesses = right
        if right < len(self._random_states):
            self.random.setstate(self._random_states[right])
        if self.live:
            left = self.options.max_length - len(self.live[0].tokens)
            self.most_guesses = min(self.options.speculative_tokens, left - 1)
