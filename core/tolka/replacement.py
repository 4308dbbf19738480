"""Write a file so that no failure harms the one that was there before."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

PARTIAL = ".partial"


def replaceable(path: Path) -> Path | None:
    """The regular file that `path` leads to, or will. None for a pipe or a device."""
    if path.exists() and not path.is_file():
        return None
    # /dev/stdout may lead to a file that the shell has opened, which must not be swapped.
    if path.absolute().parts[1] in ("dev", "proc") and path.is_symlink():
        return None
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(f"Cannot write '{path}': it is read-only")
    return path.resolve()


@contextmanager
def replacing(target: Path, *, is_cache: bool = False) -> Iterator[BinaryIO]:
    """A file that takes the name `target` only when the block ends well.

    A cache's file is for this user alone, and has a checksum in place of a wait for the disk.
    """
    temporary = target.with_name(f".{target.name[:40]}.{os.urandom(8).hex()}{PARTIAL}")
    if is_cache:
        target.parent.mkdir(parents=True, exist_ok=True)
    file = create(temporary, target, 0o600 if is_cache else 0o666)
    try:
        yield file
        publish(file, temporary, target, waits=not is_cache)
    finally:
        with suppress(OSError):  # The disk that stopped the block may still be full.
            file.close()
        temporary.unlink(missing_ok=True)


def create(temporary: Path, target: Path, mode: int = 0o666) -> BinaryIO:
    """A new file that is as private as the one that it will replace."""
    try:
        file = open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode))  # noqa: SIM115
    except OSError as error:
        raise OSError(f"Cannot write '{target}': {error.strerror}") from None
    with suppress(OSError):  # There is no such file yet, or its file system has no modes.
        temporary.chmod(stat.S_IMODE(target.stat().st_mode))
    return file


def publish(file: BinaryIO, temporary: Path, target: Path, *, waits: bool = True) -> None:
    if waits:
        file.flush()
        os.fsync(file.fileno())
    file.close()
    temporary.replace(target)
