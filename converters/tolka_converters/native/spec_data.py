"""A `ModelSpec` as plain data, without its defaults and with equal layers written once."""

from __future__ import annotations

import dataclasses
import enum
import functools
import types
import typing
from collections.abc import Mapping
from itertools import groupby
from typing import Any

import numpy as np

from tolka.checkpoint import Family
from tolka.spec import ModelSpec, parse

_field_types = functools.cache(typing.get_type_hints)


def to_data(spec: ModelSpec) -> dict[str, Any]:
    data: dict[str, Any] = _plain(spec, type(spec))
    for part in filter(_has_layers, data.values()):
        runs = [(layer, len(list(run))) for layer, run in groupby(part["layers"])]
        part["layers"] = [layer if n == 1 else {"repeat": n, **layer} for layer, n in runs]
    return data


def from_data(data: Mapping[str, Any], family: Family, most_layers: int) -> ModelSpec:
    expanded = {
        key: {**part, "layers": _repeated(part["layers"], most_layers)}
        if _has_layers(part)
        else part
        for key, part in data.items()
    }
    return parse(getattr(family, "spec_type", ModelSpec), expanded)


def _has_layers(part: object) -> bool:
    return isinstance(part, dict) and isinstance(part.get("layers"), list)


def _repeated(runs: list[dict[str, Any]], most: int) -> list[dict[str, Any]]:
    layers: list[dict[str, Any]] = []
    for run in runs:
        count = run.get("repeat", 1)
        if type(count) is not int or not 0 < count <= most - len(layers):
            raise ValueError(f"there are no weights for a layer that repeats {count!r} times")
        layers += [{key: value for key, value in run.items() if key != "repeat"}] * count
    return layers


def _plain(value: Any, expected: Any) -> Any:
    is_union = typing.get_origin(expected) in (types.UnionType, typing.Union)
    options = [t for t in typing.get_args(expected) if t is not types.NoneType] if is_union else []
    if isinstance(value, tuple):
        item_type = typing.get_args(options[0] if options else expected)[0]
        return [_plain(item, item_type) for item in value]
    if isinstance(value, enum.Enum):
        return value.name.lower()
    if not dataclasses.is_dataclass(value):
        return value.item() if isinstance(value, np.generic) else value
    hints = _field_types(value.__class__)
    data = {
        field.name: _plain(getattr(value, field.name), hints[field.name])
        for field in dataclasses.fields(value)
        if getattr(value, field.name) != field.default
    }
    return {"type": type(value).__name__, **data} if len(options) > 1 else data
