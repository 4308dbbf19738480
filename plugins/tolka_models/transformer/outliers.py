"""An output layer that keeps the few dominant directions of its input in float32.

In models such as GPT-2 and Pythia, most of the final norm's output lies along its bias and in its
channels of largest gain. That part multiplies every rounding error of an int8 product. Taken out
first and multiplied exactly, it gives the same logits without the noise.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tolka.program import Value
from tolka.spec import Head, Norm
from tolka.weights import Block, Computed, Weight, constant
from tolka_models.transformer.parts import Floats, Parts

_DIRECTIONS, _LOGITS = "head.outlier_directions.weight", "head.outlier_logits.weight"
EXACT_WEIGHTS = _DIRECTIONS, _LOGITS
"""A converted model stores these in float32, since its rounded head cannot give them."""
_RANK = 8
_LEAST_SHARE = 0.2
"""Of the input's expected energy. Below that, the second product is not worth its time."""
_LEAST_LENGTH = 16
"""A shorter part adds less than about 0.02 of noise to a logit."""


class _Projection(Weight):
    """The logits that each direction gives."""

    def __init__(self, matrix: Weight, directions: Floats) -> None:
        super().__init__(_LOGITS, (matrix.shape[0], len(directions)))
        self._matrix, self._directions = matrix, directions
        if matrix.fingerprint:
            self.fingerprint = f"{matrix.fingerprint} along {directions.tobytes().hex()}"

    def blocks(self) -> Iterator[Block]:
        for block in self._matrix.blocks():
            # Unlike BLAS, this gives the same bits at any thread count.
            yield Block(np.einsum("rc,dc->rd", block.decode(), self._directions))


def _find_directions(parts: Parts, norm: Norm, scale: float, width: int) -> Floats | None:
    """Orthonormal rows, if the norm's output is mostly along them."""
    known = dict(parts.weights.items())
    stored = known.get("decoder.norm.weight")
    if parts.weights._stay_exact or width <= _RANK:
        return None
    if not (norm.gain and stored and stored.shape == (width,)):
        return None
    gain = stored.array().astype(np.float64) + norm.gain_offset
    bias = np.zeros_like(gain)
    if norm.bias and "decoder.norm.bias" in known:
        bias += known["decoder.norm.bias"].array()
    energy = (gain**2 + bias**2) * scale**2
    channels = np.argsort(-np.abs(gain), kind="stable")[: _RANK - 1]
    bias[channels] = 0
    length = np.sqrt(np.square(bias).sum())
    kept = energy[channels].sum() + (length * scale) ** 2
    if not max(_LEAST_SHARE * energy.sum(), _LEAST_LENGTH**2) < kept < np.inf:
        return None
    directions = np.zeros((_RANK, len(gain)), np.float32)
    directions[range(len(channels)), channels] = 1
    directions[-1] = bias / (length or 1)
    return directions


def output_layer(parts: Parts, x: Value, head: Head, norm: Norm | None) -> Value:
    """`norm` is the one whose output `x` is, but for the head's scale."""
    builder, take = parts.builder, parts.weights.take
    if _DIRECTIONS in parts.weights:
        directions, logits = take(_DIRECTIONS, _RANK, x.width), take(_LOGITS, head.size, _RANK)
    elif norm and (found := _find_directions(parts, norm, head.input_scale, x.width)) is not None:
        directions = constant(_DIRECTIONS, found)
        logits = _Projection(take("head.weight", head.size, x.width), found)
    else:
        return parts.dense(x, "head", head.size, bias=head.bias)
    back = Computed(f"-{_DIRECTIONS}", directions.shape[::-1], lambda: -directions.array().T)
    amounts = builder.linear(x, directions, quantize=False)
    rest = builder.add(x, builder.linear(amounts, back, quantize=False))
    exact = builder.linear(amounts, logits, quantize=False)
    return builder.add(exact, parts.dense(rest, "head", head.size, bias=head.bias))
