"""Gemma 4: inputs for each layer, keys that layers share, and experts beside the dense network."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tolka.errors import ModelError
from tolka.program import Value
from tolka.spec import Attention, FeedForward, Layer, ModelSpec, Rotary, Stack, Table
from tolka.weights import Computed, Weight
from tolka_models.config import rotary
from tolka_models.families.decoder import FULL
from tolka_models.families.gemma import Gemma
from tolka_models.transformer import Blocks


@dataclass(frozen=True)
class Gemma4Attention(Attention):
    source: int | None = None
    """The layer whose keys and values this one reads, having none of its own."""
    keys_are_values: bool = False
    """One projection gives both, before their norms."""


@dataclass(frozen=True)
class Gemma4FeedForward(FeedForward):
    mixture: FeedForward | None = None
    """Experts that run beside this network. The output norm applies to the sum of the two."""


@dataclass(frozen=True)
class Gemma4Layer(Layer):
    attention: Gemma4Attention
    feed_forward: Gemma4FeedForward


@dataclass(frozen=True)
class Gemma4Stack(Stack):
    layers: tuple[Gemma4Layer, ...]
    layer_inputs: Table | None = None
    """Each layer's own embedding of the token, which gates a third block."""


@dataclass(frozen=True)
class Gemma4Spec(ModelSpec):
    decoder: Gemma4Stack | None = None


class Gemma4Blocks(Blocks):
    def stack(self, x: Value, name: str, stack: Stack) -> Value:
        assert isinstance(stack, Gemma4Stack)
        inputs = self._layer_inputs(x, f"{name}.layer_inputs", stack)
        for index, layer in enumerate(stack.layers):
            prefix = f"{name}.layers.{index}"
            x = self.residual(x, f"{prefix}.attention", layer.attention, self.self_attention)
            x = self._feed_forward_block(x, f"{prefix}.feed_forward", layer.feed_forward)
            if inputs:
                x = self._input_block(x, inputs[index], f"{prefix}.layer_input", layer.feed_forward)
            x = self.builder.scale(x, self.weights.take(f"{prefix}.scale", 1).array().item())
        return self.norm(x, f"{name}.norm", stack.norm)

    def _layer_inputs(self, embedded: Value, name: str, stack: Gemma4Stack) -> list[Value]:
        if (table := stack.layer_inputs) is None:
            return []
        builder, widths = self.builder, [table.width] * len(stack.layers)
        tokens = self.weights.take(f"{name}.tokens.weight", table.size, sum(widths))
        own = builder.embed(builder.input("ids"), tokens, scale=math.sqrt(table.width))
        projected = self.dense(embedded, f"{name}.projection", sum(widths), bias=False)
        projected = builder.scale(projected, stack.width**-0.5)
        projected = self.norm(projected, f"{name}.norm", stack.norm, table.width)
        return builder.scale(builder.add(own, projected), math.sqrt(0.5)).split(*widths)

    def _input_block(self, x: Value, own: Value, name: str, like: FeedForward) -> Value:
        gate = self.dense(x, f"{name}.gate", own.width, bias=False)
        gated = self.builder.multiply(self.builder.activate(gate, like.activation), own)
        y = self.dense(gated, f"{name}.output", x.width, bias=False)
        return self.builder.add(x, self.norm(y, f"{name}.output_norm", like.norms.output))

    def self_attention(self, x: Value, name: str, spec: Attention) -> Value:
        assert isinstance(spec, Gemma4Attention)
        if spec.source is None:
            return super().self_attention(x, name, spec)
        queries = self.dense(x, f"{name}.query", spec.heads * spec.head_width, bias=spec.bias)
        queries = self.rotate(self.head_norm(queries, name, "query_norm", spec), spec)
        cache = self.histories[f"decoder.layers.{spec.source}.attention"]
        return self.attend(
            queries, name, spec, x.width, cache=cache, causal=True, window=spec.window
        )

    def project(self, x: Value, name: str, spec: Attention) -> list[Value]:
        assert isinstance(spec, Gemma4Attention)
        if not spec.keys_are_values:
            return super().project(x, name, spec)
        heads = {"query": spec.heads, "key": spec.kv_heads or spec.heads}
        widths = {f"{name}.{part}": count * spec.head_width for part, count in heads.items()}
        queries, keys = self.denses(x, widths, bias=spec.bias)
        return [queries, keys, keys]

    def _feed_forward_block(self, x: Value, name: str, spec: Gemma4FeedForward) -> Value:
        mixture, norm = spec.mixture, spec.norms.input
        if mixture is None or norm is None:
            return self.residual(x, name, spec, self.feed_forward)
        dense = self.feed_forward(self.norm(x, f"{name}.input_norm", norm), name, spec)
        routed_by = self.builder.scale(self.norm(x, f"{name}.router_norm", norm), x.width**-0.5)
        normed = self.norm(x, f"{name}.experts_input_norm", norm)
        sparse = self.mixture(normed, routed_by, name, mixture)
        both = self.builder.add(
            self.norm(dense, f"{name}.dense_output_norm", norm),
            self.norm(sparse, f"{name}.experts_output_norm", norm),
        )
        return self.builder.add(x, self.norm(both, f"{name}.output_norm", spec.norms.output))

    def expert(
        self, name: str, index: int, inner: int, outer: int
    ) -> tuple[Weight, Weight, Weight]:
        """Each expert's own factor goes into its last matrix."""
        first, gate, last = super().expert(name, index, inner, outer)
        scale = self.weights.take(f"{name}.experts.{index}.scale.weight", 1)
        return first, gate, Computed(last.name, last.shape, lambda: last.array() * scale.array())


