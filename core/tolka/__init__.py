"""Tolka: fast inference for Transformer models.

Names load on first use, so that `import tolka` costs next to nothing.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if TYPE_CHECKING:
    from tolka import converters as converters
    from tolka import models as models
    from tolka import specs as specs
    from tolka.plugin import register_family as register_family
    from tolka.text import load as load
    from tolka_ct2._public import *

_HOMES = {"load": "tolka.text", "register_family": "tolka.plugin"}


def __getattr__(name: str) -> Any:
    from importlib.util import find_spec

    if name == "__all__":
        return sorted([*_HOMES, *_provider().__all__])
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    if name.isidentifier() and not name.startswith("_"):
        if name.islower() and find_spec(f"tolka.{name}"):
            return importlib.import_module(f"tolka.{name}")
        if name in _provider().__all__:
            return globals().setdefault(name, getattr(_provider(), name))
    raise AttributeError(f"module 'tolka' has no attribute '{name}'")


def __dir__() -> list[str]:
    return [*__getattr__("__all__"), "converters", "models", "specs", "__version__"]


def _provider() -> Any:
    from tolka._forwarding import provider

    return provider(__name__)
