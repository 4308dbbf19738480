"""The `.pt` files that OpenNMT-py and Fairseq both write, told apart by their content."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from tolka.files import ModelFiles
from tolka_converters.frameworks import torch_archive
from tolka_converters.frameworks.finding import candidates, only
from tolka_converters.frameworks.inert_pickle import fields


def holds_any(files: ModelFiles, *keys: str) -> bool:
    """Whether there is a checkpoint with one of these entries."""
    names = _checkpoints(files)
    return bool(names) and not _content(files, names[0]).keys().isdisjoint(keys)


def load_checkpoint(files: ModelFiles) -> tuple[str, dict[str, Any]]:
    """The file's name and content."""
    name = files.chosen or only(files, _checkpoints(files), "checkpoint")
    try:
        return name, _content(files, name)
    finally:
        _content.cache_clear()


@lru_cache(maxsize=1)
def _content(files: ModelFiles, name: str) -> dict[str, Any]:
    """Two readers ask what the file holds, and one of them then reads it."""
    return fields(torch_archive.load(files, name))


def _checkpoints(files: ModelFiles) -> list[str]:
    return candidates(files, "*.pt", "*.pth")
