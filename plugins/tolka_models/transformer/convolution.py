"""A causal convolution with a filter for each channel, as a recurrent op."""

from __future__ import annotations

import numpy as np

from tolka.errors import ModelError
from tolka.program import Builder, Value
from tolka.weights import Weight, constant
from tolka_models.transformer.parts import Floats, Parts


def causal_convolution(blocks: Parts, x: Value, name: str, taps: int, *, bias: bool) -> Value:
    """With a filter for each channel. It takes `name.weight`, which is [channels, 1, taps]."""
    if taps < 2:
        raise ModelError(f"Unsupported model: the convolution {name} has {taps} taps")
    weight = blocks.weights.take(f"{name}.weight", x.width, 1, taps).reshaped(x.width, taps)
    zeros = constant("no bias", [0] * x.width)
    offsets = blocks.weights.take(f"{name}.bias", x.width) if bias else zeros
    return convolve(blocks.builder, x, weight.transposed(), offsets)


def convolve(builder: Builder, x: Value, weight: Weight, bias: Weight) -> Value:
    """`weight` is [taps, channels], and its last tap multiplies the newest row."""
    state_width = (weight.shape[0] - 1) * x.width
    return builder.custom(
        "tolka.causal_convolution", _step, x, weights=[weight, bias], state_width=state_width
    )


def _step(earlier: Floats, x: Floats, weight: Floats, bias: Floats) -> Floats:
    window = np.concatenate([earlier, x])
    earlier[:] = window[len(x) :]
    return np.asarray((window.reshape(weight.shape) * weight).sum(axis=0) + bias)
