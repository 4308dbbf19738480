"""Write `model.bin`, or read its index: each variable's name, type, shape and place."""

from __future__ import annotations

import math
import os
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from tolka.errors import ModelError
from tolka.files import ModelFiles
from tolka_converters.ctranslate2.layout import MODEL_FILE

NEWEST_VERSION = 6

_TYPES = ("float32", "int8", "int16", "int32", "float16", "bfloat16")
_TYPES_BY_ID = dict(enumerate(_TYPES))
_TYPES_BY_SIZE = {4: "float32", 2: "int16", 1: "int8"}
_PYTORCH_STARTS = (b"PK\x03\x04", b"\x80\x02\x8a\x0a")


@dataclass(frozen=True)
class Variable:
    name: str
    dtype: str
    shape: tuple[int, ...]
    offset: int

    @property
    def byte_count(self) -> int:
        return math.prod(self.shape) * _item_bytes(self.dtype)


@dataclass(frozen=True)
class Index:
    version: int
    spec_name: str
    revision: int
    variables: dict[str, Variable]
    """An alias has the same `Variable` as its target."""


def read_index(files: ModelFiles) -> Index:
    with files.open(MODEL_FILE) as file:
        if file.read(4) in _PYTORCH_STARTS:
            raise ModelError(
                f"Unsupported model: '{MODEL_FILE}' in '{files.label}' is a PyTorch archive, not a "
                "CTranslate2 model. Load it with Transformers and save it with save_pretrained."
            )
        return _Parser(files, file).index()


def write_variables(
    file: BinaryIO,
    spec_name: str,
    revision: int,
    tensors: Mapping[str, tuple[str, NDArray[Any]]],
    aliases: Mapping[str, str],
) -> None:
    """`tensors` has each variable's type and data. bfloat16 comes as uint16."""
    file.write(struct.pack("<I", NEWEST_VERSION) + _encoded(spec_name))
    file.write(struct.pack("<II", revision, len(tensors)))
    for name, (dtype, data) in tensors.items():
        if dtype not in _TYPES:
            raise ValueError(f"'{name}' is {dtype}. Give it one of {', '.join(_TYPES)}.")
        if data.nbytes >= 2**32:
            raise ValueError(f"'{name}' has 4 GiB or more, which the format cannot hold. Quantize.")
        header = data.ndim, *data.shape, _TYPES.index(dtype), data.nbytes
        file.write(_encoded(name) + struct.pack(f"<B{data.ndim}IBI", *header))
        file.write(np.ascontiguousarray(data, data.dtype.newbyteorder("<")).data)
    file.write(struct.pack("<I", len(aliases)))
    file.writelines(_encoded(alias) + _encoded(target) for alias, target in aliases.items())


def _encoded(text: str) -> bytes:
    data = text.encode() + b"\0"
    return struct.pack("<H", len(data)) + data


def _item_bytes(dtype: str) -> int:
    return 2 if dtype == "bfloat16" else np.dtype(dtype).itemsize


class _Parser:
    """No size in the file is trusted: each is checked against the bytes that are left."""

    def __init__(self, files: ModelFiles, file: BinaryIO) -> None:
        self._files = files
        self._file = file
        self._size = file.seek(0, os.SEEK_END)
        file.seek(0)

    def index(self) -> Index:
        version = self._version()
        spec_name, revision = (self._text(), self._number(4)) if version >= 2 else ("", 1)
        variables: dict[str, Variable] = {}
        for _ in range(self._number(4)):
            variable = self._variable(version)
            if variables.setdefault(variable.name, variable) is not variable:
                raise self._damaged(f"it holds {variable.name!r} twice")
        if version == 1 and not variables:  # Marian's own version is a 1 in eight bytes.
            raise ModelError(
                f"'{MODEL_FILE}' in '{self._files.label}' is not CTranslate2's. If it is a Marian "
                "model, name the file in place of its folder."
            )
        for _ in range(self._number(4) if version >= 3 else 0):
            alias, target = self._text(), self._text()
            for suffix in ("", "_scale", "_zero"):
                if target + suffix in variables:
                    variables.setdefault(alias + suffix, variables[target + suffix])
        return Index(version, spec_name, revision, variables)

    def _version(self) -> int:
        version = self._number(4)
        if not 1 <= version <= 255:
            raise self._damaged("it is not a CTranslate2 model")
        if version > NEWEST_VERSION:
            raise ModelError(
                f"Unsupported model binary version: '{self._files.label}' has version {version}, "
                f"and Tolka reads up to {NEWEST_VERSION}. Upgrade Tolka, or use the checkpoint "
                "that the model was converted from."
            )
        return version

    def _variable(self, version: int) -> Variable:
        name = self._text()
        shape = tuple(self._number(4) for _ in range(self._number(1)))
        type_code, stated = self._number(1), self._number(4)
        dtype = (_TYPES_BY_ID if version >= 4 else _TYPES_BY_SIZE).get(type_code)
        if dtype is None:
            raise self._damaged(f"{name!r} has the unknown type {type_code}")
        variable = Variable(name, dtype, shape, self._file.tell())
        if stated != (variable.byte_count if version >= 4 else math.prod(shape)):
            raise self._damaged(f"the size of {name!r} does not fit its shape {list(shape)}")
        if self._file.seek(variable.byte_count, os.SEEK_CUR) > self._size:
            raise self._incomplete()
        return variable

    def _text(self) -> str:
        data = self._bytes(self._number(2))
        if not data.endswith(b"\0"):
            raise self._damaged("it is not a CTranslate2 model, or a name in it is broken")
        return data[:-1].decode(errors="replace")

    def _number(self, size: int) -> int:
        return int.from_bytes(self._bytes(size), "little")

    def _bytes(self, count: int) -> bytes:
        data = self._file.read(count)
        if len(data) < count:
            raise self._incomplete()
        return data

    def _incomplete(self) -> ModelError:
        return self._damaged(f"the file is incomplete, with only {self._size} bytes")

    def _damaged(self, problem: str) -> ModelError:
        return self._files.damaged(MODEL_FILE, problem)
