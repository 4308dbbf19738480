"""A checkpoint's own settings, checked as they are read."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping
from typing import Any, TypeVar

from tolka.errors import MissingWeightError, ModelError
from tolka.files import ModelFiles
from tolka_converters.yaml_file import load_yaml

T = TypeVar("T")
_LARGEST = 2**31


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
        if isinstance(value, int | float) and not abs(value) < _LARGEST:
            raise self.invalid(key, "is out of range")
        return bool(value) if type(default) is bool else value

    def section(self, key: str) -> Settings:
        return Settings(self.label, self.get(key, {}))

    def count(self, key: str, default: int = 0) -> int:
        if (value := self.get(key, default)) < 1:
            raise self.invalid(key, "is not a positive count")
        return int(value)

    def positive(self, key: str, default: float) -> float:
        if (value := self.get(key, default)) <= 0:
            raise self.invalid(key, "is not positive")
        return float(value)

    def check_depth(self, found: int, *keys: str) -> None:
        """The layers are counted among the tensors, so a missing shard could pass unseen."""
        stated = next((count for key in keys if (count := self.get(key, 0)) > 0), found)
        if stated != found:
            raise MissingWeightError(
                f"The model '{self.label}' has the weights of {found} layers, but its "
                f"configuration calls for {stated}. Check that no file of it is missing."
            )

    def choice(self, key: str, options: Mapping[Any, T], default: Any) -> T:
        value = self.values.get(key, default)
        for option, result in options.items():
            if value == option:
                return result
        raise self.unsupported(
            f"{key}={reprlib.repr(value)} (supported: {', '.join(map(repr, options))})"
        )

    def require(self, key: str, *allowed: Any) -> None:
        """The first allowed value is the default."""
        self.choice(key, dict.fromkeys(allowed), allowed[0])

    def forbid(self, *keys: str) -> None:
        """These must be off, zero or empty."""
        for key in keys:
            if self.values.get(key):
                raise self.unsupported(f"{key}={reprlib.repr(self.values[key])}")

    def unsupported(self, feature: str) -> UnsupportedModelError:
        return UnsupportedModelError(
            f"Unsupported model: '{self.label}' has {feature}, which Tolka does not implement"
        )

    def invalid(self, key: str, problem: str) -> ModelError:
        return ModelError(
            f"The configuration of '{self.label}' is invalid: "
            f"{key}={reprlib.repr(self.values.get(key))} {problem}"
        )


def read_yaml(files: ModelFiles, name: str, text: bytes | None = None) -> Settings:
    if not isinstance(values := load_yaml(files, name, text), dict):
        raise files.damaged(name, "its settings are not a YAML mapping")
    return Settings(files.label, values)
