"""The options of one search, checked."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tolka.decoding import rules

MAX_WIDTH = 4096
MAX_BEAMS = 1024
"""A step's candidates grow with the square of this."""
MAX_FACTOR = 1e6
"""For what multiplies or divides logits. Far above it, float32 would overflow, or lift a ban."""


@dataclass(frozen=True)
class SearchOptions:
    """Tokens are ids. Each field means what the model classes' argument of its name does."""

    end_tokens: frozenset[int]
    max_length: int
    """Counts forced tokens and the end token."""
    beam_size: int = 1
    patience: float = 1
    num_hypotheses: int = 1
    length_penalty: float = 1
    length_counts_end_token: bool = True
    coverage_penalty: float = 0
    prefix_bias_beta: float = 0
    min_length: int = 0
    repetition_penalty: float = 1
    no_repeat_ngram_size: int = 0
    suppress_sequences: Sequence[Sequence[int]] = ()
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    logits_processors: Sequence[rules.LogitsProcessor | rules.Editor] = ()
    sampling_topk: int = 1
    sampling_topp: float = 1
    sampling_temperature: float = 1
    seed: int | None = None
    speculative_tokens: int = 0
    presence_penalty: float = 0
    frequency_penalty: float = 0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, float) and not math.isfinite(value):
                raise ValueError(f"{name} must be a finite number, not {value}")
        for label, value in (
            ("beam size", self.beam_size),
            ("patience factor", self.patience),
            ("number of hypotheses", self.num_hypotheses),
            ("maximum decoding length", self.max_length),
            ("repetition penalty", self.repetition_penalty),
        ):
            if value <= 0:
                raise ValueError(f"The {label} must be > 0")
        for label, value, most in (
            ("beam size", self.beam_size, MAX_BEAMS),
            ("number of hypotheses", self.num_hypotheses, MAX_WIDTH),
            ("patience factor", self.patience, MAX_FACTOR),
            ("sampling temperature", self.sampling_temperature, MAX_FACTOR),
            ("repetition penalty", self.repetition_penalty, MAX_FACTOR),
            ("size of the presence penalty", abs(self.presence_penalty), MAX_FACTOR),
            ("size of the frequency penalty", abs(self.frequency_penalty), MAX_FACTOR),
        ):
            if value > most:
                raise ValueError(f"The {label} must be <= {most:.0f}")
        if self.repetition_penalty < 1 / MAX_FACTOR:
            raise ValueError(f"The repetition penalty must be >= {1 / MAX_FACTOR:f}")
        draws_independently = not self._has_beams and self.sampling_topk != 1
        if self.num_hypotheses > self._max_finished and not draws_independently:
            raise ValueError("The number of hypotheses cannot be greater than beam_size * patience")
        if self.min_length > self.max_length:
            raise ValueError(
                "The minimum decoding length is greater than the maximum decoding length"
            )
        if self.prefix_bias_beta >= 1:
            raise ValueError("The beta value in biased decoding must be < 1")
        if not 0 < self.sampling_topp <= 1:
            raise ValueError("The sampling_topp parameter must be between 0 and 1")
        if self.sampling_temperature < 0:
            raise ValueError("The sampling temperature must be >= 0")
        if self.speculative_tokens and not self._can_speculate:
            raise ValueError(
                "speculative_tokens needs beam_size=1 and num_hypotheses=1, and does not go with "
                "prefix_bias_beta or logits_processors"
            )

    @property
    def _can_speculate(self) -> bool:
        """A logits processor may keep state, which rejected draft tokens would corrupt."""
        return not (self._has_beams or self.num_hypotheses > 1 or self.logits_processors)

    @property
    def _edits_own_tokens(self) -> bool:
        counts = self.presence_penalty or self.frequency_penalty
        return bool(counts or self.no_repeat_ngram_size or self.repetition_penalty != 1)

    @property
    def _has_beams(self) -> bool:
        return self.beam_size > 1 or self.prefix_bias_beta > 0

    @property
    def _samples(self) -> bool:
        return self.sampling_topk != 1 and self.sampling_temperature != 0

    @property
    def _max_finished(self) -> int:
        return math.floor(self.beam_size * self.patience + 0.5)

    def _rules_after(self, prompt: Sequence[int]) -> list[rules.Rule]:
        """The rules that these options switch on, in the order in which they apply."""
        chosen: list[rules.Rule] = [p for p in self.logits_processors if type(p) is rules.Editor]
        if functions := [p for p in self.logits_processors if callable(p)]:
            chosen.append(rules.Processors(functions, prompt))
        if self.presence_penalty or self.frequency_penalty:
            chosen.append(rules.CountPenalty(self.presence_penalty, self.frequency_penalty))
        if self.logit_bias:
            chosen.append(rules.LogitBias(self.logit_bias))
        if self.min_length:
            chosen.append(rules.MinLength(self.min_length, self.end_tokens))
        if self.repetition_penalty != 1:
            chosen.append(rules.RepetitionPenalty(self.repetition_penalty))
        if self.no_repeat_ngram_size:
            chosen.append(rules.NoRepeatNgram(self.no_repeat_ngram_size))
        if self.suppress_sequences:
            chosen.append(rules.SuppressSequences(self.suppress_sequences))
        return chosen
