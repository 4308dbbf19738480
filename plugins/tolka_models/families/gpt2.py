"""GPT-2 and GPTBigCode."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tolka.weights import Weight
from tolka_models.families.decoder import Decoder


class GPT2(Decoder):
    def configure(self, config: dict[str, Any], tensors: Mapping[str, Weight]) -> dict[str, Any]:
        values = super().configure(config, tensors)
        scale = values["head_dim"] ** -0.5 if config["scale_attn_weights"] else 1.0
        depths = range(1, config["num_hidden_layers"] + 1)
        by_depth = config["scale_attn_by_inverse_layer_idx"]
        return values | {"scales": [scale / depth if by_depth else scale for depth in depths]}
