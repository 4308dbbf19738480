"""Weights that lie in a file as plain rows."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from tolka.files import ModelFiles
from tolka.weights import Block, Encoding, Weight
from tolka_converters.checksum import Check, unchecked

BLOCK_BYTES = 4 << 20
_DTYPES = {"float32": "<f4", "float16": "<f2", "bfloat16": "<u2", "int16": "<i2", "int8": "i1"}


class StoredWeight(Weight):
    """Read with plain reads: a mapped file would count towards the process's memory."""

    def __init__(
        self,
        name: str,
        shape: Sequence[int],
        encoding: Encoding,
        files: ModelFiles,
        file_name: str,
        offset: int,
        check: Check = unchecked,
    ) -> None:
        super().__init__(name, shape, encoding)
        self._files = files
        self._file_name = file_name
        self._offset = offset
        self._check = check
        self._dtype = np.dtype(_DTYPES[encoding])
        if file := files.fingerprint(file_name):
            self.fingerprint = f"{encoding} {self.shape} at {offset} in {file}"
        self._row_bytes = math.prod(self.shape[1:]) * self._dtype.itemsize

    def blocks(self) -> Iterator[Block]:
        self._check()
        total = self.shape[0] if self.shape else 1
        step = max(1, BLOCK_BYTES // max(1, self._row_bytes))
        with self._files.open(self._file_name) as file:
            file.seek(self._offset)
            for start in range(0, max(1, total), step):
                count = min(step, total - start)
                data = file.read(count * self._row_bytes)
                if len(data) != count * self._row_bytes:
                    raise self._files.damaged(self._file_name, f"it ends inside '{self.name}'")
                rows = np.frombuffer(data, self._dtype).reshape(count, *self.shape[1:])
                yield Block(rows, self.encoding)

    def rows(self, start: int, stop: int) -> Weight:
        if not 0 <= start <= stop <= self.shape[0]:
            raise self._files.damaged(self._file_name, f"{self} has no rows {start} to {stop}")
        shape, offset = (stop - start, *self.shape[1:]), self._offset + start * self._row_bytes
        place = self._files, self._file_name, offset
        return StoredWeight(self.name, shape, self.encoding, *place, self._check)
