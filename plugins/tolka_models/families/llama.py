"""Llama, and the families that extend it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tolka.weights import Weight
from tolka_models.config import activation, rotary
from tolka_models.family import YamlFamily


class Llama(YamlFamily):
    def configure(self, config: dict[str, Any], tensors: Mapping[str, Weight]) -> dict[str, Any]:
        heads = config["num_attention_heads"]
        head_width = config.get("head_dim") or config["hidden_size"] // heads
        return {
            "head_dim": head_width,
            "num_key_value_heads": config.get("num_key_value_heads") or heads,
            "activation": activation(config["hidden_act"]),
            "rotary": rotary(config, head_width),
        }
