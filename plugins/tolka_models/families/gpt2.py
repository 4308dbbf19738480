"""GPT-2."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tolka.weights import Weight
from tolka_models.config import activation
from tolka_models.family import YamlFamily


class GPT2(YamlFamily):
    def configure(self, config: dict[str, Any], tensors: Mapping[str, Weight]) -> dict[str, Any]:
        head_width = config["n_embd"] // config["n_head"]
        scale = head_width**-0.5 if config["scale_attn_weights"] else 1.0
        by_depth = config["scale_attn_by_inverse_layer_idx"]
        return {
            "head_width": head_width,
            "n_inner": config["n_inner"] or 4 * config["n_embd"],
            "activation": activation(config["activation_function"]),
            "scales": [scale / (i + 1 if by_depth else 1) for i in range(config["n_layer"])],
        }
