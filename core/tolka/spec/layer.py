"""One layer of a stack."""

from __future__ import annotations

from dataclasses import dataclass

from tolka.errors import ModelError
from tolka.program import Activation
from tolka.spec.attention import Attention
from tolka.spec.norm import Norms


@dataclass(frozen=True)
class Experts:
    """A router sends each token to the `active` likeliest of `count` networks."""

    count: int
    active: int
    renormalize: bool = True
    """The chosen networks' shares are scaled to a sum of 1."""

    def __post_init__(self) -> None:
        if not 0 < self.active <= self.count:
            raise ModelError(
                f"The model's configuration is invalid: a token cannot take {self.active} of "
                f"{self.count} experts"
            )


@dataclass(frozen=True)
class FeedForward:
    width: int
    activation: Activation
    norms: Norms = Norms()
    gated: bool = False
    bias: bool = False
    experts: Experts | None = None
    """A mixture of such networks, which must be gated and have no bias."""


@dataclass(frozen=True)
class Layer:
    attention: Attention
    feed_forward: FeedForward
    cross_attention: Attention | None = None
    parallel: bool = False
    """Both blocks read the layer's input. A feed-forward with no input norm shares attention's."""
    output_scale: float = 1.0

    def __post_init__(self) -> None:
        both = self.attention.norms, self.feed_forward.norms
        has_more = any(norms != Norms(input=norms.input) for norms in both)
        if self.parallel and (has_more or self.cross_attention):
            raise ModelError(
                "Unsupported model: parallel blocks with cross-attention, or with norms other "
                "than those of their inputs"
            )
