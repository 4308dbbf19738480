"""Hunyuan's dense models, among them Hunyuan-MT."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tolka.program import Value
from tolka.spec import Attention, Rotary
from tolka_models._rope import rope_settings
from tolka_models.families.decoder import Decoder
from tolka_models.transformer import Blocks


class HunyuanBlocks(Blocks):
    """Queries and keys rotate before their norms."""

    def head_norm(self, x: Value, name: str, kind: str, spec: Attention) -> Value:
        if kind != "value_norm":
            x = super().rotate(x, spec)
        return super().head_norm(x, name, kind, spec)

    def rotate(self, x: Value, spec: Attention) -> Value:
        return x


class Hunyuan(Decoder):
    blocks = HunyuanBlocks

    def rotary(self, config: Mapping[str, Any], head_width: int, layer_type: str) -> Rotary:
        """With an `alpha`, the type `dynamic` is a fixed change of the base."""
        settings = rope_settings(config)
        alpha = settings.get("alpha")
        if not alpha or settings["rope_type"] != "dynamic":
            return super().rotary(config, head_width, layer_type)
        if alpha < 0:
            raise ValueError(f"alpha is {alpha}")
        plain = {**config, "rope_scaling": {**settings, "rope_type": "default"}}
        spec = super().rotary(plain, head_width, layer_type)
        return replace(spec, base=spec.base * alpha ** (head_width / (head_width - 2)))
