"""Weights of every encoding in one safetensors file, written and read in blocks."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from tolka.files import ModelFiles
from tolka.weights import INT4_GROUP, ROTATION_BLOCK, Block, Encoding, Weight
from tolka_converters.huggingface.tensors import read_header, read_safetensors
from tolka_converters.native.manifest import WEIGHTS_FILE
from tolka_converters.raw import RawTensor
from tolka_converters.stored import BLOCK_BYTES, StoredWeight

_INTEGER_ENCODINGS: dict[str, Encoding] = {"U8": "int4", "I8": "int8", "I16": "int16"}
_DTYPES = {"float32": "F32", "float16": "F16", "bfloat16": "BF16"} | {
    encoding: dtype for dtype, encoding in _INTEGER_ENCODINGS.items()
}


class WeightsWriter:
    """Takes weights in any order. The header is written last, into room left for it."""

    def __init__(self, file: BinaryIO, weights: Mapping[str, Weight]) -> None:
        self._file = file
        self._names: dict[Weight, str] = {}
        for name, weight in weights.items():
            self._names.setdefault(weight, name)
        self._ties = {n: self._names[w] for n, w in weights.items() if self._names[w] != n}
        self._rotated_from: dict[str, int] = {}
        self._entries: dict[str, Any] = {}
        # Enough for three tensors and a note in the metadata for each weight.
        room = 128 + sum(5 * len(json.dumps(name)) + 300 for name in weights)
        self._start = file.seek(room - room % 8)

    def pending(self) -> list[Weight]:
        return [weight for weight in self._names if not self.has(weight)]

    def has(self, weight: Weight) -> bool:
        return self._names[weight] in self._entries

    def add(self, weight: Weight, blocks: Iterable[Block]) -> None:
        name, start = self._names[weight], self._file.tell()
        scales, offsets = [], []
        for block in blocks:
            self._write(block.data)
            if block.scales is not None:
                scales.append(block.scales)
            if block.offsets is not None:
                offsets.append(block.offsets)
        shape = weight.shape and (weight.shape[0], *block.data.shape[1:])
        self._enter(name, _DTYPES[block.encoding], shape, start)
        if block.rotated_from:
            self._rotated_from[name] = block.rotated_from
        for suffix, parts in (("scales", scales), ("offsets", offsets)):
            if parts:
                values, start = _narrowest(np.concatenate(parts)), self._file.tell()
                self._write(values)
                self._enter(f"{name}:{suffix}", _DTYPES[values.dtype.name], values.shape, start)

    def finish(self) -> None:
        notes = {"ties": json.dumps(self._ties), "rotated_from": json.dumps(self._rotated_from)}
        header = json.dumps({"__metadata__": notes, **self._entries}, separators=(",", ":"))
        room = self._start - 8
        assert len(header) <= room
        self._file.seek(0)
        self._file.write(room.to_bytes(8, "little") + header.encode().ljust(room))

    def _write(self, array: NDArray[Any]) -> None:
        self._file.write(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)

    def _enter(self, name: str, dtype: str, shape: tuple[int, ...], start: int) -> None:
        place = [start - self._start, self._file.tell() - self._start]
        self._entries[name] = {"dtype": dtype, "shape": shape, "data_offsets": place}


def _narrowest(values: NDArray[np.float32]) -> NDArray[Any]:
    with np.errstate(over="ignore"):
        halves = values.astype(np.float16)
    return halves if np.array_equal(halves, values) else values.astype(np.float32)


class _Quantized(Weight):
    def __init__(
        self, data: RawTensor, scales: Weight | None, offsets: Weight | None, rotated_from: int
    ) -> None:
        encoding, stored = _INTEGER_ENCODINGS[data.dtype], data.shape
        if encoding == "int4":
            stored = (stored[0], 2 * stored[1])
            groups = (stored[0], stored[1] / INT4_GROUP)
            fits = len(data.shape) == 2 and _is_floats(scales, groups)
            fits = fits and _is_floats(offsets, groups)
        else:
            fits = _is_floats(scales, stored[:1]) and offsets is None
        if rotated_from:
            padded = rotated_from + -rotated_from % ROTATION_BLOCK
            fits = fits and type(rotated_from) is int and stored[1:] == (padded,)
        if not fits or not stored or 0 in stored:
            raise ValueError(f"the tensors of '{data.name}' do not fit one another")
        super().__init__(data.name, (stored[0], rotated_from) if rotated_from else stored, encoding)
        self.rotated_from = rotated_from
        self._data = data
        self._terms = [term for term in (scales, offsets) if term]
        if data.fingerprint:
            self.fingerprint = f"{self.shape} of {[t.fingerprint for t in (data, *self._terms)]}"

    def blocks(self) -> Iterator[Block]:
        step = max(1, BLOCK_BYTES // math.prod(self.shape[1:]))
        for start in range(0, self.shape[0], step):
            rows = start, min(start + step, self.shape[0])
            scales, *offsets = (term.rows(*rows).array() for term in self._terms)
            data = self._data.integers(*rows)
            yield Block(data, self.encoding, scales, next(iter(offsets), None), self.rotated_from)


def _is_floats(tensor: Weight | None, shape: tuple[float, ...]) -> bool:
    return isinstance(tensor, StoredWeight) and tensor.shape == shape


def read_weights(files: ModelFiles) -> dict[str, Weight]:
    tensors = read_safetensors(files, WEIGHTS_FILE)
    try:
        notes = json.loads(read_header(files, WEIGHTS_FILE)[0])["__metadata__"]
        rotated_from = json.loads(notes["rotated_from"])
        for name, data in list(tensors.items()):
            if isinstance(data, RawTensor):
                terms = tensors.pop(f"{name}:scales", None), tensors.pop(f"{name}:offsets", None)
                tensors[name] = _Quantized(data, *terms, rotated_from.pop(name, 0))
        if rotated_from:
            raise ValueError("only integers can be rotated")
        packed = [w for w in tensors.values() if isinstance(w, _Quantized) and w.encoding == "int4"]
        if len({bool(weight.rotated_from) for weight in packed}) > 1:
            raise ValueError("only some of its int4 weights are rotated")
        return tensors | {name: tensors[to] for name, to in json.loads(notes["ties"]).items()}
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise files.damaged(WEIGHTS_FILE, f"its header is not Tolka's ({error})") from None
