"""Attention with a key for each distance, as Conformers have it."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tolka.program import Builder, Value
from tolka.weights import Weight
from tolka_models.transformer.parts import Floats


def distance_attention(builder: Builder, *arguments: Value, biases: list[Weight]) -> Value:
    """Transformer-XL's attention, within each sequence.

    The arguments are queries, keys, values, a key for each distance, and the sequences' offsets.
    The distances run from the furthest back to the furthest ahead, with 0 in the middle. Queries
    get one of the [heads, head width] `biases` for the keys, and the other for the distances.
    """
    return builder.custom("tolka.distance_attention", _attend, *arguments, weights=biases)


def _attend(
    queries: Floats,
    keys: Floats,
    values: Floats,
    distances: Floats,
    offsets: NDArray[Any],
    content_bias: Floats,
    distance_bias: Floats,
) -> Floats:
    def by_head(x: Floats) -> Floats:
        return x.reshape(len(x), *content_bias.shape).transpose(1, 0, 2)

    output = np.zeros_like(queries)
    for start, stop in pairwise(dict.fromkeys(offsets[:, 0].tolist())):
        if stop - start > (len(distances) + 1) // 2:
            raise ValueError("A sequence is longer than the keys for distances reach")
        own, places = by_head(queries[start:stop]), np.arange(stop - start)
        scores = (own + content_bias[:, None]) @ by_head(keys[start:stop]).swapaxes(1, 2)
        band = (own + distance_bias[:, None]) @ by_head(distances).swapaxes(1, 2)
        scores += band[:, places[:, None], len(distances) // 2 + places - places[:, None]]
        weights = np.exp((scores - scores.max(axis=2, keepdims=True)) * own.shape[2] ** -0.5)
        mixed = weights / weights.sum(axis=2, keepdims=True) @ by_head(values[start:stop])
        output[start:stop] = mixed.transpose(1, 0, 2).reshape(stop - start, -1)
    return output
