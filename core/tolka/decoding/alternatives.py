"""The likeliest tokens right after a prefix, each continued by a search of its own."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tolka.decoding.beam import BeamSearch
from tolka.decoding.greedy import GreedySearch
from tolka.decoding.hypothesis import Hypothesis
from tolka.decoding.options import MAX_WIDTH, SearchOptions
from tolka.decoding.rules import BANNED, BanTokens
from tolka.decoding.search import Search, TokenEvent
from tolka.engine import Answer, Query


def check_alternatives(options: SearchOptions, count: int, min_probability: float) -> None:
    if options.prefix_bias_beta > 0:
        raise ValueError("Biased decoding is not compatible with the return_alternatives mode")
    if not 0 < count * options.beam_size <= MAX_WIDTH:
        raise ValueError(
            f"The number of hypotheses must be > 0, and times the beam size <= {MAX_WIDTH}"
        )
    if not 0 <= min_probability <= 1:
        raise ValueError("The min_alternative_expansion_prob parameter must be between 0 and 1")


class Alternatives(Search):
    """Up to `count` hypotheses, ordered by their first free token, which is never an end token.

    The rules start afresh after the forced tokens, and again after that first free one.
    """

    def __init__(
        self,
        prompt: Sequence[int],
        options: SearchOptions,
        count: int,
        min_probability: float = 0,
        **arguments: Any,
    ) -> None:
        options = replace(options, num_hypotheses=1, speculative_tokens=0)
        super().__init__(prompt, options, **arguments)
        self.width = count * options.beam_size
        self._rules = [
            *options._rules_after([*prompt, *self._forced]),
            BanTokens(options.end_tokens),
            *self._callers_rules,
        ]
        self._count = count
        self._min_probability = min_probability
        self._heads: list[Hypothesis] = []
        self._tails: dict[int, Search] = {}
        """The search that continues each head, unless the head is complete."""
        self._row_counts: dict[int, int] = {}
        """The tails that are still running, and their hypotheses."""

    def _begin(self, stem: Hypothesis) -> None:
        if self._is_all_forced:
            self._heads = [self._announce(stem, number) for number in range(self._count)]
        else:
            self._live = [stem]

    def _apply_rules(self, query: Query, row: int, tokens: Sequence[int]) -> None:
        if len(tokens) == len(self._forced):
            super()._apply_rules(query, row, ())

    def _ask_choices(self, query: Query, rows: range) -> None:
        query.want_top(self._count)

    def _choose(self, answer: Answer, rows: range) -> None:
        stem, row = self._live.pop(), rows[0]
        best = zip(answer.top_ids[row][: self._count], answer.top_log_probs[row], strict=False)
        for number, (token, log_prob) in enumerate(best):
            if log_prob < BANNED / 2 or math.exp(log_prob) < self._min_probability:
                break
            head = Hypothesis([*stem.tokens, token], log_prob, stem.steps)
            self._heads.append(self._announce(head, number))
            if self._heads[-1] is head and len(head.tokens) < self._options.max_length:
                self._tails[number] = self._continuation(head, number)
                self._row_counts[number] = 1
                self._choices.append((0, token))

    def ask(self, query: Query, rows: range) -> None:
        if not self._heads:
            super().ask(query, rows)
        for number, own_rows in self._running(rows):
            self._tails[number].ask(query, own_rows)

    def read(self, answer: Answer, rows: range) -> None:
        if not self._heads:
            super().read(answer, rows)
            return
        self._choices = []
        for number, own_rows in self._running(rows):
            self._tails[number].read(answer, own_rows)
            choices, offset = self._tails[number].next_tokens(), own_rows.start - rows.start
            self._choices += [(offset + parent, token) for parent, token in choices]
            self._row_counts[number] = len(choices)

    def result(self) -> list[Hypothesis]:
        hypotheses = list(self._heads)
        for number, tail in self._tails.items():
            head, [rest] = hypotheses[number], tail.result()
            hypotheses[number] = Hypothesis(
                head.tokens + rest.tokens, head.score + rest.score, head.steps + rest.steps
            )
        return hypotheses

    def _running(self, rows: range) -> Iterator[tuple[int, range]]:
        for number, count in list(self._row_counts.items()):
            if count:
                yield number, rows[:count]
                rows = rows[count:]

    def _continuation(self, head: Hypothesis, number: int) -> Search:
        options, length = self._options, len(head.tokens)
        options = replace(
            options,
            max_length=options.max_length - length,
            min_length=max(0, options.min_length - length),
            seed=self._random.getrandbits(64) if options._samples else None,
        )
        return (BeamSearch if options.beam_size > 1 else GreedySearch)(
            [*self._prompt, *head.tokens],
            options,
            source=self.source,
            rules=self._callers_rules,
            outputs=self.outputs,
            on_token=self._on_token and partial(_relay, self._on_token, number, length),
        )

    def _announce(self, head: Hypothesis, number: int) -> Hypothesis:
        """Report the head's tokens. Gives the head, or a cut copy if the listener ends it."""
        for step, token in enumerate(head.tokens):
            log_prob = 0.0 if step < len(self._forced) else head.score
            outputs = head.steps[step] if head.steps else {}
            is_last = step + 1 == self._options.max_length
            event = TokenEvent(step, number, token, log_prob, outputs, is_last)
            if self._on_token and self._on_token(event):
                return Hypothesis(head.tokens[: step + 1], log_prob, head.steps[: step + 1])
        return head


def _relay(
    on_token: Callable[[TokenEvent], object], number: int, length: int, event: TokenEvent
) -> object:
    return on_token(event._replace(step=length + event.step, hypothesis=number))
