"""Parakeet's family: a FastConformer encoder, under a CTC head or a transducer."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tolka.errors import ModelError
from tolka.program import Activation, Builder, Program, Value
from tolka.spec import Attention, ModelSpec
from tolka.spec.audio import ConformerLayer, Convolution
from tolka.weights import Computed, Weight, WeightSet
from tolka_models.config import activation
from tolka_models.family import YamlFamily
from tolka_models.transformer.distance_attention import distance_attention
from tolka_speech._programs import AudioBlocks, taps_first

_BATCH_NORM_EPSILON = 1e-5
_ENCODER_DEFAULTS = {
    "attention_bias": True,
    "conv_kernel_size": 9,
    "convolution_bias": True,
    "hidden_act": "silu",
    "num_mel_bins": 80,
    "scale_input": True,
    "subsampler_hidden_act": "relu",
    "subsampling_conv_channels": 256,
    "subsampling_conv_kernel_size": 3,
    "subsampling_conv_stride": 2,
    "subsampling_factor": 8,
}


@dataclass(frozen=True)
class Transducer:
    """An LSTM reads the text so far, and a joint network chooses the next token from each frame."""

    width: int
    layer_count: int
    activation: Activation
    most_tokens_per_frame: int
    durations: tuple[int, ...] = ()
    """With these, the joint network also chooses how many frames to pass (TDT)."""


@dataclass(frozen=True)
class ParakeetSpec(ModelSpec):
    subsampling: tuple[Convolution, ...] = ()
    """Over time and frequency alike. All but the first are depthwise, and then pointwise."""
    input_scale: float = 1.0
    convolution_bias: bool = True
    blank: int = 0
    transducer: Transducer | None = None

    def subsampled(self, length: int) -> list[int]:
        """The length of either axis before each convolution, and after the last."""
        lengths = [length]
        for convolution in self.subsampling:
            lengths.append(convolution.output_length(lengths[-1]))
        return lengths


class ParakeetFamily(YamlFamily):
    spec_type = ParakeetSpec

    def configure(self, config: dict[str, Any], tensors: Mapping[str, Weight]) -> dict[str, Any]:
        encoder = _ENCODER_DEFAULTS | config["encoder_config"]
        width, heads = encoder["hidden_size"], encoder["num_attention_heads"]
        if (
            encoder.get("num_key_value_heads", heads) != heads
            or not encoder["conv_kernel_size"] % 2
        ):
            raise ValueError("shared key heads and even kernels are not implemented")
        blank, transducer = config.get("pad_token_id"), None
        if self.name != "parakeet_ctc":
            blank = config["blank_token_id"]
            transducer = {
                "width": config["decoder_hidden_size"],
                "layer_count": config["num_decoder_layers"],
                "activation": activation(config["hidden_act"]),
                "most_tokens_per_frame": config["max_symbols_per_step"],
                "durations": config["durations"] if self.name == "parakeet_tdt" else [],
            }
        if blank not in range(config["vocab_size"]):
            raise ValueError(f"the blank token's id is {blank}")
        return {
            **encoder,
            "activation": activation(encoder["hidden_act"]),
            "head_width": width // heads,
            "subsampling_count": int(math.log2(encoder["subsampling_factor"])),
            "subsampling_padding": (encoder["subsampling_conv_kernel_size"] - 1) // 2,
            "subsampling_activation": activation(encoder["subsampler_hidden_act"]),
            "input_scale": math.sqrt(width) if encoder["scale_input"] else 1.0,
            "blank": blank,
            "transducer": transducer,
        }

    def build(self, spec: ModelSpec, weights: WeightSet) -> Mapping[str, Program]:
        if not (isinstance(spec, ParakeetSpec) and spec.audio and spec.head and spec.subsampling):
            raise ModelError("The model's configuration is invalid: it is not Parakeet's")
        parts = {"audio.features": _Blocks.subsampling, "audio.layers": _Blocks.encoder}
        if spec.transducer:
            parts |= {"predictor": _Blocks.predictor, "joint": _Blocks.joint}
        programs = {}
        for name, part in parts.items():
            blocks = _Blocks(Builder(), weights)
            blocks.builder.output("hidden", part(blocks, spec))
            programs[name] = blocks.builder.build()
        return programs


class _Blocks(AudioBlocks):
    def subsampling(self, spec: ParakeetSpec) -> Value:
        """Each row is a point in time and frequency, until the last step joins a time's rows."""
        builder, take, first = self.builder, self.weights.take, spec.subsampling[0]
        name, width, area = "audio.subsampling", first.width, first.kernel**2
        filters = take(f"{name}.0.weight", width, 1, first.kernel, first.kernel)
        x, bias = self.frames(area), take(f"{name}.0.bias", width)
        x = builder.linear(x, filters.reshaped(width, area), bias, quantize=False)
        x = builder.activate(x, first.activation)
        for index in range(1, len(spec.subsampling)):
            # The checkpoint counts the activations too.
            depthwise, pointwise = f"{name}.{3 * index - 1}", f"{name}.{3 * index}"
            filters = take(f"{depthwise}.weight", *filters.shape)
            taps, by_tap = self.taps(index, area), filters.reshaped(width, area).transposed()
            x = builder.depthwise_convolution(x, taps, by_tap)
            x = self._shifted(x, take(f"{depthwise}.bias", width), f"zeros.{index}")
            matrix = take(f"{pointwise}.weight", width, width, 1, 1).reshaped(width, width)
            x = builder.linear(x, matrix, take(f"{pointwise}.bias", width))
            x = builder.activate(x, first.activation)
        return x

    def encoder(self, spec: ParakeetSpec) -> Value:
        audio, builder, take = spec.audio, self.builder, self.weights.take
        assert audio
        assert spec.head
        width, channels = audio.width, spec.subsampling[0].width
        bins = spec.subsampled(audio.channels)[-1]
        matrix = take("audio.projection.weight", width, channels * bins)
        x = builder.linear(
            self.frames(channels * bins, "tokens"),
            taps_first(matrix.reshaped(width, channels, bins)),
            take("audio.projection.bias", width),
        )
        x = builder.scale(x, spec.input_scale)
        self._distances = builder.input("distances", rows="distances", width=width, dtype="float32")
        self._has_bias = spec.convolution_bias
        for index, layer in enumerate(audio.layers):
            assert isinstance(layer, ConformerLayer)
            x = self.conformer_layer(x, f"audio.layers.{index}", layer)
        if spec.transducer:
            return self.dense(x, "joint.frames", spec.transducer.width, bias=True, quantize=False)
        head = take("head.weight", spec.head.size, width, 1).reshaped(spec.head.size, width)
        return builder.linear(x, head, take("head.bias", spec.head.size), quantize=False)

    def self_attention(self, x: Value, name: str, spec: Attention) -> Value:
        shape = spec.heads, spec.head_width
        mixed = distance_attention(
            self.builder,
            *self.project(x, name, spec),
            self.dense(self._distances, f"{name}.distances", x.width, bias=False),
            self.builder.input("offsets", rows="offsets"),
            biases=[self.weights.take(f"{name}.{n}_bias", *shape) for n in ("content", "distance")],
        )
        return self.dense(mixed, f"{name}.output", x.width, bias=spec.output_bias)

    def depthwise_block(self, x: Value, name: str, layer: ConformerLayer) -> Value:
        """Centred, and with a batch norm, which is folded into the filters and a shift."""
        builder, take, width = self.builder, self.weights.take, x.width

        def bias(part: str, size: int) -> Weight | None:
            return take(f"{name}.{part}.bias", size) if self._has_bias else None

        def pointwise(x: Value, part: str, size: int) -> Value:
            matrix = taps_first(take(f"{name}.{part}.weight", size, width, 1))
            return builder.linear(x, matrix, bias(part, size))

        filters = take(f"{name}.depthwise.weight", width, 1, layer.kernel)
        offset, parts = bias("depthwise", width), ("weight", "bias", "mean", "variance")
        gain, shift, mean, variance = (take(f"{name}.norm.{part}", width) for part in parts)

        def scales() -> Any:
            return gain.array() / np.sqrt(variance.array() + _BATCH_NORM_EPSILON)

        def shifts() -> Any:
            return shift.array() + ((offset.array() if offset else 0) - mean.array()) * scales()

        x = self.gate(pointwise(self.norm(x, f"{name}.input_norm", layer.norm), "input", 2 * width))
        x = builder.depthwise_convolution(
            x,
            self.taps(layer.kernel, layer.kernel, x.rows),
            Computed(
                filters.name, (layer.kernel, width), lambda: filters.array()[:, 0].T * scales()
            ),
        )
        x = self._shifted(x, Computed(shift.name, (width,), shifts), "zeros")
        return pointwise(builder.activate(x, layer.activation), "output", width)

    def _shifted(self, x: Value, bias: Weight, zeros: str) -> Value:
        ids, table = self.builder.input(zeros, rows=x.rows), bias.reshaped(1, x.width)
        return self.builder.add(x, self.builder.embed(ids, table, quantize=False))

    def predictor(self, spec: ParakeetSpec) -> Value:
        """One step for each row. The result is the prediction, and then the next `state`.

        A run is never more than a step, so the state's product is a `Linear` that rows share.
        """
        builder, take, transducer = self.builder, self.weights.take, spec.transducer
        assert transducer
        width, count = transducer.width, transducer.layer_count
        table = take("predictor.tokens.weight", spec.vocabulary_size, width)
        x = builder.embed(builder.input("ids"), table)
        state = builder.input("state", width=2 * count * width, dtype="float32")
        states = state.split(*[width] * 2 * count)
        for index in range(count):
            sums = [
                builder.linear(
                    y,
                    take(f"predictor.layers.{index}.{part}.weight", 4 * width, width),
                    take(f"predictor.layers.{index}.{part}.bias", 4 * width),
                )
                for y, part in ((x, "input"), (states[2 * index], "recurrent"))
            ]
            kinds = Activation.SIGMOID, Activation.SIGMOID, Activation.TANH, Activation.SIGMOID
            write, keep, new, read = map(
                builder.activate, builder.add(*sums).split(*[width] * 4), kinds
            )
            kept = builder.multiply(keep, states[2 * index + 1])
            cell = builder.add(kept, builder.multiply(write, new))
            x = builder.multiply(read, builder.activate(cell, Activation.TANH))
            states[2 * index : 2 * index + 2] = x, cell
        return builder.concatenate([self.dense(x, "joint.prediction", width, bias=True), *states])

    def joint(self, spec: ParakeetSpec) -> Value:
        """From a frame plus a prediction to the tokens' logits, and then the durations'."""
        assert spec.transducer
        x = self.builder.activate(self.frames(spec.transducer.width), spec.transducer.activation)
        size = spec.vocabulary_size + len(spec.transducer.durations)
        return self.dense(x, "head", size, bias=True)
