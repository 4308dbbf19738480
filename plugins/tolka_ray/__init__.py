"""Tolka on a Ray cluster. docs/ray.md is the guide."""

from __future__ import annotations

import importlib
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from tolka.plugin import Register, hookimpl

if TYPE_CHECKING:
    from tolka_ray._data import apply as apply
    from tolka_ray._serve import deployment as deployment

__all__ = ["apply", "deployment"]

_HOMES = {"apply": "_data", "deployment": "_serve"}


def _find(module: str, name: str) -> Any:
    if not find_spec("ray"):
        raise ImportError("Running on a cluster needs Ray: pip install 'tolka[ray]'")
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return _find(_HOMES[name], name)


@hookimpl
def tolka_exports(register: Register[Any]) -> None:
    register("clusters.ray", partial(_find, "_cluster", "map_on_cluster"))
