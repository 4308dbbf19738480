"""Read a family's YAML file, with all that it extends."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tolka_specs
from tolka.errors import ModelError
from tolka.memo import remembered

_KEY_TYPES = {
    **dict.fromkeys(["extends", "class", "section"], str),
    **dict.fromkeys(["spellings", "defaults", "requires", "parts"], dict),
    **dict.fromkeys(["spec", "tokens", "checkpoint"], dict),
}


def read_document(path: Path, heirs: tuple[Path, ...] = ()) -> Mapping[str, Any]:
    """`extends: name` starts from a file beside this one, or from a built-in one."""
    try:
        text = path.read_bytes()
        document = remembered(lambda: _parse(text), facts=text, code=[__file__])
        if path in heirs:
            raise ValueError("it extends itself")
    except (OSError, ValueError) as error:
        raise ModelError(f"Unable to read the family file '{path}': {error}") from None
    if not (parent := document.pop("extends", None)):
        return document
    beside = path.with_name(f"{Path(parent).name}.yaml")
    inherited = beside if beside != path and beside.exists() else tolka_specs.FOLDER / beside.name
    return _merge(read_document(inherited, (*heirs, path)), document)


def _parse(text: bytes) -> dict[str, Any]:
    from tolka.bounded_yaml import parse_yaml

    document = parse_yaml(text)
    if not isinstance(document, dict):
        raise ValueError("it must be a mapping")
    # A misspelt `requires` would otherwise let through the very settings that it is there to stop.
    for key, value in document.items():
        if key not in _KEY_TYPES:
            raise ValueError(f"its key '{key}' is none of {', '.join(_KEY_TYPES)}")
        if not isinstance(value, _KEY_TYPES[key]):
            raise ValueError(f"'{key}' must be a {'name' if _KEY_TYPES[key] is str else 'mapping'}")
    return document


def _merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        both_mappings = all(isinstance(v, dict) and "then" not in v for v in (value, base.get(key)))
        merged[key] = _merge(base[key], value) if both_mappings else value
    return merged
