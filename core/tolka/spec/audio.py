"""Encoders that read sound."""

from __future__ import annotations

from dataclasses import dataclass

from tolka.errors import ModelError
from tolka.program import Activation
from tolka.spec.attention import Attention
from tolka.spec.layer import FeedForward, Layer
from tolka.spec.norm import Norm

__all__ = ["Adapter", "AudioEncoder", "ConformerLayer", "Convolution"]


@dataclass(frozen=True)
class Convolution:
    """A convolution over time, with zeros as padding. Its norm and activation follow it."""

    width: int
    kernel: int
    stride: int = 1
    pad_before: int = 0
    pad_after: int = 0
    groups: int = 1
    bias: bool = True
    norm: Norm | None = None
    norm_over_time: bool = False
    """The norm standardises each channel over the whole recording, not each frame."""
    activation: Activation = Activation.IDENTITY

    def __post_init__(self) -> None:
        sizes = self.width, self.kernel, self.stride, self.groups
        if min(sizes) < 1 or min(self.pad_before, self.pad_after) < 0:
            raise ModelError(
                f"The model's configuration is invalid: a convolution has the width {self.width}, "
                f"the kernel {self.kernel}, the stride {self.stride}, {self.groups} groups and "
                f"the padding {self.pad_before} and {self.pad_after}"
            )

    def output_length(self, length: int) -> int:
        padded = length + self.pad_before + self.pad_after
        return max(0, (padded - self.kernel) // self.stride + 1) if length else 0


@dataclass(frozen=True)
class ConformerLayer:
    """Half a feed-forward step, attention, a causal depthwise convolution, and another half."""

    attention: Attention
    feed_forward: FeedForward
    kernel: int
    activation: Activation
    norm: Norm
    """Before and after the depthwise convolution, and at the layer's end."""


@dataclass(frozen=True)
class Adapter:
    """A layer that shortens time, by a gated convolution before attention and one around it."""

    convolution: Convolution
    attention: Attention
    feed_forward: FeedForward
    norm: Norm
    """Before each convolution."""


@dataclass(frozen=True)
class AudioEncoder:
    """The parts apply in the order of the fields. `ModelSpec.head` may follow, for each frame."""

    channels: int
    """Numbers per input frame: 1 for a waveform."""
    width: int
    convolutions: tuple[Convolution, ...] = ()
    projection_norm: Norm | None = None
    """With it comes a projection to `width`."""
    position_count: int = 0
    """Rows of a learned table of positions, if there is one."""
    position_convolution: Convolution | None = None
    """Its output is added to its input."""
    input_norm: Norm | None = None
    layers: tuple[Layer | ConformerLayer, ...] = ()
    norm: Norm | None = None
    adapters: tuple[Adapter, ...] = ()

    def output_length(self, length: int) -> int:
        for convolution in (*self.convolutions, *(a.convolution for a in self.adapters)):
            length = convolution.output_length(length)
        return length
