"""T5, T5 v1.1, Flan-T5, mT5 and UMT5."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tolka.checkpoint import Description
from tolka.weights import Weight
from tolka_models.config import activation
from tolka_models.family import YamlFamily


class T5(YamlFamily):
    def describe(self, config: Mapping[str, Any], tensors: Mapping[str, Weight]) -> Description:
        description = super().describe(config, tensors)
        if "decoder.embedding.tokens.weight" in description.weights:
            return description
        return replace(description, spec=replace(description.spec, decoder=None, head=None))

    def configure(self, config: dict[str, Any], tensors: Mapping[str, Weight]) -> dict[str, Any]:
        kind = config["feed_forward_proj"]
        name = "gelu_new" if kind == "gated-gelu" else kind.removeprefix("gated-")
        # Transformers 4 had no key for the scale, and took it from the tie.
        scaled = config.get("scale_decoder_outputs", config["tie_word_embeddings"])
        start = config.get("decoder_start_token_id")
        architectures = config.get("architectures") or ()
        has_decoder = not any(name.endswith("EncoderModel") for name in architectures)
        return {
            "has_decoder": has_decoder,
            "ties_head": has_decoder and config["tie_word_embeddings"],
            "num_decoder_layers": config.get("num_decoder_layers") or config["num_layers"],
            "gated": config.get("is_gated_act", kind.startswith("gated-")),
            "activation": activation(config.get("dense_act_fn", name)),
            "output_scale": config["d_model"] ** -0.5 if scaled else 1.0,
            "decoder_start_token_id": config["pad_token_id"] if start is None else start,
        }


class MT5(T5):
    def configure(self, config: dict[str, Any], tensors: Mapping[str, Weight]) -> dict[str, Any]:
        # Transformers 5 calls every mT5 tied and scales none. Version 4 scaled the tied ones.
        is_old = str(config.get("transformers_version", "4.")).startswith("4.")
        scaled = is_old and config["tie_word_embeddings"]
        return super().configure(config | {"scale_decoder_outputs": scaled}, tensors)
