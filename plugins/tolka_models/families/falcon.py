"""Falcon, whose releases differ in their heads, norms and positions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tolka.errors import ModelError
from tolka.weights import Weight
from tolka_models.families.decoder import Decoder


class Falcon(Decoder):
    def configure(self, config: dict[str, Any], tensors: Mapping[str, Weight]) -> dict[str, Any]:
        values = super().configure(config, tensors)
        is_new, is_parallel = config["new_decoder_architecture"], config["parallel_attn"]
        norms = config["num_ln_in_parallel_attn"] or (2 if is_new else 1)
        if (is_new and not is_parallel) or (is_parallel and norms == 2 and not is_new):
            raise ModelError(
                "Unsupported model: new_decoder_architecture needs parallel_attn, and "
                "num_ln_in_parallel_attn=2 needs new_decoder_architecture."
            )
        return values | {
            "two_norms": norms == 2 or not is_parallel,
            # Falcon adds ALiBi's penalty before it scales the scores.
            "alibi_scale": values["head_dim"] ** -0.5,
        }

    def kv_heads(self, config: Mapping[str, Any]) -> int:
        if config["new_decoder_architecture"]:
            return int(config["num_kv_heads"] or config["num_attention_heads"])
        return super().kv_heads(config)
