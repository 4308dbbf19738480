"""Tolka: fast inference for Transformer models."""

from __future__ import annotations

import importlib
import os
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from tolka import converters as converters
    from tolka import models as models
    from tolka import specs as specs
    from tolka._api.alias import install_as_ctranslate2 as install_as_ctranslate2
    from tolka._api.encoder import Encoder as Encoder
    from tolka._api.functions import MpiInfo as MpiInfo
    from tolka._api.functions import contains_model as contains_model
    from tolka._api.functions import get_cuda_device_count as get_cuda_device_count
    from tolka._api.functions import get_mps_device_count as get_mps_device_count
    from tolka._api.functions import get_supported_compute_types as get_supported_compute_types
    from tolka._api.functions import set_random_seed as set_random_seed
    from tolka._api.generator import Generator as Generator
    from tolka._api.log import get_log_level as get_log_level
    from tolka._api.log import set_log_level as set_log_level
    from tolka._api.results import AsyncGenerationResult as AsyncGenerationResult
    from tolka._api.results import AsyncScoringResult as AsyncScoringResult
    from tolka._api.results import AsyncTranslationResult as AsyncTranslationResult
    from tolka._api.results import EncoderForwardOutput as EncoderForwardOutput
    from tolka._api.results import ExecutionStats as ExecutionStats
    from tolka._api.results import GenerationResult as GenerationResult
    from tolka._api.results import GenerationStepResult as GenerationStepResult
    from tolka._api.results import ScoringResult as ScoringResult
    from tolka._api.results import TranslationResult as TranslationResult
    from tolka._api.storage_view import DataType as DataType
    from tolka._api.storage_view import Device as Device
    from tolka._api.storage_view import StorageView as StorageView
    from tolka._api.translator import Translator as Translator
    from tolka.plugin import register_family as register_family
    from tolka.text import load as load

# Names load on first use, so that `import tolka` costs next to nothing.
_MODULES = {
    "_api.alias": ["install_as_ctranslate2"],
    "_api.encoder": ["Encoder"],
    "_api.functions": [
        "MpiInfo",
        "contains_model",
        "get_cuda_device_count",
        "get_mps_device_count",
        "get_supported_compute_types",
        "set_random_seed",
    ],
    "_api.generator": ["Generator"],
    "_api.log": ["get_log_level", "set_log_level"],
    "_api.results": [
        "AsyncGenerationResult",
        "AsyncScoringResult",
        "AsyncTranslationResult",
        "EncoderForwardOutput",
        "ExecutionStats",
        "GenerationResult",
        "GenerationStepResult",
        "ScoringResult",
        "TranslationResult",
    ],
    "_api.storage_view": ["DataType", "Device", "StorageView"],
    "_api.translator": ["Translator"],
    "plugin": ["register_family"],
    "text": ["load"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
_SUBMODULES = ("converters", "models", "specs")
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"tolka.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'tolka' has no attribute '{name}'")
    return getattr(importlib.import_module(f"tolka.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES, "__version__"]


if "CT2_VERBOSE" in os.environ:
    importlib.import_module("tolka._api.log").apply_environment()
