"""The checksum of a tensor, which is checked when the tensor is first read."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable, Iterator

from tolka.files import ModelFiles

Check = Callable[[], None]
"""Raises if a tensor's bytes are not those that were saved."""
Digest = Callable[[Iterable[bytes]], object]

_CHUNK_BYTES = 256 << 10


def unchecked() -> None:
    """For the formats that have no checksums."""


def crc32(chunks: Iterable[bytes]) -> int:
    value = 0
    for chunk in chunks:
        value = zlib.crc32(chunk, value)
    return value


def chunks_of(files: ModelFiles, name: str, place: range) -> Iterator[bytes]:
    with files.open(name) as file:
        file.seek(place.start)
        for start in place[::_CHUNK_BYTES]:
            yield file.read(min(_CHUNK_BYTES, place.stop - start))


class Checksum:
    """A pass of its own, as a tensor may be read in parts. The system caches it for that read."""

    def __init__(
        self, files: ModelFiles, name: str, place: range, digest: Digest, expected: object
    ) -> None:
        self._files = files
        self._name = name
        self._place = place
        self._digest = digest
        self._expected = expected
        self._passed = False

    def __call__(self) -> None:
        if self._passed:
            return
        if self._digest(chunks_of(self._files, self._name, self._place)) != self._expected:
            problem = f"its bytes {self._place.start} to {self._place.stop} fail their checksum"
            raise self._files.damaged(self._name, problem)
        self._passed = True
