"""Qwen3-Next and Qwen3.5, in which most layers have a gated DeltaNet in place of attention."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tolka.program import Activation, Value
from tolka.spec import Attention, Block, FeedForward
from tolka.weights import Weight, constant
from tolka_models.families.hybrid import Hybrid
from tolka_models.families.qwen3_moe import Qwen3Moe
from tolka_models.transformer import Blocks, score_scale
from tolka_models.transformer.delta_net import GatedDeltaNet  # noqa: F401 - the files name it.


@dataclass(frozen=True)
class MixtureWithSharedExpert(Block):
    """Every token also takes the shared expert, in a share that a gate of its own gives."""

    name = "feed_forward"
    routed: FeedForward
    shared: FeedForward

    def build(self, blocks: Blocks, x: Value, name: str) -> Value:
        builder = blocks.builder
        share = blocks.dense(x, f"{name}.shared.router", 1, bias=False, quantize=False)
        share = builder.activate(share, Activation.SIGMOID)
        shares = builder.linear(share, constant("ones", np.ones((x.width, 1))), quantize=False)
        shared = builder.multiply(blocks.feed_forward(x, f"{name}.shared", self.shared), shares)
        return builder.add(blocks.feed_forward(x, name, self.routed), shared)


class _GatedAttention(Blocks):
    """A fourth projection of attention's input scales what the heads give."""

    _gate: Value

    def project(self, x: Value, name: str, spec: Attention) -> list[Value]:
        kv_heads = spec.kv_heads or spec.heads
        heads = {"query": spec.heads, "key": kv_heads, "value": kv_heads, "gate": spec.heads}
        widths = {f"{name}.{part}": count * spec.head_width for part, count in heads.items()}
        *projections, self._gate = self.denses(x, widths, bias=spec.bias)
        return projections

    def attend(
        self, queries: Value, name: str, spec: Attention, width: int, **settings: Any
    ) -> Value:
        builder, scale = self.builder, score_scale(spec)
        mixed = builder.attention(queries, spec.head_width, scale, softcap=spec.softcap, **settings)
        mixed = builder.multiply(mixed, builder.activate(self._gate, Activation.SIGMOID))
        return self.dense(mixed, f"{name}.output", width, bias=spec.output_bias)


class Qwen3Next(Hybrid, Qwen3Moe):
    blocks = _GatedAttention
    other_type = "linear_attention"

    def attends(self, config: Mapping[str, Any], index: int) -> bool:
        period: int = config["full_attention_interval"]
        return (index + 1) % period == 0

    def configure(self, config: dict[str, Any], tensors: Mapping[str, Weight]) -> dict[str, Any]:
        values = super().configure(config, tensors)
        heads_per_key = config["linear_num_value_heads"] // config["linear_num_key_heads"]
        key, value = config["linear_key_head_dim"], heads_per_key * config["linear_value_head_dim"]
        return values | {
            "qkv_shares": [key, key, value],
            "qkvz_shares": [key, key, value, value],
        }
