"""Qwen3-MoE, in which some layers may be dense."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tolka.weights import Weight
from tolka_models.families.decoder import Decoder


class Qwen3Moe(Decoder):
    def configure(self, config: dict[str, Any], tensors: Mapping[str, Weight]) -> dict[str, Any]:
        values = super().configure(config, tensors)
        dense, step = config["mlp_only_layers"] or (), config["decoder_sparse_step"]
        return values | {
            "sparse": [
                config["num_experts"] > 0 and i not in dense and (i + 1) % step == 0
                for i in range(config["num_hidden_layers"])
            ]
        }
