"""The files of `torch.save`, as a zip archive or in the older form, read without torch."""

from __future__ import annotations

import io
import math
import os
import struct
import zipfile
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np

from tolka.errors import ModelError
from tolka.files import ModelFiles
from tolka.weights import Block, Computed, Encoding, Weight
from tolka_converters.checksum import Check, Checksum, crc32, unchecked
from tolka_converters.frameworks import inert_pickle
from tolka_converters.stored import StoredWeight

__all__ = ["load", "state_tensors"]

_OLD_MAGIC = 0x1950A86A20F9469CFC6C
_NO_CRC = 0
"""What torch writes when it is told to compute no checksums."""
_MAX_RANK = 32
_MAX_REPEATED_VALUES = 1 << 20
_MAX_PICKLE_BYTES = 256 << 20
_ENCODINGS: dict[str, Encoding] = {"Float": "float32", "Half": "float16", "BFloat16": "bfloat16"}
_ITEM_BYTES = {"Float": 4, "Half": 2, "BFloat16": 2, "Double": 8, "Long": 8, "Int": 4, "Short": 2}


class _Storage(NamedTuple):
    key: str
    kind: str
    start: int
    """In items. Old files have views of storages."""


class _Archive:
    def __init__(self, files: ModelFiles, name: str) -> None:
        self.files = files
        self.name = name
        self.places: dict[str, range] = {}
        """The bytes of each storage."""
        self.kinds: dict[str, str] = {}
        self.checks: dict[str, Check] = {}
        self.tensors: dict[tuple[Any, ...], _Tensor] = {}

    def unpickle(self, file: IO[bytes]) -> Any:
        known = {f"torch._utils._rebuild_tensor{end}": self._tensor for end in ("", "_v2")}
        return inert_pickle.load(
            file, {**known, "torch._utils._rebuild_parameter": _first}, self._storage
        )

    def _storage(self, reference: Any) -> _Storage | None:
        if reference[0] != "storage":
            return None
        _, kind, key, _, _, *view = reference
        start = view[0][1] if view and view[0] else 0
        if type(key) is not str or type(start) is not int:
            raise ValueError("a storage has no name or place")
        self.kinds[key] = kind.name.removesuffix("Storage")
        return _Storage(key, self.kinds[key], start)

    def _tensor(self, storage: _Storage, start: int, shape: Any, steps: Any, *_: Any) -> _Tensor:
        if not len(shape) == len(steps) <= _MAX_RANK or not all(
            type(n) is int and 0 <= n < 2**63 for n in (storage.start, start, *shape, *steps)
        ):
            raise ValueError("a tensor has a size that is not a count")
        # One object for each stretch of data keeps tied weights tied.
        key = (storage.key, storage.kind, storage.start + start, tuple(shape), tuple(steps))
        return self.tensors.setdefault(key, _Tensor(self, *key))


def _first(value: Any, *_: Any) -> Any:
    return value


class _Tensor(Weight):
    def __init__(
        self,
        archive: _Archive,
        key: str,
        kind: str,
        start: int,
        shape: tuple[int, ...],
        steps: tuple[int, ...],
    ) -> None:
        super().__init__("", shape, _ENCODINGS.get(kind, "float32"))
        self._archive, self._key, self._kind = archive, key, kind
        self._start, self._steps = start, steps
        self._item_bytes = _ITEM_BYTES.get(kind, 1)
        reach = sum((size - 1) * step for size, step in zip(shape, steps, strict=True))
        self._span = reach + 1 if math.prod(shape) else 0
        if file := archive.files.fingerprint(archive.name):
            self.fingerprint = f"{kind} {shape} by {steps} from {start} of {key!r} in {file}"

    def fits(self) -> bool:
        place = self._archive.places.get(self._key, range(0))
        # A mask may repeat its values, but sizes taken from such a shape must stay harmless.
        is_real = math.prod(self.shape) <= max(self._span, _MAX_REPEATED_VALUES)
        return is_real and (self._start + self._span) * self._item_bytes <= len(place)

    def blocks(self) -> Iterator[Block]:
        return self._source().blocks()

    def rows(self, start: int, stop: int) -> Weight:
        return self._source().rows(start, stop)

    def _source(self) -> Weight:
        archive, shape = self._archive, self.shape
        if self._kind not in _ENCODINGS:
            raise ModelError(
                f"The weight '{self.name}' has the type {self._kind}. "
                "Save the model as float32, float16 or bfloat16."
            )
        if math.prod(shape) > self._span:
            raise archive.files.damaged(archive.name, f"{self} has more values than it stores")
        offset = archive.places[self._key].start + self._start * self._item_bytes
        check = archive.checks.get(self._key, unchecked)
        place = (self.encoding, archive.files, archive.name, offset, check)
        steps = enumerate(self._steps)
        if all(shape[axis] == 1 or step == math.prod(shape[axis + 1 :]) for axis, step in steps):
            return StoredWeight(self.name, shape, *place)
        flat = StoredWeight(self.name, [self._span], *place)
        strides = [4 * step for step in self._steps]
        return Computed(
            self.name,
            shape,
            lambda: np.lib.stride_tricks.as_strided(flat.array(), shape, strides),
            self.encoding,
        )


