"""Norms, and where they stand around a block."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from tolka.errors import ModelError


@dataclass(frozen=True)
class Norm:
    kind: Literal["layer", "rms"]
    epsilon: float
    bias: bool = False
    gain: bool = True
    gain_offset: float = 0.0
    """Added to the stored gain."""

    def __post_init__(self) -> None:
        if not self.epsilon >= 0:
            raise ModelError(
                f"The model's configuration is invalid: a norm has the epsilon {self.epsilon}"
            )


@dataclass(frozen=True)
class Norms:
    """A block `f` turns `x` into `residual(x + output(f(input(x))))`."""

    input: Norm | None = None
    output: Norm | None = None
    residual: Norm | None = None
    replaces_input: bool = False
    """The sum takes `input(x)` in place of `x`."""
