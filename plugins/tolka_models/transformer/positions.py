"""Tables and frequencies that follow from a spec alone."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from tolka.errors import ModelError
from tolka.spec import (
    Alibi,
    BucketBias,
    LinearScaling,
    Llama3Scaling,
    LongRopeScaling,
    Rotary,
    YarnScaling,
)
from tolka.weights import Computed, Weight, constant


def rotary_frequencies(rotary: Rotary, *, long: bool = False) -> Weight:
    # In float32, as models were trained: a rounding error here grows with the position.
    exponents = np.arange(0, rotary.width, 2, dtype=np.float32) / np.float32(rotary.width)
    frequencies = 1 / np.float32(rotary.base) ** exponents
    scaling = rotary.scaling
    if isinstance(scaling, LinearScaling):
        frequencies /= scaling.factor
    elif isinstance(scaling, Llama3Scaling):
        turns = scaling.original_length * frequencies / (2 * math.pi)
        low, high = scaling.low_frequency_factor, scaling.high_frequency_factor
        kept = np.clip((turns - low) / (high - low or 1e-30), 0, 1)
        frequencies *= kept + (1 - kept) / scaling.factor
    elif isinstance(scaling, LongRopeScaling):
        frequencies /= np.array(scaling.long_factors if long else scaling.short_factors, np.float32)
    elif isinstance(scaling, YarnScaling):
        slowed = _yarn_blend(rotary, scaling)
        frequencies *= 1 - slowed + slowed / scaling.factor
    frequencies[len(frequencies) - rotary.still_pairs :] = 0
    return constant("rotary frequencies", frequencies)


def _yarn_blend(rotary: Rotary, yarn: YarnScaling) -> NDArray[np.float64]:
    """From 0 for the fast pairs of columns to 1 for the slow ones."""
    first, last = (
        rotary.width / 2 * math.log(yarn.original_length / (2 * math.pi * turns), rotary.base)
        for turns in (yarn.fast_turns, yarn.slow_turns)
    )
    if yarn.truncate:
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, rotary.width - 1)
    return np.clip((np.arange(0, rotary.width, 2) / 2 - first) / (last - first or 1e-3), 0, 1)


def sinusoid_frequencies(width: int, steps: int) -> Weight:
    return constant("position frequencies", 10000.0 ** (-np.arange(width // 2) / steps))


def alibi_slopes(alibi: Alibi, heads: int) -> Weight:
    """A geometric series for the largest power of two of heads, then the steps between."""
    whole = 1 << (heads.bit_length() - 1)
    exponents = np.concatenate([np.arange(1, whole + 1), np.arange(heads - whole) + 0.5])
    return constant("ALiBi slopes", alibi.scale * 2.0 ** (-alibi.max_bias * exponents / whole))


def window_bias(heads: int, behind: int) -> Weight:
    """[heads, distance]: hides the keys that are `behind` or more back."""

    def bias() -> NDArray[np.float64]:
        return np.tile(np.r_[-1e30, np.zeros(2 * behind)], (heads, 1))

    return Computed("window", (heads, 2 * behind + 1), bias)


def bias_by_distance(table: Weight, bias: BucketBias, *, causal: bool) -> Weight:
    """[heads, distance], from [buckets, heads]. All distances past the ends share their bucket."""
    buckets = _buckets(bias, causal=causal)
    return table.rearranged((table.shape[1], len(buckets)), lambda values: values[buckets].T)


def _buckets(bias: BucketBias, *, causal: bool) -> NDArray[np.int64]:
    reach = max(bias.max_distance, bias.buckets)
    distance = np.arange(-reach, reach + 1)
    count = bias.buckets if causal else bias.buckets // 2
    far = np.maximum(-distance, 0) if causal else np.abs(distance)
    exact = count // 2
    if bias.max_distance <= exact:
        raise ModelError(
            f"The model's configuration is invalid: {bias.buckets} buckets of relative positions "
            f"need a maximum distance above {exact}, not {bias.max_distance}"
        )
    # float32, because some distances fall exactly on a bucket's edge.
    ratio = np.log((np.maximum(far, 1) / exact).astype(np.float32), dtype=np.float64)
    fraction = ratio.astype(np.float32) / np.float32(math.log(bias.max_distance / exact))
    wide = np.minimum(exact + (fraction * np.float32(count - exact)).astype(np.int64), count - 1)
    buckets: NDArray[np.int64] = np.where(far < exact, far, wide)
    return buckets if causal else buckets + count * (distance > 0)
