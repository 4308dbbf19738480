"""From a model's hidden states to class scores or to a text's vector."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from tolka.program import Activation
from tolka.spec.norm import Norm

__all__ = ["Dense", "Pooling", "Readout", "UnitLength"]

Pooling = Literal["first", "last", "max", "mean", "root_mean", "weighted_mean"]
"""`root_mean` divides the sum by √length. `weighted_mean` weighs the n-th token by n."""


@dataclass(frozen=True)
class Dense:
    width: int
    activation: Activation = Activation.IDENTITY
    bias: bool = True


@dataclass(frozen=True)
class UnitLength:
    """Divide a vector by its Euclidean length."""


@dataclass(frozen=True)
class Readout:
    pooling: tuple[Pooling, ...] = ()
    """Their results are joined side by side. With none, each token is read by itself."""
    layers: tuple[Dense | Norm | UnitLength, ...] = ()
    pools_prompt: bool = True
    """Whether the tokens of an instruction before the text count in the pooling."""
