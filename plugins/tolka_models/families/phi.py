"""Phi, the MixFormer layouts that it was first released in, and Phi-3."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import tolka_specs
from tolka.checkpoint import Description
from tolka.spec import Rotary
from tolka.weights import Weight
from tolka_models._rope import rope_settings
from tolka_models.families.decoder import Decoder
from tolka_models.family import load_family


class Phi(Decoder):
    def describe(self, config: Mapping[str, Any], tensors: Mapping[str, Weight]) -> Description:
        # For a while, checkpoints in the older layout had this model_type too.
        if any(".mixer." in name for name in tensors):
            return load_family(tolka_specs.FOLDER / "phi-msft.yaml").describe(config, tensors)
        return super().describe(config, tensors)


class MixFormer(Decoder):
    def configure(self, config: dict[str, Any], tensors: Mapping[str, Weight]) -> dict[str, Any]:
        values = super().configure(config, tensors)
        return values | {"rotary_dim": min(config["rotary_dim"], values["head_dim"])}

    def prepare(self, values: dict[str, Any], tensors: dict[str, Weight]) -> dict[str, Weight]:
        """The first layout numbers the embedding, the layers and the head as one sequence."""
        parts = ["embd", *(f"h.{i}" for i in range(values["num_hidden_layers"])), "lm_head"]
        places = {f"layers.{index}": part for index, part in enumerate(parts)}
        return {
            re.sub(r"^layers\.\d+", lambda match: places.get(match[0], match[0]), name): tensor
            for name, tensor in tensors.items()
        }


class Phi3(Decoder):
    def rotary(self, config: Mapping[str, Any], head_width: int, layer_type: str) -> Rotary:
        settings = rope_settings(config)
        # The first long-context checkpoints have these names for LongRoPE.
        if settings["rope_type"] in ("su", "yarn"):
            config = {**config, "rope_scaling": {**settings, "rope_type": "longrope"}}
        return super().rotary(config, head_width, layer_type)
