"""What the model classes return."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class TranslationResult:
    hypotheses: list[list[str]]
    scores: list[float]


@dataclass(frozen=True)
class GenerationResult:
    sequences: list[list[str]]
    sequences_ids: list[list[int]]
    scores: list[float]


@dataclass(frozen=True)
class ScoringResult:
    tokens: list[str]
    log_probs: list[float]
