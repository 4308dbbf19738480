"""A family's YAML file: inheritance, and references to the configuration."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import yaml

import tolka_specs
from tolka.errors import ModelError

_MAX_REPEAT = 4096


@cache
def read_document(path: Path) -> Mapping[str, Any]:
    """`extends: name` starts from a file beside this one, or from a built-in one."""
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    document: dict[str, Any] = yaml.load(path.read_bytes(), loader)
    if not (parent := document.pop("extends", None)):
        return document
    beside = path.with_name(f"{parent}.yaml")
    inherited = beside if beside != path and beside.exists() else tolka_specs.FOLDER / beside.name
    return _merge(read_document(inherited), document)


def _merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        both_mappings = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merge(base[key], value) if both_mappings else value
    return merged


def fill(template: Any, values: Mapping[str, Any], index: int | None = None) -> Any:
    """Replace each `$name`. A mapping with `repeat: n` becomes a list, where `$name[i]` varies."""
    if isinstance(template, list):
        return [fill(item, values, index) for item in template]
    if isinstance(template, dict):
        if "repeat" not in template:
            return {key: fill(item, values, index) for key, item in template.items()}
        count = fill(template["repeat"], values)
        if type(count) is not int or not 0 <= count <= _MAX_REPEAT:
            raise ModelError(f"The model's config.json has {count!r} for {template['repeat'][1:]}")
        body = {key: item for key, item in template.items() if key != "repeat"}
        return [fill(body, values, i) for i in range(count)]
    if isinstance(template, str) and template.startswith("$"):
        name = template[1:].removesuffix("[i]")
        try:
            return values[name][index] if template.endswith("[i]") else values[name]
        except (LookupError, TypeError):
            raise ModelError(f"The model's config.json lacks a valid '{name}'") from None
    return template
