"""Draw a beam search's candidates instead of taking the best."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from tolka.decoding.options import SearchOptions


def draw_without_replacement(
    scores: NDArray[np.float64], count: int, options: SearchOptions, seed: int
) -> list[int]:
    """Up to `count` indices in the order drawn, by top-k, temperature, top-p and added noise."""
    kept = np.arange(len(scores))
    if options.sampling_topk or options.sampling_topp < 1:
        kept = np.argsort(-scores, kind="stable")[: options.sampling_topk or None]
    with np.errstate(over="ignore"):  # A banned token's score may become -infinity.
        scaled = (scores[kept] - scores.max()) / options.sampling_temperature
    if options.sampling_topp < 1:
        weights = np.exp(scaled)
        scaled = scaled[np.cumsum(weights) - weights < options.sampling_topp * weights.sum()]
    # Gumbel noise would draw in proportion to probability. This gives CTranslate2's distribution.
    keys = -(scaled + np.random.default_rng(seed).exponential(size=len(scaled)))
    best = np.argpartition(keys, min(count, len(keys)) - 1)[:count]
    return list(kept[best[np.argsort(keys[best])]].tolist())
