"""Write UTF-8 output so that no failure harms a file that was there before."""

from __future__ import annotations

import os
import secrets
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from tolka.commands._input import LineReader

Write = Callable[[str], None]


@contextmanager
def open_output(path: Path | None, inputs: Iterable[Path | LineReader] = ()) -> Iterator[Write]:
    """A function that writes text at once, to standard output if `path` is None or `-`.

    A file takes its name only when the block ends well. It may not be one of `inputs`.
    """
    target = replaceable(path, inputs)
    if target:
        temporary = target.with_name(f".{target.name[:40]}.{secrets.token_hex(4)}")
        try:
            with create(temporary, target) as file:
                yield writer(file)
                publish(file, temporary, target)
        finally:
            temporary.unlink(missing_ok=True)
    elif path is None or str(path) == "-":
        yield writer(sys.stdout.buffer)
    else:
        with path.open("wb") as file:
            yield writer(file)


def replaceable(path: Path | None, inputs: Iterable[Path | LineReader]) -> Path | None:
    """The regular file that `path` leads to, or None for standard output, a pipe or a device."""
    standard = path is None or str(path) == "-"
    try:
        status = os.stat(sys.stdout.fileno() if path is None or standard else path)
    except (OSError, ValueError):
        status = None
    for source in inputs:
        found = source.status() if isinstance(source, LineReader) else source.stat()
        if status and found and os.path.samestat(status, found):
            raise ValueError("The output is the same file as the input. Write to another file.")
    if path is None or standard or (status and not path.is_file()):
        return None
    # /dev/stdout may lead to a file that the shell has opened, which must not be swapped.
    if path.absolute().parts[1] in ("dev", "proc") and path.is_symlink():
        return None
    if status and not os.access(path, os.W_OK):
        raise PermissionError(f"Cannot write '{path}': it is read-only")
    return path.resolve()


def create(temporary: Path, target: Path) -> BinaryIO:
    """A new file that is as private as the one that it will replace."""
    try:
        file = temporary.open("xb")
    except OSError as error:
        raise OSError(f"Cannot write '{target}': {error.strerror}") from None
    if target.exists():
        shutil.copymode(target, temporary)
    return file


def writer(file: BinaryIO) -> Write:
    def write(text: str) -> None:
        file.write(text.encode(errors="surrogateescape"))
        file.flush()

    return write


def publish(file: BinaryIO, temporary: Path, target: Path) -> None:
    os.fsync(file.fileno())
    file.close()
    temporary.replace(target)
