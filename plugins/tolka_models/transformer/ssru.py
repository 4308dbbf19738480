"""The simpler simple recurrent unit, which Marian's students have in place of self-attention."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tolka.program import Builder, Value
from tolka.spec import Block
from tolka.weights import concatenate, constant
from tolka_models.transformer.parts import Floats, Parts


@dataclass(frozen=True)
class Ssru(Block):
    name = "ssru"

    def build(self, blocks: Parts, x: Value, name: str) -> Value:
        take, width = blocks.weights.take, x.width
        weights = [take(f"{name}.{part}.weight", width, width) for part in ("input", "forget")]
        biases = [constant("no bias", [0] * width), take(f"{name}.forget.bias", width)]
        projected = blocks.builder.linear(x, concatenate(weights), concatenate(biases))
        return ssru(blocks.builder, *projected.split(width, width))


def ssru(builder: Builder, x: Value, forget: Value) -> Value:
    """The ReLU of a running average of `x`, of which each step keeps `sigmoid(forget)`."""
    return builder.custom("tolka.ssru", _step, x, forget, state_width=x.width)


def _step(cell: Floats, x: Floats, forget: Floats) -> Floats:
    kept = 0.5 + 0.5 * np.tanh(0.5 * forget)
    cell[:] = x + kept * (cell - x)
    return np.maximum(cell, 0)
