"""Ministral 3, whose queries grow with their position."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tolka.errors import ModelError
from tolka.program import Program, Value
from tolka.spec import Attention, ModelSpec
from tolka.weights import Computed, Weight, WeightSet, constant
from tolka_models._rope import rope_settings
from tolka_models.families.decoder import Decoder
from tolka_models.transformer import Blocks, Transformer

_MAX_POSITIONS = 1 << 24


@dataclass(frozen=True)
class QueryGrowth:
    """Queries are multiplied by `1 + rate * log(1 + position // period)`."""

    rate: float
    period: int
    positions: int

    def __post_init__(self) -> None:
        if self.period < 1 or not 0 < self.positions <= _MAX_POSITIONS:
            raise ModelError(f"The model's configuration is invalid: it has {self}")

    def table(self) -> Weight:
        return Computed(
            "query scales",
            (self.positions, 1),
            lambda: 1 + self.rate * np.log1p(np.arange(self.positions)[:, None] // self.period),
        )


@dataclass(frozen=True)
class Ministral3Spec(ModelSpec):
    query_growth: QueryGrowth | None = None


class Ministral3(Decoder):
    spec_type = Ministral3Spec

    def configure(self, config: dict[str, Any], tensors: Mapping[str, Weight]) -> dict[str, Any]:
        settings = rope_settings(config)
        growth = (rate := settings.get("llama_4_scaling_beta")) and {
            "rate": rate,
            "period": settings["original_max_position_embeddings"],
            "positions": config["max_position_embeddings"],
        }
        return super().configure(config, tensors) | {"query_growth": growth or None}

    def build(self, spec: ModelSpec, weights: WeightSet) -> Mapping[str, Program]:
        assert isinstance(spec, Ministral3Spec)
        if not (spec.query_growth and spec.decoder):
            return super().build(spec, weights)
        table, attention = spec.query_growth.table(), spec.decoder.layers[0].attention
        ones = constant("ones", np.ones((attention.heads * attention.head_width, 1)))

        class GrowingQueries(Blocks):
            @cached_property
            def scales(self) -> Value:
                column = self.builder.embed(self.builder.input("positions"), table, quantize=False)
                return self.builder.linear(column, ones, quantize=False)

            def project(self, x: Value, name: str, spec: Attention) -> list[Value]:
                queries, *others = super().project(x, name, spec)
                return [self.builder.multiply(queries, self.scales), *others]

        transformer = Transformer(spec, weights)
        transformer.blocks = GrowingQueries
        return transformer.programs()
