"""Decoders in which some layers have another block in place of attention."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

from tolka.errors import ModelError
from tolka.weights import Weight
from tolka_models.families.decoder import FULL, Decoder


class Hybrid(Decoder):
    """`$attends[i]` chooses a layer's block. The norm before the other block is `other_norm`."""

    other_type: str
    """The other block's name in `layer_types`."""
    stored_norm = "input_layernorm"
    """The checkpoint's name for the norm before either block."""

    @abstractmethod
    def attends(self, config: Mapping[str, Any], index: int) -> bool:
        """Whether a layer has attention, in a configuration without `layer_types`."""

    def configure(self, config: dict[str, Any], tensors: Mapping[str, Weight]) -> dict[str, Any]:
        values = super().configure(config, tensors)
        count = config["num_hidden_layers"]
        if not (kinds := config["layer_types"]):
            return values | {"attends": [self.attends(config, index) for index in range(count)]}
        if len(kinds) != count or not set(kinds) <= {FULL, self.other_type}:
            raise ModelError(
                f"Unsupported model: layer_types must be {FULL} or {self.other_type} for each layer"
            )
        return values | {"attends": [kind == FULL for kind in kinds]}

    def layer_types(self, config: Mapping[str, Any]) -> list[str]:
        return [FULL for _ in range(config["num_hidden_layers"])]

    def prepare(self, values: dict[str, Any], tensors: dict[str, Weight]) -> dict[str, Weight]:
        """A tensor can have only one place in the file, so the two norms need two names."""
        for index in (i for i, attends in enumerate(values["attends"]) if not attends):
            for name in [name for name in tensors if f"layers.{index}.{self.stored_norm}" in name]:
                tensors[name.replace(self.stored_norm, "other_norm")] = tensors.pop(name)
        return tensors
