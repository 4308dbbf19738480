"""Model classes that plugins provide, found through the `tolka_exports` hook on first use."""

from typing import Any

from tolka.plugin import registry


def __getattr__(name: str) -> Any:
    if name.startswith("__") or (entry := registry().exports.get(f"models.{name}")) is None:
        raise AttributeError(f"module 'tolka.models' has no attribute '{name}'")
    return entry.get()


def __dir__() -> list[str]:
    return [name.partition(".")[2] for name in registry().exports if name.startswith("models.")]
