"""LFM2: a Llama in which most layers have a short gated convolution in place of attention."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tolka.program import Value
from tolka.spec import Block
from tolka.weights import Weight
from tolka_models.families.hybrid import Hybrid
from tolka_models.transformer import Blocks, causal_convolution


@dataclass(frozen=True)
class ShortConvolution(Block):
    name = "convolution"
    taps: int
    bias: bool = False

    def build(self, blocks: Blocks, x: Value, name: str) -> Value:
        multiply, width = blocks.builder.multiply, x.width
        projected = blocks.dense(x, f"{name}.input", 3 * width, bias=self.bias)
        input_gate, output_gate, y = projected.split(width, width, width)
        y = multiply(input_gate, y)
        y = causal_convolution(blocks, y, f"{name}.filter", self.taps, bias=self.bias)
        return blocks.dense(multiply(output_gate, y), f"{name}.output", width, bias=self.bias)


class Lfm2(Hybrid):
    other_type = "conv"
    stored_norm = "operator_norm"

    def attends(self, config: Mapping[str, Any], index: int) -> bool:
        return config["full_attn_idxs"] is None or index in config["full_attn_idxs"]

    def configure(self, config: dict[str, Any], tensors: Mapping[str, Weight]) -> dict[str, Any]:
        return super().configure(config, tensors) | {"intermediate_size": _inner_width(config)}


def _inner_width(config: Mapping[str, Any]) -> int:
    width: int = config["intermediate_size"]
    if config["block_auto_adjust_ff_dim"]:
        width = int(2 * width / 3)
        if (factor := config["block_ffn_dim_multiplier"]) is not None:
            step = config["block_multiple_of"]
            width = -(-int(factor * width) // step) * step
    return width
