"""Fill the `$name` references of a family's file from a model's configuration."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

from tolka.errors import ModelError

_MAX_NODES = 100_000
_MAX_REPEAT = 4096
_TIES = "tie_word_embeddings"


def read_settings(document: Mapping[str, Any], config: Mapping[str, Any]) -> dict[str, Any]:
    """A configuration under the document's own names, with its defaults filled in."""
    defaults = document.get("defaults", {})
    if section := document.get("section"):
        # Transformers ties by the outer setting, and its earlier versions by the inner one.
        tied = {_TIES: True} if config.get(_TIES, defaults.get(_TIES)) is True else {}
        config = {**config, **(config.get(section) or {}), **tied}
    settings = dict(config)
    for name, keys in document.get("spellings", {}).items():
        found = [value for key in as_list(keys) for value in _look_up(config, key)]
        settings.pop(name, None)
        if found:
            settings[name] = next((value for value in found if value is not None), None)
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
    """Replace each `$name` that is one of `parts`. Inside a part, its own name is left."""
    nodes = itertools.count()

    def inserted(item: Any, inside: tuple[str, ...]) -> Any:
        if next(nodes) > _MAX_NODES:
            raise ModelError(f"The family file's parts expand to over {_MAX_NODES} values")
        if isinstance(item, list):
            return [inserted(child, inside) for child in item]
        if isinstance(item, dict):
            return {key: inserted(child, inside) for key, child in item.items()}
        name = item[1:] if isinstance(item, str) and item.startswith("$") else ""
        is_part = name in parts and name not in inside
        return inserted(parts[name], (*inside, name)) if is_part else item

    return inserted(template, ())


def checked_count(count: object, name: str, limit: int = _MAX_REPEAT) -> int:
    if type(count) is not int or not 0 <= count <= limit:
        raise ModelError(
            f"The model's config.json has {count!r} for {name}, not a count of at most {limit}"
        )
    return count


def fill(
    template: Any, values: Mapping[str, Any], index: int | None = None, room: int = _MAX_REPEAT
) -> Any:
    """Replace each `$name`. A mapping with `repeat: n` becomes a list, where `$name[i]` varies.

    A mapping with `when`, `then` and perhaps `else` becomes one of its branches. Repeats inside
    one another share the `room` for copies.
    """
    if isinstance(template, str) and template.startswith("$"):
        name = template[1:].removesuffix("[i]")
        try:
            return values[name][index] if template.endswith("[i]") else values[name]
        except (LookupError, TypeError):
            raise ModelError(f"The model's config.json lacks a valid '{name}'") from None
    if isinstance(template, list):
        return [fill(item, values, index, room) for item in template]
    if not isinstance(template, dict):
        return template
    if "then" in template:
        if template.keys() - {"then", "else"} != {"when"}:
            raise ModelError(f"A branch takes when, then and else, not {list(template)}")
        branch = "then" if fill(template["when"], values, index, room) else "else"
        return fill(template.get(branch), values, index, room)
    if "repeat" not in template:
        return {key: fill(item, values, index, room) for key, item in template.items()}
    name = str(template["repeat"]).removeprefix("$")
    count = checked_count(fill(template["repeat"], values, index, room), name, room)
    body = {key: item for key, item in template.items() if key != "repeat"}
    return [fill(body, values, i, room // count) for i in range(count)]
