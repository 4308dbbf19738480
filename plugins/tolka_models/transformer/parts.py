"""Dense layers and norms, with their weights taken by name."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from tolka.program import Builder, Value
from tolka.spec import Norm
from tolka.weights import Computed, Weight, WeightSet, concatenate

Floats = NDArray[np.float32]


class Parts:
    def __init__(self, builder: Builder, weights: WeightSet) -> None:
        self.builder = builder
        self.weights = weights

    def dense(self, x: Value, name: str, width: int, *, bias: bool, quantize: bool = True) -> Value:
        """Takes `name.weight`, and `name.bias` if there is to be one."""
        weight = self.weights.take(f"{name}.weight", width, x.width)
        offsets = self.weights.take(f"{name}.bias", width) if bias else None
        return self.builder.linear(x, weight, offsets, quantize=quantize)

    def denses(self, x: Value, widths: Mapping[str, int], *, bias: bool) -> list[Value]:
        """Several dense layers on one input, as a single product."""
        take = self.weights.take
        weight = concatenate([take(f"{n}.weight", width, x.width) for n, width in widths.items()])
        offsets = concatenate([take(f"{n}.bias", w) for n, w in widths.items()]) if bias else None
        return self.builder.linear(x, weight, offsets).split(*widths.values())

    def norm(self, x: Value, name: str, norm: Norm | None, width: int | None = None) -> Value:
        if norm is None:
            return x
        width = width or x.width
        gain = self.weights.take(f"{name}.weight", width) if norm.gain else None
        if gain and norm.gain_offset:
            gain = _shifted(gain, norm.gain_offset)
        bias = self.weights.take(f"{name}.bias", width) if norm.bias else None
        centered = norm.kind == "layer"
        return self.builder.norm(
            x, gain, bias, epsilon=norm.epsilon, centered=centered, width=width
        )


def _shifted(weight: Weight, offset: float) -> Weight:
    return Computed(weight.name, weight.shape, lambda: weight.array() + offset)
