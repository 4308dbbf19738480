"""Walk the tree of variables, and file its weights under their canonical names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, takewhile
from typing import TypeVar

import numpy as np

from tolka.errors import ModelError
from tolka.spec import Norm
from tolka.weights import Weight, constant
from tolka_converters.ctranslate2.variables import Variables

T = TypeVar("T")


@dataclass(frozen=True)
class Scope:
    """A group of variables, such as `decoder/layer_0/`, and its name, such as `decoder.layers.0.`.

    Methods take a `stored` name, as in the file, and a canonical `name`. Both are relative.
    """

    variables: Variables
    epsilon: float | None
    """Of all norms, where the configuration gives it."""
    weights: dict[str, Weight] = field(default_factory=dict)
    """All weights filed so far, by any scope of the model."""
    stored_prefix: str = ""
    name_prefix: str = ""

    def at(self, stored: str = "", name: str = "") -> Scope:
        return replace(
            self,
            stored_prefix=self.stored_prefix + (stored and f"{stored}/"),
            name_prefix=self.name_prefix + (name and f"{name}."),
        )

    def __contains__(self, stored: str) -> bool:
        return self.stored_prefix + stored in self.variables

    def numbered(self, stem: str) -> list[str]:
        """`stem_0`, `stem_1` and so on, as far as they exist."""
        return list(takewhile(self.__contains__, (f"{stem}_{index}" for index in count())))

    def real(self, stored: str, default: float) -> float:
        return self.variables.number(self.stored_prefix + stored) if stored in self else default

    def integer(self, stored: str, default: int, *, least: int = 0, most: int = 2**31 - 1) -> int:
        value = self.real(stored, default)
        if value != int(value) or not least <= value <= most:
            raise self.invalid(stored, f"is {value:g}, not a whole number from {least} to {most}")
        return int(value)

    def flag(self, stored: str, default: bool = False) -> bool:
        return bool(self.real(stored, default))

    def choice(self, stored: str, options: Sequence[T]) -> T:
        """An enum's member, the first by default."""
        return options[self.integer(stored, 0, most=len(options) - 1)]

    def dtype(self, stored: str) -> str:
        return self.variables.dtype(self.stored_prefix + stored)

    def ignore(self, *stored: str) -> None:
        for each in stored:
            self.variables.ignore(self.stored_prefix + each)

    def invalid(self, stored: str, problem: str) -> ModelError:
        return self.variables.invalid(self.stored_prefix + stored, problem)

    def weight(self, stored: str, rank: int) -> Weight:
        return self.variables.weight(self.stored_prefix + stored, rank)

    def put(self, name: str, weight: Weight) -> Weight:
        self.weights[self.name_prefix + name] = weight
        return weight

    def table(self, stored: str, name: str) -> Weight:
        """File the matrix `stored` as `name.weight`."""
        return self.put(f"{name}.weight", self.weight(stored, 2))

    def has_bias(self, *stored: str) -> bool:
        return any(f"{each}/bias" in self for each in stored)

    def dense(self, stored: str, name: str, *, bias: bool | None = None, rank: int = 2) -> Weight:
        """File a linear layer, or with `rank=3` a convolution, as `name.weight` and `name.bias`.

        With `bias=True`, a layer that has no bias gets zeros.
        """
        weight = self.put(f"{name}.weight", self.weight(f"{stored}/weight", rank))
        if offsets := self._bias(stored, weight, bias):
            self.put(f"{name}.bias", offsets)
        return weight

    def fused(self, stored: str, widths: Mapping[str, int], *, bias: bool | None = None) -> None:
        """File consecutive rows of one linear layer as several, of these names and widths."""
        weight = self.weight(f"{stored}/weight", 2)
        if weight.shape[0] != (total := sum(widths.values())):
            raise self.invalid(f"{stored}/weight", f"has {weight.shape[0]} rows, not {total}")
        offsets, start = self._bias(stored, weight, bias), 0
        for name, width in widths.items():
            self.put(f"{name}.weight", weight.rows(start, start + width))
            if offsets:
                self.put(f"{name}.bias", offsets.rows(start, start + width))
            start += width

    def norm(self, stored: str, name: str) -> Norm | None:
        return self.required_norm(stored, name) if stored in self else None

    def required_norm(self, stored: str, name: str) -> Norm:
        """File a norm as `name.weight` and `name.bias`."""
        norm = self.at(stored, name)
        norm.put("weight", norm.weight("gamma", 1))
        residual = norm.flag("layer_norm_use_residual")
        if "beta" not in norm:
            epsilon = 1e-6 if self.epsilon is None else self.epsilon
            return Norm("rms", epsilon, gain_offset=float(residual))
        norm.put("bias", norm.weight("beta", 1))
        return Norm("layer", 1e-5 if self.epsilon is None else self.epsilon, bias=True)

    def _bias(self, stored: str, weight: Weight, wanted: bool | None) -> Weight | None:
        if not self.has_bias(stored):
            return (
                constant(f"{weight.name} (no bias)", np.zeros(weight.shape[0])) if wanted else None
            )
        offsets = self.weight(f"{stored}/bias", 1)
        if offsets.shape != weight.shape[:1]:
            raise self.invalid(f"{stored}/bias", f"does not have {weight.shape[0]} values")
        return offsets
