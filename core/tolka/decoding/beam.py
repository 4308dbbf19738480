"""Beam search."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tolka.decoding.options import SearchOptions
from tolka.decoding.search import Hypothesis, Search
from tolka.engine import Answer, Query

Candidate = tuple[float, int, int]
"""Its cost (the negated score), its parent's index and its token."""


class BeamSearch(Search):
    def __init__(self, prompt: Sequence[int], options: SearchOptions, **arguments: Any) -> None:
        super().__init__(prompt, options, **arguments)
        self.width = options.beam_size
        self._best_has_finished = False

    def ask(self, query: Query, rows: range) -> None:
        self.apply_rules(query, rows)
        query.want_top(2 * self.width)

    def read(self, answer: Answer, rows: range) -> None:
        if not self.live:
            return
        candidates, ends = self._candidates(answer, rows), self.options.end_tokens
        is_last_step = len(self.live[0].tokens) + 1 == self.options.max_length
        spares = (candidate for candidate in candidates[self.width :] if candidate[2] not in ends)
        kept = []
        for rank, candidate in enumerate(candidates[: self.width]):
            if is_last_step or candidate[2] in ends:
                self.finished.append(self._extend(candidate))
                self._best_has_finished |= rank == 0
                kept.append(next(spares, candidate))
            else:
                kept.append(candidate)
        if is_last_step or self._has_enough():
            kept = []
        self.choices = [candidate[1:] for candidate in kept]
        self.live = [self._extend(candidate) for candidate in kept]

    def _candidates(self, answer: Answer, rows: range) -> list[Candidate]:
        ids, log_probs = answer.top_ids, answer.top_log_probs
        candidates = [
            (-hypothesis.score - log_prob, parent, token)
            for parent, (row, hypothesis) in enumerate(zip(rows, self.live, strict=True))
            for token, log_prob in zip(ids[row], log_probs[row], strict=True)
        ]
        candidates.sort()
        return candidates[: 2 * self.width]

    def _extend(self, candidate: Candidate) -> Hypothesis:
        cost, parent, token = candidate
        return Hypothesis([*self.live[parent].tokens, token], -cost)

    def _has_enough(self) -> bool:
        options = self.options
        if options.length_penalty == 0:
            return self._best_has_finished and len(self.finished) >= options.num_hypotheses
        return len(self.finished) >= options.max_finished
