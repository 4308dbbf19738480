"""The C headers as Python sees them, and calls that turn a status into an exception."""

from __future__ import annotations

from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import _cffi_backend

import tolka.backend
from tolka.errors import BackendUnavailableError
from tolka.memo import remembered
from tolka_backend_kit import headers

ABI_FOLDER = Path(tolka.backend.__file__).parent


def _open_ffi() -> Any:
    text = headers.declarations(ABI_FOLDER)
    tables = headers.precompiled_tables(text) or remembered(
        lambda: headers.compile_tables(text),
        facts=(text, _cffi_backend.__version__),
        code=[headers.__file__],
    )
    return _cffi_backend.FFI("tolka", **tables)


ffi: Any = _open_ffi()


class NotFiniteError(ValueError):
    pass


_EXCEPTIONS: dict[str, type[Exception]] = {
    "TOLKA_INVALID_ARGUMENT": ValueError,
    "TOLKA_OUT_OF_MEMORY": MemoryError,
    "TOLKA_UNAVAILABLE": BackendUnavailableError,
    "TOLKA_NOT_FINITE": NotFiniteError,
}


@cache
def constant(enum: str, name: str) -> int:
    return int(ffi.typeof(enum).relements[name.upper()])


def require_version(found: int, own: int) -> None:
    if found != own:
        raise BackendUnavailableError(
            f"it was built for ABI version {found}, and this Tolka has version {own}; reinstall it"
        )


def file_facts(path: Path) -> str:
    """They change with the file. A library that the system finds by its name has only that."""
    with suppress(OSError):
        status = path.stat()
        return f"{path} {status.st_size} {status.st_mtime_ns}"
    return str(path)


class Library:
    def __init__(self, path: Path) -> None:
        self.fingerprint = file_facts(path)
        try:
            self._handle = ffi.dlopen(str(path))
            self.table = self._handle.tolka_backend_table()
        except (OSError, AttributeError) as error:
            raise BackendUnavailableError(f"its library does not load: {error}") from None
        require_version(self.table.abi_version, self._handle.TOLKA_ABI_VERSION)

    def optional(self, name: str) -> Any:
        """A function that the library need not export, or None."""
        try:
            return getattr(self._handle, name)
        except ffi.error:
            return None

    def extension(self, member: str) -> Any:
        """A function of the library's `tolka_extension`, or None if it is too old to have it."""
        if (find := self.optional("tolka_extension_table")) is None:
            return None
        table = find()
        end = ffi.offsetof("tolka_extension", member) + ffi.sizeof("void *")
        return (table.size >= end and getattr(table, member)) or None

    def searches(self) -> Any:
        """Its `tolka_searches`, or None if it has none of this version."""
        if (find := self.optional("tolka_search_functions")) is None:
            return None
        table = find()
        return table if table.version == self._handle.TOLKA_SEARCH_VERSION else None

    def check(self, status: int) -> None:
        if status:
            # A library may be newer than these headers, and have statuses that they lack.
            exception = _EXCEPTIONS.get(ffi.string(ffi.cast("tolka_status", status)), RuntimeError)
            raise exception(ffi.string(self.table.last_error()).decode(errors="replace"))

    def create(self, function: str, result_type: str, *arguments: Any) -> Any:
        """Call a function whose last parameter receives a new object."""
        result = ffi.new(f"{result_type} **")
        self.check(getattr(self.table, function)(*arguments, result))
        return result[0]
