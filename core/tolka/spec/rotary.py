"""Rotary positions, and the ways to stretch them over longer contexts."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class LinearScaling:
    factor: float


@dataclass(frozen=True)
class Llama3Scaling:
    factor: float
    low_frequency_factor: float
    high_frequency_factor: float
    original_length: int


@dataclass(frozen=True)
class LongRopeScaling:
    """Frequencies are divided by `long_factors` in sequences longer than `long_above`."""

    short_factors: tuple[float, ...]
    long_factors: tuple[float, ...]
    long_above: int
    keeps_cache: bool = False
    """A sequence that grows past that length keeps the keys that the short factors gave it."""


@dataclass(frozen=True)
class YarnScaling:
    """Slow frequencies are divided by `factor`, fast ones are kept, and those between are blended.

    Over `original_length` positions, a fast one makes `fast_turns` and a slow one `slow_turns`.
    """

    factor: float
    original_length: int
    fast_turns: float = 32.0
    slow_turns: float = 1.0
    truncate: bool = True
    """The blend starts and ends on whole columns."""


@dataclass(frozen=True)
class Rotary:
    width: int
    """How many columns of each head rotate."""
    base: float = 10000.0
    interleaved: bool = False
    scaling: LinearScaling | Llama3Scaling | LongRopeScaling | YarnScaling | None = None
    amplitude: float = 1.0
    """Multiplies the sines and cosines."""
    still_pairs: int = 0
    """This many of the slowest pairs of columns do not turn at all."""
