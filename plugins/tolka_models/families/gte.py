"""GTE, from version 1.5 on. Earlier ones are BERTs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tolka.weights import Weight, constant
from tolka_models._rope import rope_settings
from tolka_models.families.bert import RotaryBert


class Gte(RotaryBert):
    def configure(self, config: dict[str, Any], tensors: Mapping[str, Weight]) -> dict[str, Any]:
        settings = rope_settings(config)
        if settings["rope_type"] == "ntk" and settings.get("mixed_b") is None:
            # A larger base, and every frequency slowed by one step of the factor's own series.
            factor, base = settings["factor"], settings.get("rope_theta") or config["rope_theta"]
            pairs = config["hidden_size"] // config["num_attention_heads"] / 2
            linear = {
                "type": "linear",
                "rope_theta": base * factor,
                "factor": factor ** (1 / pairs),
            }
            config = config | {"rope_scaling": linear}
        return super().configure(config, tensors)

    def prepare(self, values: dict[str, Any], tensors: dict[str, Weight]) -> dict[str, Weight]:
        """Of a feed-forward network, only the last layer has a bias."""
        weights = {n: w for n, w in tensors.items() if n.endswith("up_gate_proj.weight")}
        sizes = {n.removesuffix("weight") + "bias": w.shape[:1] for n, w in weights.items()}
        return {name: constant(name, np.zeros(size)) for name, size in sizes.items()} | tensors
