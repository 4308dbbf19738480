"""Modules whose names come from plugins, through the `tolka_exports` hook, on first use."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tolka.plugin import registry


def lazy_module(module: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` of `tolka.<module>`."""

    def names() -> list[str]:
        prefix = f"{module}."
        return sorted(n.removeprefix(prefix) for n in registry().exports if n.startswith(prefix))

    def find(name: str) -> Any:
        if name == "__all__":
            return names()
        if name.startswith("__") or (entry := registry().exports.get(f"{module}.{name}")) is None:
            raise AttributeError(
                f"Tolka has no '{module}.{name}': no installed plugin provides it. "
                f"'{module}' has: {', '.join(names()) or 'nothing'}."
            )
        return entry.get()

    return find, names
