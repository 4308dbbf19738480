"""The module's functions."""

from __future__ import annotations

import os
from pathlib import Path

from tolka.decoding import checked, randomness
from tolka.engine.choice import check_device_index, choose_backend, survey_backends
from tolka.files import ModelFiles
from tolka_converters.ctranslate2.layout import MODEL_FILE
from tolka_converters.native.layout import is_native


def contains_model(path: str | os.PathLike[str]) -> bool:
    """Whether the folder holds a converted model, in CTranslate2's format or in Tolka's."""
    files = ModelFiles(os.fspath(path), Path(path))
    return files.has(MODEL_FILE) or is_native(files)


def clear_cpu_allocator_cache() -> None:
    """Does nothing: Tolka keeps no freed blocks. `unload_model` frees a model's own buffers."""


def get_cuda_device_count() -> int:
    """The CUDA devices that an installed backend can use."""
    return _device_count("cuda")


def get_mps_device_count() -> int:
    """The Metal devices that an installed backend can use."""
    return _device_count("mps")


def _device_count(device: str) -> int:
    found = (status.capabilities for status in survey_backends(device))
    return max((capabilities.device_count for capabilities in found if capabilities), default=0)


@checked
def get_supported_compute_types(device: str, device_index: int = 0) -> set[str]:
    choice = choose_backend(device.lower())
    check_device_index(choice, device_index)
    # Programs expect any model to load in each of these, and only a converted one loads in int4.
    types = set(choice.capabilities.compute_types) - {"int4"}
    return types | {"int8"} if "int8_float32" in types else types


@checked
def set_random_seed(seed: int) -> None:
    """Make the samples of later calls repeatable, given the same calls in the same order."""
    randomness.seed_unseeded_calls(seed)
