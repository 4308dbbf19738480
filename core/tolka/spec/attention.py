"""Attention, and the position terms that act on its scores."""

from __future__ import annotations

from dataclasses import dataclass

from tolka.errors import ModelError
from tolka.spec.norm import Norm, Norms
from tolka.spec.rotary import Rotary

_LONGEST_REACH = 1 << 16
"""Of the position terms that become a table with an entry for each distance."""


@dataclass(frozen=True)
class BucketBias:
    """A learned bias per head for buckets of distance, which widen logarithmically."""

    buckets: int
    max_distance: int
    shared: bool = False
    """All layers use the first layer's table."""

    def __post_init__(self) -> None:
        if not (4 <= self.buckets <= _LONGEST_REACH and 0 < self.max_distance <= _LONGEST_REACH):
            raise ModelError(
                f"The model's configuration is invalid: {self.buckets} buckets of relative "
                f"positions cannot span a maximum distance of {self.max_distance}"
            )


@dataclass(frozen=True)
class Alibi:
    """A penalty per head that grows linearly with distance."""

    scale: float = 1.0
    max_bias: float = 8.0


@dataclass(frozen=True)
class RelativePositions:
    """Learned vectors per clipped distance, added to the keys and perhaps the values."""

    left: int
    right: int
    values: bool = False


@dataclass(frozen=True)
class Attention:
    heads: int
    head_width: int
    kv_heads: int | None = None
    """As many as `heads` by default."""
    norms: Norms = Norms()
    bias: bool = False
    output_bias: bool = False
    scale: float | None = None
    """`head_width ** -0.5` by default."""
    window: int = 0
    """Keys this far away, or further, are hidden; 0 hides none."""
    softcap: float = 0.0
    rotary: Rotary | None = None
    positions: BucketBias | Alibi | RelativePositions | None = None
    query_norm: Norm | None = None
    key_norm: Norm | None = None
    value_norm: Norm | None = None
    norm_across_heads: bool = False
    """The three norms above span all heads at once, not each by itself."""
    merges_memory: bool = False
    """The encoder's output joins the decoder's own keys in one softmax."""
    clip: float = 0.0
    """Queries, keys and values are clamped to this size; 0 clamps none."""
    query_norm_across_heads: bool = False
    """As `norm_across_heads`, for the queries alone."""
    window_ahead: int | None = None
    """An encoder's window over later keys, where it is wider than `window`; 0 hides none."""

    def __post_init__(self) -> None:
        kv_heads = self.heads if self.kv_heads is None else self.kv_heads
        if min(self.heads, kv_heads, self.head_width) < 1 or self.heads % kv_heads:
            raise ModelError(
                f"The model's configuration is invalid: {self.heads} attention heads of width "
                f"{self.head_width} cannot share {kv_heads} key heads"
            )
        if not 0 <= self.window < 2**31 or min(self.softcap, self.clip) < 0:
            raise ModelError(
                f"The model's configuration is invalid: attention has the window {self.window}, "
                f"the soft cap {self.softcap} and the clip {self.clip}"
            )
        if self.rotary and not 0 < self.rotary.width <= self.head_width // 2 * 2:
            raise ModelError(
                f"The model's configuration is invalid: {self.rotary.width} columns cannot rotate "
                f"in heads of width {self.head_width}"
            )
        ahead = self.window_ahead if self.window else None
        if ahead is not None and (self.positions or ahead < 0 or self.window > _LONGEST_REACH):
            raise ModelError(
                f"Unsupported model: a window of {self.window} back and {ahead} ahead. An uneven "
                f"one takes no position terms, and reaches at most {_LONGEST_REACH} back."
            )
