"""Tensors of integers that mean something only together with others."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tolka.errors import ModelError
from tolka.files import ModelFiles
from tolka.weights import Block, Weight
from tolka_converters.checksum import Check, unchecked

INTEGERS = {"U8": "u1", "I8": "i1", "I16": "<i2", "I32": "<i4"}


class RawTensor(Weight):
    """Checkpoints hold masks and counters too. They do no harm unless a family needs them."""

    def __init__(
        self,
        name: str,
        shape: Sequence[int],
        dtype: str,
        files: ModelFiles,
        file_name: str,
        place: range,
        check: Check = unchecked,
    ) -> None:
        """`dtype` is a safetensors name, and `place` the tensor's bytes in the file."""
        super().__init__(name, shape)
        self.dtype = dtype
        self._files = files
        self._file_name = file_name
        self._place = place
        self._check = check
        if file := files.fingerprint(file_name):
            self.fingerprint = f"{dtype} {self.shape} at {place} in {file}"

    def blocks(self) -> Iterator[Block]:
        raise ModelError(
            f"The weight '{self.name}' has the type {self.dtype}. "
            "Save the model as float32, float16 or bfloat16."
        )

    def integers(self, start: int, stop: int) -> NDArray[Any]:
        """These rows of a tensor whose type is one of `INTEGERS`."""
        self._check()
        dtype = np.dtype(INTEGERS[self.dtype])
        row_bytes = math.prod(self.shape[1:]) * dtype.itemsize
        if len(self._place) == self.shape[0] * row_bytes:
            with self._files.open(self._file_name) as file:
                file.seek(self._place.start + start * row_bytes)
                data = file.read((stop - start) * row_bytes)
            if len(data) == (stop - start) * row_bytes:
                return np.frombuffer(data, dtype).reshape(stop - start, *self.shape[1:])
        raise self._files.damaged(self._file_name, f"the data of '{self.name}' is incomplete")