def load(files: ModelFiles, name: str) -> Any:
    """What was saved, with `Weight`s for its tensors and `Record`s for its other objects."""
    archive = _Archive(files, name)
    with files.open(name) as file:
        zipped = file.read(4) == b"PK\x03\x04"
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
        try:
            content = (_read_zip if zipped else _read_old)(archive, file)
        except Exception as error:  # A damaged pickle can raise nearly anything.
            raise files.damaged(name, f"it is not a whole PyTorch checkpoint ({error})") from None
    whole = all(place.stop <= size for place in archive.places.values())
    if not whole or not all(tensor.fits() for tensor in archive.tensors.values()):
        raise files.damaged(name, "it ends inside a tensor, or a tensor's shape is wrong")
    return content


def state_tensors(state: Any, prefix: str = "") -> dict[str, Weight]:
    """The tensors of a state dictionary that `load` gave, which take their names from it."""
    entries = inert_pickle.fields(state).items()
    found = {f"{prefix}{key}": value for key, value in entries if isinstance(value, Weight)}
    for name, tensor in found.items():
        tensor.name = tensor.name or name
    return found


def _read_zip(archive: _Archive, file: IO[bytes]) -> Any:
    with zipfile.ZipFile(file) as zipped:
        members = {member.filename.partition("/")[2]: member for member in zipped.infolist()}
    if "constants.pkl" in members:
        raise ValueError("it is a TorchScript program")
    if any(member.compress_type != zipfile.ZIP_STORED for member in members.values()):
        raise ValueError("it was compressed after it was saved")

    def place_of(member: zipfile.ZipInfo) -> range:
        # The data follows a local header, which ends with the lengths of two more fields.
        file.seek(member.header_offset + 26)
        start = member.header_offset + 30 + sum(struct.unpack("<2H", file.read(4)))
        return range(start, start + member.file_size)

    def content(name: str) -> bytes:
        place = place_of(members[name])
        file.seek(place.start)
        data = file.read(min(len(place), _MAX_PICKLE_BYTES))
        if members[name].CRC not in (_NO_CRC, crc32([data])):
            raise ValueError(f"{name} fails its checksum")
        return data

    if "byteorder" in members and content("byteorder") != b"little":
        raise ValueError("it was saved on a big-endian machine")
    for name, member in members.items():
        if (key := name.removeprefix("data/")) != name:
            place = archive.places[key] = place_of(member)
            if member.CRC != _NO_CRC:
                archive.checks[key] = Checksum(
                    archive.files, archive.name, place, crc32, member.CRC
                )
    return archive.unpickle(io.BytesIO(content("data.pkl")))


def _read_old(archive: _Archive, file: IO[bytes]) -> Any:
    if file.read(1) != b"\x80" or file.seek(0) or archive.unpickle(file) != _OLD_MAGIC:
        raise ValueError("it does not start like one")
    _version, system, content, keys = (archive.unpickle(file) for _ in range(4))
    if not system["little_endian"]:
        raise ValueError("it was saved on a big-endian machine")
    for key in keys:
        if type(key) is not str:
            raise ValueError("a storage has no name")
        (count,) = struct.unpack("<Q", file.read(8))
        start = file.tell()
        stop = file.seek(start + count * _ITEM_BYTES.get(archive.kinds[key], 1))
        archive.places[key] = range(start, stop)
    return content
