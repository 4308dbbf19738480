"""Hypotheses that each go their own way: by the best token, or by a draw."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tolka.decoding.hypothesis import Hypothesis
from tolka.decoding.options import SearchOptions
from tolka.decoding.search import Search, TokenEvent
from tolka.engine import Answer, Query


class GreedySearch(Search):
    def __init__(self, prompt: Sequence[int], options: SearchOptions, **arguments: Any) -> None:
        super().__init__(prompt, options, **arguments)
        self.width = options.num_hypotheses
        if self.width > 1 and not self._is_all_forced:
            self.scheduling = replace(self.scheduling, fan_out=self.width)
        self._samples = options._samples
        self._numbers: list[int] = []
        """Which of the `width` hypotheses each live one is."""
        self._parents: Sequence[int] = [0] * self.width

    def _begin(self, stem: Hypothesis) -> None:
        for number in range(self.width):
            if ended := self._replay(stem, number):
                self._finished.append(ended)
            else:
                self._live.append(Hypothesis(list(stem.tokens), 0.0, stem.steps))
                self._numbers.append(number)

    def _replay(self, stem: Hypothesis, number: int) -> Hypothesis | None:
        """Report the forced tokens. Gives the hypothesis if it ends among them."""
        for length in range(1, len(stem.tokens) + 1) if self._on_token else ():
            if self._report(stem, length, number, 0.0, length == self._options.max_length):
                return Hypothesis(stem.tokens[:length], 0.0, stem.steps[:length])
        return stem if self._is_all_forced else None

    def _ask_choices(self, query: Query, rows: range) -> None:
        if not self._samples:
            query.want_top(1)
            return
        options = self._options
        settings = options.sampling_topk, options.sampling_topp, options.sampling_temperature
        self._words = self._random.take(len(rows))
        for row, word in zip(rows, memoryview(self._words).cast("I"), strict=True):
            # 24 bits, so that float32 cannot round the number up to 1.
            query.want_sample(row, *settings, (word >> 8) / 2**24)

    def _choose(self, answer: Answer, rows: range) -> None:
        options, live, numbers, self._choices = self._options, [], [], []
        for row, parent, number, hypothesis in zip(
            rows, self._parents, self._numbers, self._live, strict=False
        ):
            if self._samples:
                token, log_prob = answer.samples[row]
            else:
                token, log_prob = answer.top_ids[row][0], answer.top_log_probs[row][0]
            hypothesis.tokens.append(token)
            hypothesis.score += log_prob
            length = len(hypothesis.tokens)
            is_last = token in options.end_tokens or length == options.max_length
            if self._on_token and self._report(hypothesis, length, number, log_prob, is_last):
                is_last = True
            if is_last:
                self._finished.append(hypothesis)
            else:
                live.append(hypothesis)
                numbers.append(number)
                self._choices.append((parent, token))
        self._live, self._numbers, self._parents = live, numbers, range(len(live))

    def _report(
        self, hypothesis: Hypothesis, length: int, number: int, log_prob: float, is_last: bool
    ) -> bool:
        assert self._on_token
        step = length - 1
        outputs = hypothesis.steps[step] if hypothesis.steps else {}
        token = hypothesis.tokens[step]
        return bool(self._on_token(TokenEvent(step, number, token, log_prob, outputs, is_last)))
