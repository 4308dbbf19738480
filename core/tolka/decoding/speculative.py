"""Greedy search or sampling that checks draft tokens, and so takes several in one step."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tolka.decoding.greedy import GreedySearch
from tolka.decoding.options import SearchOptions
from tolka.engine import Answer, Query
from tolka.engine.task import Speculation


class SpeculativeSearch(GreedySearch):
    """Each row is asked what a plain search would ask after the draft tokens before it.

    Rows are read in turn until a choice differs from its draft. So the result is the plain one.
    """

    def __init__(
        self,
        prompt: Sequence[int],
        options: SearchOptions,
        hints: Sequence[int] = (),
        **arguments: Any,
    ) -> None:
        super().__init__(prompt, options, **arguments)
        self._speculation = Speculation(options.speculative_tokens, hints)
        self.scheduling = replace(self.scheduling, speculation=self._speculation)

    def ask(self, query: Query, rows: range) -> None:
        drafted = self._speculation.draft_tokens
        super().ask(query, rows[:1] if drafted else rows)
        for index in range(1, len(drafted) + 1) if self._rules else ():
            self._apply_rules(query, rows[index], [*self._live[0].tokens, *drafted[:index]])
        if drafted:
            self._ask_choices(query, rows[1:])

    def read(self, answer: Answer, rows: range) -> None:
        drafted, accepted = self._speculation.draft_tokens, 0
        super().read(answer, rows[:1] if drafted else rows)
        while accepted < len(drafted) and self._choices == [(0, drafted[accepted])]:
            accepted += 1
            super().read(answer, rows[accepted : accepted + 1])
        self._speculation.accepted = accepted
        if self._samples and drafted:
            self._random.put_back(self._words[4 * accepted :])
        if self._live:
            self._limit_drafts()

    def _limit_drafts(self) -> None:
        left = self._options.max_length - len(self._live[0].tokens)
        self._speculation.limit = min(self._options.speculative_tokens, left - 1)
