"""Gated DeltaNet: linear attention, whose memory is a matrix of fixed size for each head."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tolka.errors import ModelError
from tolka.program import Activation, Builder, Value
from tolka.spec import Block, Norm
from tolka.weights import Weight, concatenate
from tolka_models.transformer.convolution import causal_convolution
from tolka_models.transformer.parts import Floats, Parts


@dataclass(frozen=True)
class GatedDeltaNet(Block):
    name = "delta_net"
    heads: int
    key_heads: int
    """Each serves as many consecutive value heads, with its query too."""
    key_width: int
    value_width: int
    taps: int
    head_norm: Norm

    def __post_init__(self) -> None:
        sizes = self.heads, self.key_heads, self.key_width, self.value_width
        if min(sizes) < 1 or self.heads % self.key_heads:
            raise ModelError(
                f"The model's configuration is invalid: {self.heads} linear attention heads of "
                f"width {self.value_width} cannot share {self.key_heads} key heads of width "
                f"{self.key_width}"
            )

    @property
    def widths(self) -> dict[str, int]:
        """Of the three projections that pass the convolution."""
        keys = self.key_heads * self.key_width
        return {"query": keys, "key": keys, "value": self.heads * self.value_width}

    def build(self, blocks: Parts, x: Value, name: str) -> Value:
        builder, take, widths = blocks.builder, blocks.weights.take, self.widths

        def project(parts: dict[str, int], *, quantize: bool = True) -> Value:
            weights = [take(f"{name}.{part}.weight", n, x.width) for part, n in parts.items()]
            return builder.linear(x, concatenate(weights), quantize=quantize)

        projected = project(widths | {"gate": widths["value"]})
        mixed, gate = projected.split(sum(widths.values()), widths["value"])
        mixed = causal_convolution(blocks, mixed, f"{name}.filter", self.taps, bias=False)
        queries, keys, values = builder.activate(mixed, Activation.SILU).split(*widths.values())
        # An error in a decay compounds over the sequence, and these two are tiny.
        gates = project({"strength": self.heads, "step": self.heads}, quantize=False)
        decay = take(f"{name}.log_rate", self.heads), take(f"{name}.step_bias", self.heads)
        y = gated_delta_rule(builder, values, queries, keys, gates, *decay, self.key_heads)
        y = blocks.norm(y, f"{name}.head_norm", self.head_norm, self.value_width)
        y = builder.multiply(y, builder.activate(gate, Activation.SILU))
        return blocks.dense(y, f"{name}.output", x.width, bias=False)


def gated_delta_rule(
    builder: Builder,
    values: Value,
    queries: Value,
    keys: Value,
    gates: Value,
    log_rate: Weight,
    step_bias: Weight,
    key_heads: int,
) -> Value:
    """`gates` has each head's strength before its sigmoid, and then its step before softplus."""
    return builder.custom(
        "tolka.gated_delta_rule",
        _step,
        *(values, queries, keys, gates),
        weights=[log_rate, step_bias],
        settings=[key_heads],
        state_width=keys.width // key_heads * values.width,
    )


def _step(
    state: Floats,
    values: Floats,
    queries: Floats,
    keys: Floats,
    gates: Floats,
    log_rate: Floats,
    step_bias: Floats,
    key_heads: float,
) -> Floats:
    def unit_rows(x: Floats) -> Floats:
        x = x.reshape(int(key_heads), 1, -1)
        x = x / np.sqrt((x * x).sum(axis=2, keepdims=True) + 1e-6)
        return np.repeat(x, heads // len(x), axis=0)

    heads = len(log_rate)
    queries, keys = unit_rows(queries), unit_rows(keys)
    memory = state.reshape(heads, keys.shape[2], -1)
    strength = np.exp(-np.logaddexp(0, -gates[:heads]))
    decay = np.exp(-np.exp(log_rate) * np.logaddexp(0, gates[heads:] + step_bias))
    memory *= decay[:, None, None]
    error = values.reshape(heads, 1, -1) - keys @ memory
    memory += keys.transpose(0, 2, 1) * (strength[:, None, None] * error)
    return np.asarray(queries @ memory * keys.shape[2] ** -0.5).ravel()
