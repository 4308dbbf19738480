"""A checkpoint's own settings, checked as they are read."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeVar

import yaml

from tolka.errors import ModelError
from tolka.files import ModelFiles

T = TypeVar("T")


class UnsupportedModelError(ModelError, ValueError):
    """A sound model that uses something which its reader does not implement."""


class Settings:
    """A setting that is absent or None takes its default."""

    def __init__(self, label: str, values: Mapping[str, Any]) -> None:
        self.label = label
        self.values = {key: value for key, value in values.items() if value is not None}

    def get(self, key: str, default: Any) -> Any:
        """The value, which must be of the default's kind."""
        value = self.values.get(key, default)
        kinds = {bool: (bool, int), int: (int,), float: (int, float)}.get(type(default))
        if not isinstance(value, kinds or type(default)):
            raise self.invalid(key, f"is no {type(default).__name__}")
        return value

    def section(self, key: str) -> Settings:
        return Settings(self.label, self.get(key, {}))

    def count(self, key: str, default: int = 0) -> int:
        if (value := self.get(key, default)) < 1:
            raise self.invalid(key, "is not a positive count")
        return int(value)

    def choice(self, key: str, options: Mapping[Any, T], default: Any) -> T:
        value = self.values.get(key, default)
        for option, result in options.items():
            if value == option:
                return result
        raise self.unsupported(f"{key}={value!r} (supported: {', '.join(map(repr, options))})")

    def require(self, key: str, *allowed: Any) -> None:
        """The first allowed value is the default."""
        self.choice(key, dict.fromkeys(allowed), allowed[0])

    def forbid(self, *keys: str) -> None:
        """These must be off, zero or empty."""
        for key in keys:
            if self.values.get(key):
                raise self.unsupported(f"{key}={self.values[key]!r}")

    def unsupported(self, feature: str) -> UnsupportedModelError:
        return UnsupportedModelError(
            f"Unsupported model: '{self.label}' has {feature}, which Tolka does not implement"
        )

    def invalid(self, key: str, problem: str) -> ModelError:
        return ModelError(
            f"The configuration of '{self.label}' is invalid: "
            f"{key}={self.values.get(key)!r} {problem}"
        )


def read_yaml(files: ModelFiles, name: str, text: bytes | None = None) -> Settings:
    with suppress(yaml.YAMLError, RecursionError, ValueError):
        if isinstance(values := yaml.safe_load(text or files.read(name)), dict):
            return Settings(files.label, values)
    raise files.damaged(name, "its settings are not a YAML mapping")
