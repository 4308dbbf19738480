"""Phi, the MixFormer layouts that it was first released in, and Phi-3."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import tolka_specs
from tolka.checkpoint import Description
from tolka.spec import Rotary
from tolka.weights import Weight
from tolka_models.families.decoder import Decoder
from tolka_models.family import load_family


class Phi(Decoder):
    def describe(self, config: Mapping[str, Any], tensors: Mapping[str, Weight]) -> Description:
        # For a while, checkpoints in the older layout had this model_type too.
        if any(".mixer." in name for name in tensors):
            return load_family(tolka_specs.FOLDER / "phi-msft.yaml").describe(config, tensors)
        return super().describe(config, tensors)


class MixFormer(Decoder):
    def describe(self, config: Mapping[str, Any], tensors: Mapping[str, Weight]) -> Description:
        return super().describe(config, _unflattened(tensors))

    def configure(self, config: dict[str, Any], tensors: Mapping[str, Weight]) -> dict[str, Any]:
        values = super().configure(config, tensors)
        return values | {"rotary_dim": min(config["rotary_dim"], values["head_dim"])}


def _unflattened(tensors: Mapping[str, Weight]) -> dict[str, Weight]:
    """The first layout numbers the embedding, the layers and the head as one sequence."""
    matches = {name: re.fullmatch(r"layers\.(\d+)\.(.*)", name) for name in tensors}
    last = max((int(match[1]) for match in matches.values() if match), default=0)

    def renamed(match: re.Match[str]) -> str:
        index = int(match[1])
        return {last: "lm_head.", 0: "embd."}.get(index, f"h.{index - 1}.") + match[2]

    return {renamed(match) if match else name: tensors[name] for name, match in matches.items()}


class Phi3(Decoder):
    def rotary(self, config: Mapping[str, Any], head_width: int, layer_type: str) -> Rotary:
        settings = config.get("rope_scaling") or config.get("rope_parameters") or {}
        # The first long-context checkpoints have these names for LongRoPE.
        if settings.get("rope_type", settings.get("type")) in ("su", "yarn"):
            config = {**config, "rope_scaling": {**settings, "rope_type": "longrope"}}
        return super().rotary(config, head_width, layer_type)