class Gemma4(Gemma):
    spec_type = Gemma4Spec
    blocks = Gemma4Blocks

    def configure(self, config: dict[str, Any], tensors: Mapping[str, Weight]) -> dict[str, Any]:
        values = super().configure(config, tensors)
        kinds, inner = values["layer_types"], values["intermediate_size"]
        heads = [_heads(config | values, index, kind) for index, kind in enumerate(kinds)]
        sources = _sources(kinds, config["num_kv_shared_layers"])
        wide = 2 * inner if config["use_double_wide_mlp"] else inner
        return values | {
            "head_widths": [width for _, width in heads],
            "kv_heads": [count for count, _ in heads],
            "rotaries": [
                self.rotary(config, width, kind)
                for kind, (_, width) in zip(kinds, heads, strict=True)
            ],
            "sources": sources,
            "keys_are_values": [config["attention_k_eq_v"] and kind == FULL for kind in kinds],
            "inner_widths": [inner if source is None else wide for source in sources],
        }

    def prepare(self, values: dict[str, Any], tensors: dict[str, Weight]) -> dict[str, Weight]:
        """Some checkpoints keep the key and value weights of layers that read another's."""
        sharing = [str(i) for i, source in enumerate(values["sources"]) if source is not None]
        unused = re.compile(rf"layers\.({'|'.join(sharing)})\.self_attn\.[kv]_")
        return {name: tensor for name, tensor in tensors.items() if not unused.search(name)}

    def layer_types(self, config: Mapping[str, Any]) -> list[str]:
        return [*super().layer_types(config)[:-1], FULL]

    def rotary(self, config: Mapping[str, Any], head_width: int, layer_type: str) -> Rotary:
        by_type = config["rope_parameters"] or self.document["defaults"]["rope_parameters"]
        return rotary({**config, "rope_parameters": by_type[layer_type]}, head_width)


def _heads(config: Mapping[str, Any], index: int, kind: str) -> tuple[int, int]:
    """The number of a layer's key heads, and their width."""
    count, width = config["num_key_value_heads"], config["head_dim"]
    if (by_layer := config["per_layer_config"]) is not None:
        own = {int(key): settings for key, settings in by_layer.items()}.get(index, {})
        if unknown := own.keys() - {"num_key_value_heads", "head_dim"}:
            raise ModelError(f"Unsupported model: per_layer_config sets {', '.join(unknown)}")
        return own.get("num_key_value_heads", count), own.get("head_dim", width)
    if kind != FULL:
        return count, width
    own_count = config["attention_k_eq_v"] and config["num_global_key_value_heads"]
    return own_count or count, config["global_head_dim"] or width


def _sources(kinds: list[str], shared: int) -> list[int | None]:
    """The last `shared` layers read the keys of the last layer of their type before them."""
    first = len(kinds) - shared
    latest = {kind: index for index, kind in enumerate(kinds[: max(first, 0)])}
    if set(kinds) != latest.keys():
        raise ValueError(f"num_kv_shared_layers={shared} leaves some layers without keys")
    return [None if index < first else latest[kind] for index, kind in enumerate(kinds)]
