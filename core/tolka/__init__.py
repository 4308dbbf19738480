"""Tolka: fast inference for Transformer models."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from tolka._api.generator import Generator as Generator
    from tolka._api.results import GenerationResult as GenerationResult
    from tolka._api.results import ScoringResult as ScoringResult
    from tolka._api.results import TranslationResult as TranslationResult
    from tolka._api.storage_view import StorageView as StorageView
    from tolka._api.translator import Translator as Translator
    from tolka.plugin import register_family as register_family

# Names load on first use, so that `import tolka` costs next to nothing.
_MODULES = {
    "_api.generator": ["Generator"],
    "_api.results": ["GenerationResult", "ScoringResult", "TranslationResult"],
    "_api.storage_view": ["StorageView"],
    "_api.translator": ["Translator"],
    "plugin": ["register_family"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tolka' has no attribute '{name}'")
    return getattr(importlib.import_module(f"tolka.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
