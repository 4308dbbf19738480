"""Read a pickle as data. Nothing that it names is imported or called."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Mapping
from typing import IO, Any


class Record:
    """Stands for an object of any class, and keeps what it was built from."""

    arguments: tuple[Any, ...]
    entries: dict[Any, Any]
    state: Any = None

    def __new__(cls, *arguments: Any, **_: Any) -> Record:
        record = super().__new__(cls)
        record.arguments, record.entries = arguments, {}
        return record

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def append(self, value: Any) -> None:
        self.entries[len(self.entries)] = value


class _Dictionary(dict[Any, Any]):
    def __setstate__(self, state: Any) -> None:
        """A state dictionary's only attribute is its modules' versions."""


def fields(value: Any) -> dict[Any, Any]:
    """The items of a dictionary or the attributes of an object. Anything else has none."""
    if isinstance(value, Record):
        value = value.entries or value.state
    return value if isinstance(value, dict) else {}


class InertUnpickler(pickle.Unpickler):
    """`known` has the functions that stand in for dotted names. Other names become `Record`s."""

    def __init__(self, file: IO[bytes], known: Mapping[str, Callable[..., Any]]) -> None:
        super().__init__(file, encoding="utf-8", errors="replace")
        self._known: dict[str, Callable[..., Any]] = {
            "collections.OrderedDict": _Dictionary,
            "copy_reg._reconstructor": _reconstruct,
            "copyreg._reconstructor": _reconstruct,
            **known,
        }

    def find_class(self, module: str, name: str) -> Any:
        # A pickle can set attributes on what it is given, so it gets nothing that outlives it.
        if function := self._known.get(f"{module}.{name}"):
            return lambda *arguments: function(*arguments)
        return type(name, (Record,), {})


def _reconstruct(kind: Any, *_: Any) -> Any:
    return kind()
