"""The options of one search, checked."""

from __future__ import annotations

import math
from dataclasses import dataclass

MAX_WIDTH = 4096


@dataclass(frozen=True)
class SearchOptions:
    end_tokens: frozenset[int]
    max_length: int
    """Counts forced tokens and the end token."""
    beam_size: int = 1
    patience: float = 1
    num_hypotheses: int = 1
    length_penalty: float = 1
    sampling_topk: int = 1
    sampling_topp: float = 1
    sampling_temperature: float = 1
    seed: int | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, float) and not math.isfinite(value):
                raise ValueError(f"{name} must be a finite number, not {value}")
        for label, value in (
            ("beam size", self.beam_size),
            ("patience factor", self.patience),
            ("number of hypotheses", self.num_hypotheses),
            ("maximum decoding length", self.max_length),
        ):
            if value <= 0:
                raise ValueError(f"The {label} must be > 0")
        if max(self.beam_size, self.num_hypotheses) > MAX_WIDTH:
            raise ValueError(f"The beam size and number of hypotheses must be <= {MAX_WIDTH}")
        draws_independently = self.beam_size == 1 and self.samples
        if self.num_hypotheses > self.max_finished and not draws_independently:
            raise ValueError("The number of hypotheses cannot be greater than beam_size * patience")
        if not 0 < self.sampling_topp <= 1:
            raise ValueError("The sampling_topp parameter must be between 0 and 1")
        if self.sampling_temperature < 0:
            raise ValueError("The sampling temperature must be >= 0")

    @property
    def samples(self) -> bool:
        return self.sampling_topk != 1 and self.sampling_temperature != 0

    @property
    def max_finished(self) -> int:
        return math.floor(self.beam_size * self.patience + 0.5)
