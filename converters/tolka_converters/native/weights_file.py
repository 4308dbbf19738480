"""Weights of every encoding in one safetensors file, written and read in blocks."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, partial
from typing import Any, BinaryIO

import numpy as np
import xxhash
from numpy.typing import NDArray

from tolka.files import ModelFiles
from tolka.weights import INT4_GROUP, ROTATION_BLOCK, Block, Encoding, Weight
from tolka_converters.checksum import Check, Checksum
from tolka_converters.native.layout import WEIGHTS_FILE
from tolka_converters.raw import RawTensor
from tolka_converters.safetensors_file import SafetensorsFile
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
        self._checksums: dict[str, str] = {}
        self._hash = xxhash.xxh3_64()
        # Enough for three tensors, their checksums and a note for each weight.
        room = 160 + sum(8 * len(json.dumps(name)) + 400 for name in weights)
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
        facts = {"ties": self._ties, "rotated_from": self._rotated_from, "xxh3": self._checksums}
        notes = {key: json.dumps(value) for key, value in facts.items()}
        header = json.dumps({"__metadata__": notes, **self._entries}, separators=(",", ":"))
        room = self._start - 8
        assert len(header) <= room
        self._file.seek(0)
        self._file.write(room.to_bytes(8, "little") + header.encode().ljust(room))

    def _write(self, array: NDArray[Any]) -> None:
        data = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data
        self._file.write(data)
        self._hash.update(data)

    def _enter(self, name: str, dtype: str, shape: tuple[int, ...], start: int) -> None:
        place = [start - self._start, self._file.tell() - self._start]
        self._entries[name] = {"dtype": dtype, "shape": shape, "data_offsets": place}
        self._checksums[name] = self._hash.hexdigest()
        self._hash.reset()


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


def _xxh3(chunks: Iterable[bytes]) -> str:
    state = xxhash.xxh3_64()
    for chunk in chunks:
        state.update(chunk)
    return state.hexdigest()


def _checked_tensors(
    files: ModelFiles, file: SafetensorsFile, check_files: Callable[[bool], None]
) -> dict[str, Weight]:
    """Nothing is checked until it is read, so a load from the packed-weight cache stays cheap."""
    if "xxh3" not in file.metadata:
        whole = cache(partial(check_files, True))
        return {name: file.tensor(name, whole) for name in file.entries}
    expected = json.loads(file.metadata["xxh3"])
    checks: dict[str, Check] = {
        name: Checksum(files, WEIGHTS_FILE, entry.place, _xxh3, expected[name])
        for name, entry in file.entries.items()
    }
    # A load from the cache may still read a few small tensors, but not the largest.
    largest = max(checks, key=lambda name: len(file.entries[name].place))
    own = checks[largest]

    @cache
    def with_other_files() -> None:
        own()
        check_files(False)

    checks[largest] = with_other_files
    return {name: file.tensor(name, check) for name, check in checks.items()}


def read_weights(files: ModelFiles, check_files: Callable[[bool], None]) -> dict[str, Weight]:
    """`check_files` checks the folder's files, and is told whether to include this one."""
    file = SafetensorsFile(files, WEIGHTS_FILE)
    try:
        tensors, notes = _checked_tensors(files, file, check_files), file.metadata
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
