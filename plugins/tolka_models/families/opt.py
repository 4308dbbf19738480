"""OPT."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tolka.weights import Weight
from tolka_models.families.decoder import Decoder


class OPT(Decoder):
    def configure(self, config: dict[str, Any], tensors: Mapping[str, Weight]) -> dict[str, Any]:
        token_width = config["word_embed_proj_dim"] or config["hidden_size"]
        return super().configure(config, tensors) | {
            "token_width": token_width,
            "projected": token_width != config["hidden_size"],
            "final_norm": config["do_layer_norm_before"] and not config["_remove_final_layer_norm"],
        }
