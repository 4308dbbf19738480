"""T5, T5 v1.1 and Flan-T5."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tolka.weights import Weight
from tolka_models.config import activation
from tolka_models.family import YamlFamily


class T5(YamlFamily):
    def configure(self, config: dict[str, Any], tensors: Mapping[str, Weight]) -> dict[str, Any]:
        kind = config["feed_forward_proj"]
        name = "gelu_new" if kind == "gated-gelu" else kind.removeprefix("gated-")
        # Transformers 4 had no key for the scale, and took it from the tie.
        scaled = config.get("scale_decoder_outputs", config["tie_word_embeddings"])
        start = config.get("decoder_start_token_id")
        return {
            "num_decoder_layers": config.get("num_decoder_layers") or config["num_layers"],
            "gated": config.get("is_gated_act", kind.startswith("gated-")),
            "activation": activation(config.get("dense_act_fn", name)),
            "output_scale": config["d_model"] ** -0.5 if scaled else 1.0,
            "decoder_start_token_id": config["pad_token_id"] if start is None else start,
        }
