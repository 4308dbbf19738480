"""A sequence that a search has produced, and how finished ones are ranked."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tolka.decoding.options import SearchOptions

StepOutputs = Mapping[str, NDArray[np.float32]]


@dataclass(slots=True)
class Hypothesis:
    tokens: list[int]
    score: float
    """The sum of log-probabilities; in a result, with the length and coverage penalties."""
    steps: tuple[StepOutputs, ...] = ()
    """For each token, the decoder's outputs that the search was asked to keep."""

    def kept(self, name: str) -> list[NDArray[np.float32]]:
        """One kept output, for each token."""
        return [step[name] for step in self.steps]

    def without(self, end_tokens: Collection[int]) -> list[int]:
        """The tokens, less any end tokens that they finish with."""
        length = len(self.tokens)
        while length and self.tokens[length - 1] in end_tokens:
            length -= 1
        return self.tokens[:length]


def final_score(hypothesis: Hypothesis, options: SearchOptions) -> float:
    length = len(hypothesis.tokens)
    if not options.length_counts_end_token and hypothesis.tokens[-1] in options.end_tokens:
        length = max(1, length - 1)
    # `score / length ** penalty`, in a form that no penalty can overflow.
    score = hypothesis.score * math.exp(min(-options.length_penalty * math.log(length), 700))
    if options.coverage_penalty:
        score += options.coverage_penalty * coverage(hypothesis.kept("attention"))
    return score


def coverage(attention: list[NDArray[np.float32]]) -> float:
    """0 if each source position got a whole unit of attention, and lower as some got less."""
    totals = np.array(attention, np.float64).sum(axis=0)
    return float(np.log(np.minimum(totals[totals > 0], 1)).sum())
