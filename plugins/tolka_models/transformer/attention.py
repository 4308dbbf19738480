"""Attention blocks: projections, positions and caches."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from tolka.program import Activation, Builder, Cache, CacheLayer, Value, ops
from tolka.spec import Alibi, Attention, BucketBias, LongRopeScaling, RelativePositions, Rotary
from tolka.weights import Weight, WeightSet
from tolka_models.transformer import positions
from tolka_models.transformer.parts import Parts


def score_scale(spec: Attention) -> float:
    return float(spec.head_width**-0.5) if spec.scale is None else spec.scale


class AttentionBlocks(Parts):
    """`memory` has the cache layer of each block that reads the encoder, by the block's name."""

    def __init__(
        self,
        builder: Builder,
        weights: WeightSet,
        *,
        causal: bool = False,
        memory: Mapping[str, CacheLayer] | None = None,
    ) -> None:
        super().__init__(builder, weights)
        self.causal = causal
        self.memory = memory or {}
        self.cross_queries: dict[str, Value] = {}
        self.histories: dict[str, CacheLayer] = {}
        """The cache layer of each causal block so far, by the block's name."""
        self._caches: dict[int, Cache] = {}
        self._angles: dict[Rotary, Value] = {}
        self._position_biases: dict[str, Weight] = {}

    def self_attention(self, x: Value, name: str, spec: Attention) -> Value:
        queries, keys, values = (self._clamp(y, spec.clip) for y in self.project(x, name, spec))
        queries = self.rotate(self.head_norm(queries, name, "query_norm", spec), spec)
        keys = self.rotate(self.head_norm(keys, name, "key_norm", spec), spec)
        values = self.head_norm(values, name, "value_norm", spec)
        if self.causal:
            self.histories[name] = cache = self.cache_layer(spec)
            self.builder.store(keys, values, cache)
            sources: dict[str, Any] = {"cache": cache, "memory": self.memory.get(name)}
        else:
            offsets = self.builder.input("offsets", rows="offsets")
            sources = {"keys": keys, "values": values, "offsets": offsets}
        terms = {"window": spec.window, **self.position_terms(name, spec)}
        return self.attend(queries, name, spec, x.width, causal=self.causal, **sources, **terms)

    def project(self, x: Value, name: str, spec: Attention) -> list[Value]:
        """Queries, keys and values."""
        kv_heads = spec.kv_heads or spec.heads
        widths = {"query": spec.heads, "key": kv_heads, "value": kv_heads}
        return self.denses(
            x, {f"{name}.{part}": n * spec.head_width for part, n in widths.items()}, bias=spec.bias
        )

    def _clamp(self, x: Value, limit: float) -> Value:
        if not limit:
            return x
        result = Value(x.rows, x.width)
        return self.builder.append(ops.Activate(result, x, Activation.CLAMP, 1 / limit, limit))

    def cross_attention(self, x: Value, name: str, spec: Attention) -> Value:
        queries = self.dense(x, f"{name}.query", spec.heads * spec.head_width, bias=spec.bias)
        self.cross_queries[name] = queries = self.head_norm(queries, name, "query_norm", spec)
        return self.attend(queries, name, spec, x.width, memory=self.memory[name])

    def store_memory(self, hidden: Value, name: str, spec: Attention, cache: Cache) -> CacheLayer:
        """Project the encoder's output to the keys and values that the block `name` will read."""
        layer = cache.add_layer(spec.kv_heads or spec.heads, spec.head_width)
        prefix = f"{name}.memory_" if spec.merges_memory else f"{name}."
        widths = dict.fromkeys([f"{prefix}key", f"{prefix}value"], layer.heads * layer.head_width)
        keys, values = self.denses(hidden, widths, bias=spec.bias)
        self.builder.store(self.head_norm(keys, name, "key_norm", spec), values, layer)
        return layer

    def attend(
        self, queries: Value, name: str, spec: Attention, width: int, **settings: Any
    ) -> Value:
        mixed = self.builder.attention(
            queries, spec.head_width, score_scale(spec), softcap=spec.softcap, **settings
        )
        return self.dense(mixed, f"{name}.output", width, bias=spec.output_bias)

    def cache_layer(self, spec: Attention) -> CacheLayer:
        """Layers with the same window share a cache, and so a table."""
        if spec.window not in self._caches:
            self._caches[spec.window] = Cache(f"history{spec.window or ''}", window=spec.window)
        return self._caches[spec.window].add_layer(spec.kv_heads or spec.heads, spec.head_width)

    def head_norm(self, x: Value, name: str, kind: str, spec: Attention) -> Value:
        across = spec.norm_across_heads or (kind == "query_norm" and spec.query_norm_across_heads)
        width = x.width if across else spec.head_width
        return self.norm(x, f"{name}.{kind}", getattr(spec, kind), width)

    def rotate(self, x: Value, spec: Attention) -> Value:
        if (rotary := spec.rotary) is None:
            return x
        if rotary not in self._angles:
            self._angles[rotary] = self._sinusoid(rotary)
        angles = self._angles[rotary]
        return self.builder.rotary(x, angles, spec.head_width, interleaved=rotary.interleaved)

    def _sinusoid(self, rotary: Rotary) -> Value:
        settings: dict[str, Any] = {"scale": rotary.amplitude}
        if isinstance(rotary.scaling, LongRopeScaling):
            keeps_cache = self.causal and rotary.scaling.keeps_cache
            settings["lengths"] = self.builder.input("lengths_so_far" if keeps_cache else "lengths")
            settings["long_frequencies"] = positions.rotary_frequencies(rotary, long=True)
            settings["long_above"] = rotary.scaling.long_above
        frequencies = positions.rotary_frequencies(rotary)
        return self.builder.sinusoid(self.builder.input("positions"), frequencies, **settings)

    def position_terms(self, name: str, spec: Attention) -> dict[str, Any]:
        """The fields of `ops.Attention` for the spec's `positions`."""
        kind = spec.positions
        if isinstance(kind, Alibi):
            return {"slopes": positions.alibi_slopes(kind, spec.heads)}
        if isinstance(kind, BucketBias):
            owner = re.sub(r"\.layers\.\d+", ".layers.0", name) if kind.shared else name
            if owner not in self._position_biases:
                table = self.weights.take(f"{owner}.position_bias.weight", kind.buckets, spec.heads)
                bias = positions.bias_by_distance(table, kind, causal=self.causal)
                self._position_biases[owner] = bias
            return {"position_bias": self._position_biases[owner]}
        if isinstance(kind, RelativePositions):
            shape = (kind.left + kind.right + 1, spec.head_width)
            tables = ["relative_keys", "relative_values"] if kind.values else ["relative_keys"]
            terms = {table: self.weights.take(f"{name}.{table}.weight", *shape) for table in tables}
            return {**terms, "relative_left": kind.left}
        if spec.window_ahead is not None and spec.window:
            # The op's window is symmetric, so a bias narrows one side of it.
            bias = positions.window_bias(spec.heads, spec.window)
            return {"window": spec.window_ahead, "position_bias": bias}
        return {}
