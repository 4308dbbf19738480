"""The formulas that decoder-only families share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tolka.errors import ModelError
from tolka.spec import Rotary
from tolka.weights import Weight
from tolka_models._template import checked_count
from tolka_models.config import activation, rotary
from tolka_models.family import YamlFamily

__all__ = ["FULL", "SLIDING", "Decoder"]

FULL, SLIDING = "full_attention", "sliding_attention"


class Decoder(YamlFamily):
    """Reads Llama's keys, but only those that the family's `defaults` name.

    Configurations often carry keys that their architecture does not use, such as a Llama's
    `sliding_window`, and Transformers ignores those too.
    """

    def configure(self, config: dict[str, Any], tensors: Mapping[str, Weight]) -> dict[str, Any]:
        known = {key: config[key] for key in self.document["defaults"]}
        checked_count(known["num_hidden_layers"], "num_hidden_layers")
        width, heads = known["hidden_size"], known["num_attention_heads"]
        head_width = known.get("head_dim") or width // heads
        kv_heads = self.kv_heads(known)
        kinds = self.layer_types(known)
        if len(kinds) != known["num_hidden_layers"] or not set(kinds) <= {FULL, SLIDING}:
            raise ModelError(
                f"Unsupported model: layer_types must be {FULL} or {SLIDING} for each layer"
            )
        window = known.get("sliding_window") if known.get("use_sliding_window", True) else 0
        values = {
            "head_dim": head_width,
            "num_key_value_heads": kv_heads,
            "queries_per_key": heads // kv_heads,
            "intermediate_size": known.get("intermediate_size") or 4 * width,
            "activation": activation(known.get("hidden_act", "gelu")),
            "layer_types": kinds,
            "windows": [(window or 0) if kind == SLIDING else 0 for kind in kinds],
        }
        if "rope_theta" in known:
            # Transformers would size the rotation by it, even where the heads keep their width.
            if (stated := config.get("head_dim")) and stated != head_width:
                raise ModelError(f"Unsupported model: the family '{self.name}' has no head_dim")
            values["rotaries"] = [self.rotary(config, head_width, kind) for kind in kinds]
        return values

    def kv_heads(self, config: Mapping[str, Any]) -> int:
        if config.get("multi_query"):
            return 1
        return int(config.get("num_key_value_heads") or config["num_attention_heads"])

    def layer_types(self, config: Mapping[str, Any]) -> list[str]:
        """Without a list, all layers slide but the first few, or the last of each period."""
        first, period = config.get("max_window_layers", 0), config.get("sliding_window_pattern")
        return config.get("layer_types") or [
            FULL if i < first or (period and (i + 1) % period == 0) else SLIDING
            for i in range(config["num_hidden_layers"])
        ]

    def rotary(self, config: Mapping[str, Any], head_width: int, layer_type: str) -> Rotary:
        spec = rotary(config, head_width)
        if spec.width != head_width and "partial_rotary_factor" not in self.document["defaults"]:
            raise ModelError(
                f"Unsupported model: the family '{self.name}' has no partial_rotary_factor"
            )
        return spec
