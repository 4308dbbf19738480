"""DeBERTa v2 and v3, in which queries and keys also attend to the distance between them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tolka.errors import ModelError
from tolka.program import Activation, Value
from tolka.spec import Attention, ModelSpec, Norm, Stack
from tolka.spec.readout import Dense
from tolka.weights import Computed, Weight, constant
from tolka_models.classifiers import classifier, classifier_kind
from tolka_models.config import activation
from tolka_models.family import YamlFamily
from tolka_models.transformer import Blocks, score_scale
from tolka_models.transformer.parts import Floats

_LONGEST_REACH = 1 << 16


@dataclass(frozen=True)
class Distances:
    """One table of embeddings for all layers. Distances beyond `reach` share its ends."""

    reach: int
    buckets: int = 0
    """To each side, of which the outer half widen logarithmically. With 0, each is its own."""
    keys: bool = True
    """Queries attend to the distances."""
    queries: bool = True
    """The distances attend to keys."""
    shares_projections: bool = True
    norm_epsilon: float | None = None

    def __post_init__(self) -> None:
        has_room = self.buckets == 0 or (self.buckets % 2 == 0 and 2 < self.buckets <= self.reach)
        if not (has_room and 0 < self.reach <= _LONGEST_REACH):
            raise ModelError(
                f"Unsupported model: {self.buckets} position_buckets over {self.reach} positions"
            )

    @property
    def count(self) -> int:
        return 2 * (self.buckets or self.reach)

    def rows(self) -> NDArray[np.int64]:
        """The table's row for each key from `reach` before a query to `reach` after it."""
        behind = np.arange(self.reach, -self.reach - 1, -1)
        if exact := self.buckets // 2:
            far = np.maximum(np.abs(behind), exact)
            fraction = np.log(far / exact) / np.log((self.reach - 1) / exact)
            wide = exact + np.ceil(fraction * (exact - 1) - 1e-9).astype(np.int64)
            behind = np.where(far > exact, wide * np.sign(behind), behind)
        return np.clip(behind + self.count // 2, 0, self.count - 1)


@dataclass(frozen=True)
class Convolution:
    """Over the embeddings, and added to the first layer's output."""

    taps: int
    activation: Activation
    norm: Norm

    def __post_init__(self) -> None:
        if self.taps < 1 or self.taps % 2 == 0:
            raise ModelError(f"The model's configuration is invalid: a convolution of {self.taps}")


@dataclass(frozen=True)
class DebertaStack(Stack):
    distances: Distances | None = None
    convolution: Convolution | None = None


@dataclass(frozen=True)
class DebertaSpec(ModelSpec):
    encoder: DebertaStack | None = None


def disentangled_attention(
    queries: Floats,
    keys: Floats,
    values: Floats,
    offsets: NDArray[np.int32],
    distance_keys: Floats,
    distance_queries: Floats,
    rows: Floats,
    head_width: int,
    scale: float,
) -> Floats:
    """Softmax attention within each sequence, with two more terms in a score.

    For `r = rows[clip(d + len(rows) // 2)]`, with `d` the key's position minus the query's, they
    are `query · distance_keys[r]` and `key · distance_queries[r]`.
    """

    def heads(x: Floats) -> Floats:
        return x.reshape(len(x), -1, head_width).swapaxes(0, 1)

    output, rows = np.empty_like(queries), rows.ravel()
    for start, stop in zip(offsets.flat[:-1], offsets.flat[1:], strict=True):
        q, k, v = (heads(x[start:stop]) for x in (queries, keys, values))
        query, key = np.ogrid[: stop - start, : stop - start]
        row = rows.take(key - query + len(rows) // 2, mode="clip").astype(int)
        scores = q @ k.swapaxes(1, 2)
        scores += (q @ heads(distance_keys).swapaxes(1, 2))[:, query, row]
        scores += (k @ heads(distance_queries).swapaxes(1, 2))[:, key, row]
        weights = np.exp(scale * (scores - scores.max(axis=-1, keepdims=True)))
        mixed = weights @ v / weights.sum(axis=-1, keepdims=True)
        output[start:stop] = mixed.swapaxes(0, 1).reshape(stop - start, -1)
    return output


def neighbours(taps: int, x: Floats, positions: Floats, lengths: Floats) -> Floats:
    """The rows around each row side by side, with zeros beyond the ends of its sequence."""
    steps = np.arange(taps) - taps // 2
    exists = (positions + steps >= 0) & (positions + steps < lengths)
    around = x.take(np.arange(len(x))[:, None] + steps, axis=0, mode="clip")
    return np.where(exists[..., None], around, 0).reshape(len(x), -1)


class DebertaBlocks(Blocks):
    _distances: Distances | None

    def stack(self, x: Value, name: str, stack: Stack) -> Value:
        assert isinstance(stack, DebertaStack)
        self._distances, embedded = stack.distances, x
        for index, layer in enumerate(stack.layers):
            x = self.layer(x, f"{name}.layers.{index}", layer)
            if index == 0 and stack.convolution:
                x = self._convolved(x, embedded, f"{name}.convolution", stack.convolution)
        return x

    def self_attention(self, x: Value, name: str, spec: Attention) -> Value:
        if not (distances := self._distances):
            return super().self_attention(x, name, spec)
        tables = [
            self._projected(distances, name, kind, x.width)
            if is_used
            else constant("no distances", np.zeros((distances.count, x.width)))
            for kind, is_used in (("key", distances.keys), ("query", distances.queries))
        ]
        mixed = self.builder.custom(
            "tolka.disentangled_attention",
            disentangled_attention,
            *self.project(x, name, spec),
            self.builder.input("offsets", rows="offsets"),
            weights=[*tables, constant("rows of distances", distances.rows())],
            settings=[spec.head_width, score_scale(spec)],
        )
        return self.dense(mixed, f"{name}.output", x.width, bias=True)

    def _projected(self, spec: Distances, name: str, kind: str, width: int) -> Weight:
        """The distances as one layer's keys or queries. No input changes them."""
        take, prefix = self.weights.take, f"{name}.{'' if spec.shares_projections else 'distance_'}"
        weight = take(f"{prefix}{kind}.weight", width, width)
        bias = take(f"{prefix}{kind}.bias", width)
        table = take("encoder.distances.weight", spec.count, width)
        parts = () if spec.norm_epsilon is None else ("weight", "bias")
        norm = [take(f"encoder.distances.norm.{part}", width) for part in parts]

        def compute() -> Floats:
            x = table.array()
            if spec.norm_epsilon is not None:
                x = x - x.mean(axis=1, keepdims=True)
                x /= np.sqrt(x.var(axis=1, keepdims=True) + spec.norm_epsilon)
                x = x * norm[0].array() + norm[1].array()
            return x @ weight.array().T + bias.array()

        return Computed(table.name, table.shape, compute)

    def _convolved(self, x: Value, embedded: Value, name: str, spec: Convolution) -> Value:
        builder, take, width = self.builder, self.weights.take, x.width
        kernel = take(f"{name}.weight", width, width, spec.taps).rearranged(
            (width, spec.taps * width), lambda values: values.swapaxes(1, 2).reshape(width, -1)
        )
        places = builder.input("positions"), builder.input("lengths")
        y = builder.callback(
            "neighbours", partial(neighbours, spec.taps), embedded, *places, width=spec.taps * width
        )
        y = builder.activate(
            builder.linear(y, kernel, take(f"{name}.bias", width)), spec.activation
        )
        return self.norm(builder.add(x, y), f"{name}.norm", spec.norm)


class Deberta(YamlFamily):
    blocks = DebertaBlocks
    spec_type = DebertaSpec

    def configure(self, config: dict[str, Any], tensors: Mapping[str, Weight]) -> dict[str, Any]:
        width, epsilon = config["hidden_size"], config["layer_norm_eps"]
        head_width = width // config["num_attention_heads"]
        terms = {"c2p", "p2c"} & _options(config["pos_att_type"])
        reach = config["max_relative_positions"]
        distances = {
            "reach": reach if reach > 0 else config["max_position_embeddings"],
            "buckets": max(config["position_buckets"], 0),
            "keys": "c2p" in terms,
            "queries": "p2c" in terms,
            "shares_projections": config["share_att_key"],
            "norm_epsilon": epsilon if "layer_norm" in _options(config["norm_rel_ebd"]) else None,
        }
        convolution = {
            "taps": config["conv_kernel_size"],
            "activation": activation(config["conv_act"]),
            "norm": {"kind": "layer", "epsilon": epsilon, "bias": True},
        }
        hidden = {}
        if classifier_kind(config) == "sequence":
            hidden["pooler.dense"] = Dense(width, activation(config["pooler_hidden_act"]))
        return {
            "head_width": head_width,
            "activation": activation(config["hidden_act"]),
            "score_scale": 1 / math.sqrt(head_width * (1 + len(terms))),
            "distances": distances if config["relative_attention"] else None,
            "convolution": convolution if convolution["taps"] else None,
            **classifier(config, "first", hidden, "classifier"),
        }


def _options(value: str | list[str] | None) -> set[str]:
    """A list, or a string such as `p2c|c2p`."""
    names = value.split("|") if isinstance(value, str) else value or ()
    return {name.strip().lower() for name in names}
