"""A TensorFlow checkpoint, read without TensorFlow.

Its `.index` file is a LevelDB table from each tensor's name to a protocol buffer, which places the
tensor in one of the `.data` files.
"""

from __future__ import annotations

import io
import math
import re
from collections.abc import Iterator
from typing import Any

from tolka.files import ModelFiles
from tolka.weights import Encoding, Weight
from tolka_converters.frameworks.finding import candidates, only
from tolka_converters.stored import StoredWeight

_MAGIC = bytes.fromhex("57fb808b247547db")
_FOOTER_BYTES = 48
_MAX_NAME_BYTES = 1024
_MAX_RANK = 32
_FLOATS: dict[int, tuple[Encoding, int]] = {
    1: ("float32", 4),
    14: ("bfloat16", 2),
    19: ("float16", 2),
}
# The numbers of the fields of a tensor's entry.
_TYPE, _SHAPE, _SHARD, _OFFSET, _SIZE, _SLICES = 1, 2, 3, 4, 5, 7


def index_file(files: ModelFiles) -> str:
    """The one that the user named, or else the latest."""
    if not files.chosen and files.has("checkpoint"):
        state = files.read("checkpoint").decode(errors="replace")
        latest = re.search(r'^model_checkpoint_path: "(?:.*[/\\])?(.+)"', state, re.MULTILINE)
        if latest and files.has(f"{latest[1]}.index"):
            return f"{latest[1]}.index"
    return only(files, candidates(files, "*.index"), "TensorFlow checkpoint")


def read_bundle(files: ModelFiles, index: str) -> dict[str, Weight]:
    """The float tensors. The others are counters and descriptions."""
    try:
        entries = {key.decode(): _message(value) for key, value in _table(files.read(index))}
        header = entries.pop("")
        if header.get(2, [0])[0]:
            raise ValueError("it was saved on a big-endian machine")
        return {
            name: _tensor(files, f"{index.removesuffix('.index')}.data", header[1][0], name, entry)
            for name, entry in entries.items()
            if entry[_TYPE][0] in _FLOATS
        }
    except (ValueError, LookupError, TypeError, OverflowError) as error:
        raise files.damaged(index, f"it is not a whole TensorFlow index ({error})") from None


def _tensor(
    files: ModelFiles, stem: str, shards: int, name: str, entry: dict[int, list[Any]]
) -> Weight:
    encoding, item_bytes = _FLOATS[entry[_TYPE][0]]
    shard, offset, size = (entry.get(field, [0])[0] for field in (_SHARD, _OFFSET, _SIZE))
    axes = _message(entry.get(_SHAPE, [b""])[0]).get(2, [])
    shape = [_message(axis).get(1, [0])[0] for axis in axes]
    if len(shape) > _MAX_RANK or not all(type(n) is int for n in (*shape, shard, offset)):
        raise ValueError(f"'{name}' has a size that is not a count")
    if _SLICES in entry or size != math.prod(shape) * item_bytes:
        raise ValueError(f"'{name}' is not stored in one piece of its shape")
    file_name = f"{stem}-{shard:05}-of-{shards:05}"
    if files.size(file_name) < offset + size:
        raise files.damaged(file_name, f"it ends inside '{name}'")
    short = name.removesuffix("/.ATTRIBUTES/VARIABLE_VALUE")
    return StoredWeight(short, shape, encoding, files, file_name, offset)


def _varint(stream: io.BytesIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        (byte,) = stream.read(1)
        value |= (byte & 127) << shift
        if byte < 128:
            return value
    raise ValueError("a number has no end")


def _message(data: bytes) -> dict[int, list[Any]]:
    """A protocol buffer's values by field: integers, or bytes for all other kinds."""
    stream = io.BytesIO(data)
    found: dict[int, list[Any]] = {}
    while stream.tell() < len(data):
        field, kind = divmod(_varint(stream), 8)
        if kind == 0:
            found.setdefault(field, []).append(_varint(stream))
        else:
            size = _varint(stream) if kind == 2 else {1: 8, 5: 4}[kind]
            found.setdefault(field, []).append(stream.read(size))
    return found


def _table(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    if not data.endswith(_MAGIC):
        raise ValueError("it does not end like one")
    footer = io.BytesIO(data[-_FOOTER_BYTES:])
    _handle(footer)
    end = 0
    for _, handle in _block(data, *_handle(footer)):
        start, stop = _handle(io.BytesIO(handle))
        if start < end:
            raise ValueError("its blocks overlap")
        yield from _block(data, start, end := stop)


def _handle(stream: io.BytesIO) -> tuple[int, int]:
    start = _varint(stream)
    return start, start + _varint(stream)


def _block(data: bytes, start: int, stop: int) -> Iterator[tuple[bytes, bytes]]:
    if data[stop]:
        raise ValueError("it is compressed")
    end = stop - 4 * (1 + int.from_bytes(data[stop - 4 : stop], "little"))
    stream, key = io.BytesIO(data[start:end]), b""
    while stream.tell() < end - start:
        shared, fresh, size = _varint(stream), _varint(stream), _varint(stream)
        key = key[:shared] + stream.read(fresh)
        if len(key) > _MAX_NAME_BYTES:
            raise ValueError("a name has no end")
        yield key, stream.read(size)
