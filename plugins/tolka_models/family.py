"""Families that a YAML file describes. docs/plugins.md has the file's format."""

from __future__ import annotations

import os
import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tolka.checkpoint import Checkpoint, Description, Family, TranslationPrompt
from tolka.errors import ModelError
from tolka.program import Program
from tolka.spec import ModelSpec, parse
from tolka.weights import Weight, WeightSet
from tolka_models._document import read_document
from tolka_models._template import as_list, fill, insert_parts, read_settings
from tolka_models._weight_map import map_weights
from tolka_models.transformer import Blocks, Transformer

__all__ = ["TransformerFamily", "YamlFamily", "load_family"]


class TransformerFamily(Family):
    """Any model that `ModelSpec` can describe."""

    name = "transformer"
    blocks: type[Blocks] = Blocks
    """Name a subclass here to change how one part of the model is built."""

    def build(self, spec: ModelSpec, weights: WeightSet) -> Mapping[str, Program]:
        transformer = Transformer(spec, weights)
        transformer.blocks = self.blocks
        return transformer.programs()

    def translation_prompt(
        self, checkpoint: Checkpoint, source: str | None, target: str | None
    ) -> TranslationPrompt:
        from tolka_models.language_tokens import language_prompt

        prompt = language_prompt(checkpoint, source, target)
        return prompt or super().translation_prompt(checkpoint, source, target)


class YamlFamily(TransformerFamily):
    """The file holds facts. Override `configure` for whatever needs a condition or a formula."""

    spec_type: type[ModelSpec] = ModelSpec
    """Name a subclass here to give the file's `spec` fields of the family's own."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        path = Path(path).resolve()
        self.name = path.stem
        self.document = read_document(path)
        if missing := {"spec", "checkpoint"} - self.document.keys():
            raise ModelError(f"The family file '{path}' lacks {' and '.join(sorted(missing))}")

    def configure(self, config: dict[str, Any], tensors: Mapping[str, Weight]) -> dict[str, Any]:
        """More values for the file's `$name` references. `config` has its defaults filled in."""
        return {}

    def prepare(self, values: dict[str, Any], tensors: dict[str, Weight]) -> dict[str, Weight]:
        """Rename, drop or add tensors before the file's `checkpoint` section maps them."""
        return tensors

    def describe(self, config: Mapping[str, Any], tensors: Mapping[str, Weight]) -> Description:
        document = self.document
        try:
            values = read_settings(document, config)
            values |= self.configure(values, tensors)
        except (LookupError, TypeError, ValueError, ArithmeticError, AttributeError) as error:
            raise ModelError(
                f"The model's config.json is not a valid one for '{self.name}' "
                f"({type(error).__name__}: {error})"
            ) from error
        for key, allowed in document.get("requires", {}).items():
            if allowed and key in values and values[key] not in allowed:
                raise ModelError(
                    f"Unsupported model: config.json sets {key} to {values[key]!r}, and the family "
                    f"'{self.name}' implements only {', '.join(map(repr, allowed))}."
                )
        template = insert_parts(document["spec"], document.get("parts", {}))
        spec = parse(self.spec_type, fill(template, values))
        tensors = self.prepare(values, dict(tensors))
        weights = map_weights(tensors, fill(document["checkpoint"], values))
        return Description(spec, weights, _token_ids(fill(document.get("tokens", {}), values)))


def _token_ids(tokens: Mapping[str, Any]) -> dict[str, int]:
    """Of several ids, the first."""
    found = {kind: ids[0] for kind in tokens if (ids := as_list(tokens[kind]))}
    for kind, token_id in found.items():
        if type(token_id) not in (int, type(None)):
            raise ModelError(f"The model's config.json has {token_id!r} for the {kind} token's id")
    return {kind: token_id for kind, token_id in found.items() if token_id is not None}


def load_family(path: str | os.PathLike[str]) -> YamlFamily:
    """The family of a YAML file, as an instance of the class that its `class` key names."""
    name = read_document(Path(path).resolve()).get("class")
    family: YamlFamily = (pkgutil.resolve_name(name) if name else YamlFamily)(path)
    return family
