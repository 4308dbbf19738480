"""Random weights that bfloat16 and int4 both hold exactly, so that one model serves for both."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from tolka.checkpoint import Checkpoint
from tolka.weights import INT4_GROUP, Block, Weight, WeightSet

_STEP, _MIDDLE = 2**-8, 7.5
"""They give about the deviation that Transformers draws weights with."""


def draw_on_grid(llama: Any) -> None:
    for parameter in llama.model.layers.parameters():
        if parameter.ndim == 2:
            parameter.random_(0, 16).sub_(_MIDDLE).mul_(_STEP)


class _Int4(Weight):
    def __init__(self, source: Weight) -> None:
        super().__init__(source.name, source.shape, "int4")
        self._source = source

    def blocks(self) -> Iterator[Block]:
        for block in self._source.blocks():
            levels = (block.decode() / _STEP + _MIDDLE).astype(np.uint8)
            scales = np.full((len(levels), self.shape[1] // INT4_GROUP), _STEP, np.float32)
            yield Block(levels[:, ::2] | levels[:, 1::2] << 4, "int4", scales, -_MIDDLE * scales)


def as_int4(checkpoint: Checkpoint) -> Checkpoint:
    """The layers as an AWQ checkpoint would give them. The head becomes int8 when it is loaded."""
    weights = {
        name: _Int4(weight) if ".layers." in name and len(weight.shape) == 2 else weight
        for name, weight in checkpoint.weights.items()
    }
    return replace(checkpoint, weights=WeightSet(weights), saved_type="int4")
