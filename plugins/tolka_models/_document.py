"""A family's YAML file: inheritance, and references to the configuration."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

import tolka_specs
from tolka.errors import ModelError

_MAX_REPEAT = 4096


def read_document(path: Path, heirs: tuple[Path, ...] = ()) -> Mapping[str, Any]:
    """`extends: name` starts from a file beside this one, or from a built-in one."""
    try:
        document = yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    except (OSError, yaml.YAMLError) as error:
        raise ModelError(f"Unable to read the family file '{path}': {error}") from None
    if not isinstance(document, dict) or path in heirs:
        raise ModelError(f"The family file '{path}' must be a mapping that does not extend itself")
    if not (parent := document.pop("extends", None)):
        return document
    beside = path.with_name(f"{parent}.yaml")
    inherited = beside if beside != path and beside.exists() else tolka_specs.FOLDER / beside.name
    return _merge(read_document(inherited, (*heirs, path)), document)


def _merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        both_mappings = all(isinstance(v, dict) and "then" not in v for v in (value, base.get(key)))
        merged[key] = _merge(base[key], value) if both_mappings else value
    return merged


def read_settings(document: Mapping[str, Any], config: Mapping[str, Any]) -> dict[str, Any]:
    """A configuration under the document's own names, with its defaults filled in."""
    if section := document.get("section"):
        config = {**config, **(config.get(section) or {})}
    settings = dict(config)
    for name, keys in document.get("spellings", {}).items():
        found = [value for key in as_list(keys) for value in _look_up(config, key)]
        settings.pop(name, None)
        if found:
            settings[name] = next((value for value in found if value is not None), None)
    defaults = document.get("defaults", {})
    for name, default in defaults.items():
        if type(default) is bool and settings.get(name) not in (True, False, None):
            raise ValueError(f"{name} must be true or false, not {settings[name]!r}")
    return {**defaults, **settings}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _look_up(config: Any, key: str) -> list[Any]:
    """The value at a dotted key, if there is one."""
    for step in key.split("."):
        if not isinstance(config, Mapping) or step not in config:
            return []
        config = config[step]
    return [config]


def insert_parts(template: Any, parts: Mapping[str, Any]) -> Any:
    if isinstance(template, list):
        return [insert_parts(item, parts) for item in template]
    if isinstance(template, dict):
        return {key: insert_parts(item, parts) for key, item in template.items()}
    if isinstance(template, str) and template.startswith("$") and template[1:] in parts:
        others = {name: part for name, part in parts.items() if name != template[1:]}
        return insert_parts(parts[template[1:]], others)
    return template


def checked_count(count: object, name: str) -> int:
    if type(count) is not int or not 0 <= count <= _MAX_REPEAT:
        raise ModelError(f"The model's config.json has {count!r} for {name}")
    return count


def fill(template: Any, values: Mapping[str, Any], index: int | None = None) -> Any:
    """Replace each `$name`. A mapping with `repeat: n` becomes a list, where `$name[i]` varies.

    A mapping with `when`, `then` and perhaps `else` becomes one of its branches.
    """
    if isinstance(template, list):
        return [fill(item, values, index) for item in template]
    if isinstance(template, dict):
        if "then" in template:
            branch = "then" if fill(template["when"], values, index) else "else"
            return fill(template.get(branch), values, index)
        if "repeat" not in template:
            return {key: fill(item, values, index) for key, item in template.items()}
        count = checked_count(fill(template["repeat"], values), str(template["repeat"])[1:])
        body = {key: item for key, item in template.items() if key != "repeat"}
        return [fill(body, values, i) for i in range(count)]
    if isinstance(template, str) and template.startswith("$"):
        name = template[1:].removesuffix("[i]")
        try:
            return values[name][index] if template.endswith("[i]") else values[name]
        except (LookupError, TypeError):
            raise ModelError(f"The model's config.json lacks a valid '{name}'") from None
    return template
