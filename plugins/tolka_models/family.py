"""Families that a YAML file describes. docs/plugins.md has the file's format."""

from __future__ import annotations

import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tolka.checkpoint import Description, Family
from tolka.errors import ModelError
from tolka.program import Program
from tolka.spec import ModelSpec, parse
from tolka.weights import Weight, WeightSet
from tolka_models._document import fill, read_document
from tolka_models._weight_map import map_weights
from tolka_models.transformer import Transformer

__all__ = ["TransformerFamily", "YamlFamily", "load_family"]


class TransformerFamily(Family):
    """Any model that `ModelSpec` can describe."""

    name = "transformer"

    def build(self, spec: ModelSpec, weights: WeightSet) -> Mapping[str, Program]:
        return Transformer(spec, weights).programs()


class YamlFamily(TransformerFamily):
    """The file holds facts. Override `configure` for whatever needs a condition or a formula."""

    def __init__(self, path: Path) -> None:
        self.name = path.stem
        self.document = read_document(path)

    def configure(self, config: dict[str, Any], tensors: Mapping[str, Weight]) -> dict[str, Any]:
        """More values for the file's `$name` references. `config` has its defaults filled in."""
        return {}

    def describe(self, config: Mapping[str, Any], tensors: Mapping[str, Weight]) -> Description:
        document = self.document
        values = {**document.get("defaults", {}), **config}
        try:
            values |= self.configure(values, tensors)
        except (KeyError, TypeError, ValueError, ArithmeticError) as error:
            raise ModelError(
                f"The model's config.json is not a valid one for '{self.name}' "
                f"({type(error).__name__}: {error})"
            ) from error
        for key, allowed in document.get("requires", {}).items():
            if key in values and values[key] not in allowed:
                raise ModelError(
                    f"Unsupported model: config.json sets {key} to {values[key]!r}, and the family "
                    f"'{self.name}' implements only {', '.join(map(repr, allowed))}."
                )
        spec = parse(ModelSpec, fill(document["spec"], values))
        weights = map_weights(tensors, fill(document["checkpoint"], values))
        token_ids = {
            kind: ids[0] if isinstance(ids, list) else ids
            for kind, ids in fill(document.get("tokens", {}), values).items()
            if ids not in (None, [])
        }
        return Description(spec, weights, token_ids)


def load_family(path: Path) -> YamlFamily:
    """The family of a YAML file, as an instance of the class that its `class` key names."""
    name = read_document(path).get("class")
    family: YamlFamily = (pkgutil.resolve_name(name) if name else YamlFamily)(path)
    return family
