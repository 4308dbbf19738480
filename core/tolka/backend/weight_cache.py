"""Packed weights on disk. A second load maps them, and processes share that memory.

An entry is a checksum, the length of a JSON index, the index, and the weights. It is only ever a
copy: one that is missing, damaged or unwritable costs time and nothing else.
"""

from __future__ import annotations

import json
import logging
import mmap
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xxhash

from tolka._environment import cache_bytes

__all__ = ["CacheEntry", "cache_folder", "clear", "entries"]

_log = logging.getLogger("tolka")
_SUFFIX, _PARTIAL_SUFFIX = ".packed", ".partial"
_CHECKSUM_BYTES, _LENGTH_BYTES, _ALIGNMENT = 16, 8, 64
_DEFAULT_LIMIT = 16 << 30
_SMALLEST_WORTH_KEEPING = 4 << 20
_ABANDONED_AFTER_SECONDS = 3600


@dataclass(frozen=True)
class CacheEntry:
    path: Path
    bytes: int
    last_used: float

    @property
    def description(self) -> str:
        try:
            with self.path.open("rb") as file:
                file.seek(_CHECKSUM_BYTES)
                length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
                return str(json.loads(file.read(min(length, 1 << 26)))["description"])
        except (OSError, ValueError, LookupError, TypeError):
            return "(damaged)"


def cache_folder() -> Path:
    if folder := os.environ.get("TOLKA_CACHE_DIR"):
        return Path(folder).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("tolka")


def _limit() -> int:
    return cache_bytes("TOLKA_WEIGHT_CACHE_MB", _DEFAULT_LIMIT)


def _files(suffix: str) -> Iterator[CacheEntry]:
    for path in cache_folder().glob(f"*{suffix}"):
        with suppress(OSError):  # Another process removed it.
            status = path.stat()
            yield CacheEntry(path, status.st_size, status.st_mtime)


def entries() -> list[CacheEntry]:
    """The most recently used first."""
    return sorted(_files(_SUFFIX), key=lambda entry: -entry.last_used)


def clear() -> None:
    """Models that are loaded keep working."""
    for entry in [*entries(), *_files(_PARTIAL_SUFFIX)]:
        entry.path.unlink(missing_ok=True)


def _path(key: str) -> Path:
    return cache_folder() / (xxhash.xxh3_128_hexdigest(os.fsencode(key)) + _SUFFIX)


def _padding(size: int) -> bytes:
    return bytes(-size % _ALIGNMENT)


def fetch(key: str) -> list[tuple[Any, memoryview]] | None:
    """What `keep` was given under this key, with the memory mapped."""
    if not _limit():
        return None
    path = _path(key)
    try:
        with path.open("rb") as file:
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except (OSError, ValueError):
        return None
    with suppress(OSError, AttributeError):
        mapping.madvise(mmap.MADV_HUGEPAGE)
    content = memoryview(mapping)
    if content[:_CHECKSUM_BYTES] != xxhash.xxh3_128_digest(content[_CHECKSUM_BYTES:]):
        _log.warning("Packing the weights again: their cached copy %s is damaged", path)
        return None
    with suppress(OSError):
        path.touch()
    start = _CHECKSUM_BYTES + _LENGTH_BYTES
    end = start + int.from_bytes(content[_CHECKSUM_BYTES:start], "little")
    found = []
    for layout, size in json.loads(bytes(content[start:end]))["weights"]:
        start = end + len(_padding(end))
        end = start + size
        found.append((layout, content[start:end]))
    return found


def keep(key: str, description: str, weights: Sequence[tuple[Any, memoryview]]) -> None:
    """Store each weight's layout, which is JSON, and its memory. Older entries make room."""
    total = sum(len(memory) for _, memory in weights)
    if not _SMALLEST_WORTH_KEEPING <= total <= _limit():
        return
    sizes = [(layout, len(memory)) for layout, memory in weights]
    index = json.dumps({"description": description, "weights": sizes}).encode()
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        _evict(_limit() - total)
        header = len(index).to_bytes(_LENGTH_BYTES, "little") + index
        _write(_path(key), header, [memory for _, memory in weights])
    except OSError as error:
        _log.info("The packed weights were not cached in %s: %s", cache_folder(), error)


def _evict(room: int) -> None:
    for entry in _files(_PARTIAL_SUFFIX):
        if time.time() - entry.last_used > _ABANDONED_AFTER_SECONDS:
            entry.path.unlink(missing_ok=True)
    for entry in entries():
        room -= entry.bytes
        if room < 0:
            entry.path.unlink(missing_ok=True)


def _write(path: Path, header: bytes, parts: Sequence[memoryview]) -> None:
    descriptor, partial = tempfile.mkstemp(_PARTIAL_SUFFIX, dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            checksum = xxhash.xxh3_128(header)
            file.write(bytes(_CHECKSUM_BYTES) + header)
            for part in parts:
                for piece in (_padding(file.tell()), part):
                    checksum.update(piece)
                    file.write(piece)
            file.seek(0)
            file.write(checksum.digest())
        os.replace(partial, path)
    finally:
        Path(partial).unlink(missing_ok=True)
