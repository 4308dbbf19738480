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
        self._most_guesses = options.speculative_tokens
        self._random_states: list[Any] = []
        """After each row's draw. Draws for rows that go unread are taken back."""

    def ask(self, query: Query, rows: range) -> None:
        super().ask(query, rows[:1] if self._guesses else rows)
        self._random_states = []
        for index in range(1, len(self._guesses) + 1):
            if self._samples:
                self._random_states.append(self._random.getstate())
            if self._rules:
                self._apply_rules(
                    query, rows[index], [*self._live[0].tokens, *self._guesses[:index]]
                )
            self._ask_choices(query, rows[index : index + 1])

    def read(self, answer: Answer, rows: range) -> None:
        super().read(answer, rows[:1] if self._guesses else rows)
        right = 0
        while right < len(self._guesses) and self._choices == [(0, self._guesses[right])]:
            right += 1
            super().read(answer, rows[right : right + 1])
        self._right_guesses = right
        if right < len(self._random_states):
            self._random.setstate(self._random_states[right])
        if self._live:
            left = self._options.max_length - len(self._live[0].tokens)
            self._most_guesses = min(self._options.speculative_tokens, left - 1)
