"""Packed weights on disk. A second load maps them, and processes share that memory.

An entry is a checksum, the length of a JSON index, the index, and the weights. It is only ever a
copy: one that is missing, damaged or unwritable costs time and nothing else.
"""

from __future__ import annotations

import json
import logging
import mmap
import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from tolka.cache_folder import MEMO, PACKED, cache_folder, listed, shrink, size_limit
from tolka.replacement import PARTIAL, replacing

_log = logging.getLogger("tolka")
_CHECKSUM_BYTES, _LENGTH_BYTES, _ALIGNMENT = 16, 8, 64
_CHECKSUM_CHUNK = 2 << 20
_LONGEST_INDEX = 64 << 20
_SMALLEST_WORTH_KEEPING = 4 << 20


class CacheEntry(NamedTuple):
    path: Path
    bytes: int
    last_used: float

    @property
    def description(self) -> str:
        try:
            with self.path.open("rb") as file:
                file.seek(_CHECKSUM_BYTES)
                length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
                return str(json.loads(file.read(min(length, _LONGEST_INDEX)))["description"])
        except (OSError, ValueError, LookupError, TypeError):
            return "(damaged)"


def entries() -> list[CacheEntry]:
    """The most recently used first."""
    return [CacheEntry(path, status.st_size, status.st_mtime) for path, status in listed(PACKED)]


def clear() -> None:
    """Models that are loaded keep working."""
    for suffix in (PACKED, MEMO, PARTIAL):
        shrink(suffix, 0)


def _path(key: str) -> Path:
    return cache_folder() / (xxhash.xxh3_128_hexdigest(os.fsencode(key)) + PACKED)


def _checksum(path: Path, parts: Sequence[bytes | memoryview], threads: int) -> bytes:
    """Of an entry's name and parts. Threads share the reading, and so map the pages too."""
    chunks = [
        part[start : start + _CHECKSUM_CHUNK]
        for part in parts
        for start in range(0, len(part), _CHECKSUM_CHUNK)
    ]
    digests, waiting = [b""] * len(chunks), list(enumerate(chunks))[::-1]

    def work() -> None:
        with suppress(IndexError):
            while True:
                index, chunk = waiting.pop()
                digests[index] = xxhash.xxh3_128_digest(chunk)

    helpers = []
    with suppress(RuntimeError):  # The system has no thread to spare.
        for _ in range(min(threads - 1, sum(map(len, parts)) // _CHECKSUM_CHUNK)):
            helper = threading.Thread(target=work, name="tolka-checksum", daemon=True)
            helper.start()
            helpers.append(helper)
    try:
        work()
    finally:
        waiting.clear()
        for helper in helpers:
            helper.join()
    return xxhash.xxh3_128_digest(b"".join([path.name.encode(), *digests]))


def _padding(size: int) -> bytes:
    return bytes(-size % _ALIGNMENT)


def fetch(key: str, threads: int) -> list[tuple[Any, memoryview]] | None:
    """What `keep` was given under this key, with the memory mapped."""
    if not size_limit():
        return None
    path = _path(key)
    try:
        with path.open("rb") as file:
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except (OSError, ValueError):
        return None
    with suppress(OSError, AttributeError):
        mapping.madvise(mmap.MADV_HUGEPAGE)
    found = _checked_weights(path, memoryview(mapping), threads)
    if found is None:
        _log.warning("Packing the weights again: their cached copy %s is damaged", path)
    with suppress(OSError):
        os.utime(path)
    return found


def _checked_weights(
    path: Path, content: memoryview, threads: int
) -> list[tuple[Any, memoryview]] | None:
    start = _CHECKSUM_BYTES + _LENGTH_BYTES
    end = start + int.from_bytes(content[_CHECKSUM_BYTES:start], "little")
    index, found = bytes(content[start : min(end, _LONGEST_INDEX)]), []
    try:
        for layout, size in json.loads(index)["weights"]:
            start = end + len(_padding(end))
            end = start + size
            found.append((layout, content[start:end]))
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
    checksum = _checksum(path, [index, *(memory for _, memory in found)], threads)
    return found if content[:_CHECKSUM_BYTES] == checksum else None


def keep(
    key: str, description: str, weights: Sequence[tuple[Any, memoryview]], threads: int
) -> None:
    """Store each weight's layout, which is JSON, and its memory. Older entries make room."""
    total = sum(len(memory) for _, memory in weights)
    if not _SMALLEST_WORTH_KEEPING <= total <= size_limit():
        return
    sizes = [(layout, len(memory)) for layout, memory in weights]
    index = json.dumps({"description": description, "weights": sizes}).encode()
    path = _path(key)
    try:
        shrink(PACKED, size_limit() - total)
        with replacing(path, is_cache=True) as file:
            file.write(_checksum(path, [index, *(memory for _, memory in weights)], threads))
            file.write(len(index).to_bytes(_LENGTH_BYTES, "little") + index)
            for _, memory in weights:
                file.write(_padding(file.tell()))
                file.write(memory)
    except OSError as error:
        _log.info("The packed weights were not cached in %s: %s", cache_folder(), error)
