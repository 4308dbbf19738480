"""The arrays of an `.npz` archive, which stay in it until they are used."""

from __future__ import annotations

import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tolka.files import ModelFiles
from tolka.weights import Computed, Weight

_MAX_COMPRESSION, _SPARE_BYTES = 20, 16 << 20
"""Trained weights shrink by much less, so an archive that expands further is no model."""


def holds(files: ModelFiles, name: str, key: str) -> bool:
    with _archive(files, name) as archive:
        return f"{key}.npy" in archive.namelist()


def read_array(files: ModelFiles, name: str, key: str) -> NDArray[Any]:
    """Of an archive whose sizes `read_tensors` has checked."""
    with _archive(files, name) as archive, archive.open(f"{key}.npy") as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        # The checksum is compared at the member's end.
        if member.read(1):
            raise ValueError(f"'{key}' is longer than its shape")
        return array


def read_tensors(files: ModelFiles, name: str, *, skip: str) -> dict[str, Weight]:
    """All arrays but `skip`, which must be of floats."""
    tensors: dict[str, Weight] = {}
    room, file = _MAX_COMPRESSION * files.size(name) + _SPARE_BYTES, files.fingerprint(name)
    with _archive(files, name) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > room:
            raise ValueError("it claims to expand far beyond its size")
        for entry in archive.infolist():
            key = entry.filename.removesuffix(".npy")
            with archive.open(entry) as member:
                np.lib.format.read_magic(member)
                shape, _, dtype = np.lib.format.read_array_header_1_0(member)
            if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize > entry.file_size:
                raise ValueError(f"it ends inside '{key}'")
            if key == skip:
                continue
            if dtype.kind != "f":
                raise ValueError(f"'{key}' has the type {dtype}, not floats")
            read = partial(read_array, files, name, key)
            tensors[key] = Computed(key, shape, read, "float16" if dtype == "f2" else "float32")
            tensors[key].fingerprint = file and f"{key!r} in {file}"
    return tensors


@contextmanager
def _archive(files: ModelFiles, name: str) -> Iterator[zipfile.ZipFile]:
    with files.open(name) as file:
        try:
            with zipfile.ZipFile(file) as archive:
                yield archive
        except MemoryError:
            raise
        except Exception as error:  # Each decompressor, and numpy's parser, has kinds of its own.
            raise files.damaged(name, f"it is not a whole .npz archive ({error})") from None
