"""Hypotheses that each go their own way: by the best token, or by a draw."""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import Any

from tolka.decoding.options import SearchOptions
from tolka.decoding.search import Hypothesis, Search
from tolka.engine import Answer, Query


class GreedySearch(Search):
    def __init__(self, prompt: Sequence[int], options: SearchOptions, **arguments: Any) -> None:
        super().__init__(prompt, options, **arguments)
        self.width = self.fan_out = options.num_hypotheses
        self.live = [Hypothesis(list(h.tokens), 0.0) for h in self.live for _ in range(self.width)]
        self._parents: Sequence[int] = [0] * self.width
        if options.samples:
            seed = None if options.seed is None else repr((options.seed, self.tokens))
            self._random = random.Random(seed)

    def ask(self, query: Query, rows: range) -> None:
        self.apply_rules(query, rows)
        options = self.options
        if not options.samples:
            query.want_top(1)
            return
        settings = options.sampling_topk, options.sampling_topp, options.sampling_temperature
        for row in rows:
            # 24 bits, so that float32 cannot round the number up to 1.
            query.want_sample(row, *settings, self._random.getrandbits(24) / 2**24)

    def read(self, answer: Answer, rows: range) -> None:
        options, live, self.choices = self.options, [], []
        for row, parent, hypothesis in zip(rows, self._parents, self.live, strict=False):
            if options.samples:
                token, log_prob = answer.samples[row]
            else:
                token, log_prob = answer.top_ids[row][0], answer.top_log_probs[row][0]
            hypothesis.tokens.append(token)
            hypothesis.score += log_prob
            if token in options.end_tokens or len(hypothesis.tokens) == options.max_length:
                self.finished.append(hypothesis)
            else:
                live.append(hypothesis)
                self.choices.append((parent, token))
        self.live, self._parents = live, range(len(live))
