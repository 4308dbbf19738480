"""Make a folder appear whole or not at all."""

from __future__ import annotations

import ctypes
import glob
import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tolka.errors import ModelError
from tolka.files import ModelFiles
from tolka_converters.ctranslate2.binary import read_index
from tolka_converters.native.layout import is_marked

_CURRENT_FOLDER = -100
_EXCHANGE = 2


def check_output(output: Path, force: bool, source: Path | None = None) -> None:
    if not output.exists():
        return
    if not force:
        raise RuntimeError(
            f"The output directory {output} already exists. Use --force to replace it."
        )
    if source and source.resolve().is_relative_to(output):
        raise RuntimeError(f"The output directory {output} holds the source. Choose another.")
    if not _is_replaceable(output):
        raise RuntimeError(
            f"{output} is not just a converted model, so --force does not replace it. "
            "Choose another output, or delete it yourself."
        )


def _is_replaceable(folder: Path) -> bool:
    if not folder.is_dir() or any(path.is_dir() for path in folder.iterdir()):
        return False
    files = ModelFiles(str(folder), folder)
    try:
        return bool(not any(folder.iterdir()) or is_marked(files) or read_index(files))
    except ModelError:
        return False


@contextmanager
def staged_folder(output: Path, force: bool) -> Iterator[Path]:
    """A hidden folder beside `output`, which takes its place if the block ends without an error."""
    output.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".{output.name[:100]}.partial-"
    for stale in output.parent.glob(f"{glob.escape(prefix)}{'[0-9a-f]' * 16}"):
        with suppress(OSError), _locked(stale):
            shutil.rmtree(stale)
    folder = output.with_name(prefix + secrets.token_hex(8))
    folder.mkdir()
    try:
        with ExitStack() as stack:
            with suppress(OSError):
                stack.enter_context(_locked(folder))
            yield folder
            for path in [*folder.iterdir(), folder]:
                _sync(path)
            check_output(output, force)
            _put_in_place(folder, output)
            _sync(output.parent)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """A lock ends with its process, so a folder without one was left by a killed conversion."""
    if sys.platform == "win32":
        raise OSError("folders cannot be locked")
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def _sync(path: Path) -> None:
    if path.is_file():
        with path.open("r+b") as file:
            os.fsync(file.fileno())
        return
    with suppress(OSError):  # Not every system can sync a folder.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _put_in_place(folder: Path, output: Path) -> None:
    """Afterwards, `folder` holds any earlier output."""
    if not output.exists():
        folder.rename(output)
    elif not _exchange(folder, output):
        # A kill between these renames leaves the earlier model under this name.
        earlier = output.with_name(f"{output.name}.earlier-{secrets.token_hex(4)}")
        try:
            output.rename(earlier)
            folder.rename(output)
        finally:
            if earlier.exists():
                earlier.rename(folder if output.exists() else output)


def _exchange(a: Path, b: Path) -> bool:
    """Swap two folders in one step, where the system and the file system can."""
    library = None if sys.platform == "win32" else ctypes.CDLL(None)
    first, second = os.fsencode(a), os.fsencode(b)
    if swap := getattr(library, "renameat2", None):
        return not swap(_CURRENT_FOLDER, first, _CURRENT_FOLDER, second, _EXCHANGE)
    if swap := getattr(library, "renamex_np", None):
        return not swap(first, second, _EXCHANGE)
    return False
