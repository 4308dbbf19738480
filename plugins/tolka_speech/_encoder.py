"""Run an audio encoder's programs on one recording, in bounded pieces where they allow it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tolka.backend import Arrays
from tolka.checkpoint import Checkpoint
from tolka.engine import DeferredSource, Runner, non_finite_result, offsets_of
from tolka.errors import ModelError
from tolka.spec.audio import ConformerLayer, Convolution
from tolka_speech._audio import Floats

PIECE_BYTES = 2 << 20
"""The most that the patches of one convolution take in a run, so that they stay in cache."""
_DEVICE_PIECE_BYTES = 64 << 20
"""On a GPU, each run costs a wait, and it takes many rows to fill the device."""
_MIN_PIECE_FRAMES = 48
_STATISTICS_ROWS = 1 << 16


class Encoder:
    def __init__(self, checkpoint: Checkpoint, device: str = "cpu") -> None:
        assert checkpoint.spec.audio
        self._piece_bytes = PIECE_BYTES if device == "cpu" else _DEVICE_PIECE_BYTES
        self.spec = checkpoint.spec.audio
        convolutions = self.spec.convolutions
        if any(convolution.norm_over_time for convolution in convolutions[1:]):
            raise ModelError(
                "Unsupported model: only the first convolution may normalise over time"
            )
        over_time = convolutions and convolutions[0].norm_over_time
        self._time_norm = _TimeNorm(checkpoint, convolutions[0]) if over_time else None

    def encode(self, frames: Floats, runner: Runner) -> Floats:
        """From [time, channels] to [shorter time, width]. Some frames must be left."""
        spec = self.spec
        x = runner.run("audio.layers", self._layer_inputs(frames, runner), ["hidden"])["hidden"]
        for index, adapter in enumerate(spec.adapters):
            length = adapter.convolution.output_length(len(x))
            taps = taps_of(adapter.convolution, [len(x)])
            x = _run(runner, f"audio.adapters.{index}", x, {"taps.0": taps, "offsets": [0, length]})
        if "audio.head" in runner.programs:
            x = _run(runner, "audio.head", x)
        return _finite(x)

    def defer(self, frames: Floats) -> DeferredSource:
        """For a decoder. The engine runs the layers, so that their output stays on the device."""

        def begin(runner: Runner) -> Floats | tuple[str, Arrays]:
            if self.spec.adapters:
                return self.encode(frames, runner)
            inputs = self._layer_inputs(frames, runner)
            _finite(inputs["frames"])
            return "audio.layers", inputs

        return DeferredSource(self.spec.output_length(len(frames)), begin)

    def _layer_inputs(self, frames: Floats, runner: Runner) -> Arrays:
        spec, x = self.spec, frames
        in_pieces = partial(_run_in_pieces, runner, self._piece_bytes)
        if spec.convolutions:
            inputs = {"affine": self._time_norm.affine(x)} if self._time_norm else {}
            x = in_pieces("audio.features", spec.convolutions, x, inputs)
        elif spec.projection_norm:
            x = _run(runner, "audio.features", x)
        if spec.position_convolution:
            x += in_pieces("audio.positions", [spec.position_convolution], x, {})
        inputs = {"frames": x, "positions": np.arange(len(x)), "offsets": np.array([0, len(x)])}
        for kernel in {layer.kernel for layer in spec.layers if isinstance(layer, ConformerLayer)}:
            causal = Convolution(spec.width, kernel, pad_before=kernel - 1)
            inputs[f"taps.{kernel}"] = taps_of(causal, [len(x)])
        return inputs


def _finite(x: Floats) -> Floats:
    if not np.isfinite(x).all():
        raise non_finite_result()
    return x


def _run(
    runner: Runner, program: str, frames: Floats, inputs: Mapping[str, Any] | None = None
) -> Floats:
    return runner.run(program, {"frames": frames, **(inputs or {})}, ["hidden"])["hidden"]


def piece_taps(spec: Convolution, outputs: range, length: int) -> tuple[NDArray[np.int32], range]:
    """The rows that these outputs read, counted from the first of them, and their range."""
    starts = np.arange(outputs.start, outputs.stop) * spec.stride - spec.pad_before
    rows = starts[:, None] + np.arange(spec.kernel)
    read = range(max(0, int(rows[0, 0])), min(length, int(rows[-1, -1]) + 1))
    taps = np.where((rows < 0) | (rows >= length), -1, rows - read.start)
    return taps.astype(np.int32), read


def taps_of(spec: Convolution, lengths: Sequence[int]) -> NDArray[np.int32]:
    """The rows that all outputs read, for packed sequences of these lengths."""
    own = {n: piece_taps(spec, range(spec.output_length(n)), n)[0] for n in set(lengths)}
    counts = [len(own[length]) for length in lengths]
    taps = np.concatenate([own[length] for length in lengths])
    return np.where(taps < 0, taps, taps + np.repeat(offsets_of(lengths)[:-1], counts)[:, None])


def _run_in_pieces(
    runner: Runner,
    piece_bytes: int,
    program: str,
    convolutions: Sequence[Convolution],
    frames: Floats,
    constants: Mapping[str, Any],
) -> Floats:
    lengths = [len(frames)]
    for spec in convolutions:
        lengths.append(spec.output_length(lengths[-1]))
    result = np.empty((lengths[-1], runner.programs[program].outputs["hidden"].width), np.float32)
    step = _piece_frames(convolutions, frames.shape[1], piece_bytes)
    for start in range(0, len(result), step):
        rows, inputs = range(start, min(start + step, len(result))), dict(constants)
        for index, spec in reversed(list(enumerate(convolutions))):
            inputs[f"taps.{index}"], rows = piece_taps(spec, rows, lengths[index])
        inputs["zeros"] = np.zeros(len(inputs["taps.0"]), np.int32)
        piece = _run(runner, program, frames[rows.start : rows.stop], inputs)
        if len(piece) == len(result):
            return piece
        result[start : start + step] = piece
    return result


def _piece_frames(convolutions: Sequence[Convolution], channels: int, piece_bytes: int) -> int:
    """How many frames of the last convolution's output to compute in one run."""
    widest = 1
    for index, spec in enumerate(convolutions):
        rows = math.prod(later.stride for later in convolutions[index + 1 :])
        widest = max(widest, 4 * rows * spec.kernel * channels // spec.groups)
        channels = spec.width
    return max(_MIN_PIECE_FRAMES, piece_bytes // widest)


class _TimeNorm:
    """The first convolution is linear, so its channels' statistics follow from its patches'."""

    def __init__(self, checkpoint: Checkpoint, spec: Convolution) -> None:
        weights = dict(checkpoint.weights.items())

        def read(part: str) -> NDArray[np.float64]:
            return weights[f"audio.convolutions.0.{part}"].array().astype(np.float64)

        assert spec.norm
        self._spec, self._epsilon = spec, spec.norm.epsilon
        self._filters = read("weight").transpose(0, 2, 1).reshape(spec.width, -1)
        self._bias = read("bias") if spec.bias else np.zeros(spec.width)
        self._gain, self._shift = read("norm.weight"), read("norm.bias")

    def affine(self, frames: Floats) -> NDArray[Any]:
        """Each channel's scale, then each one's shift."""
        count, depth = self._spec.output_length(len(frames)), self._filters.shape[1]
        sums, products = np.zeros(depth), np.zeros((depth, depth))
        for start in range(0, count, _STATISTICS_ROWS):
            outputs = range(start, min(start + _STATISTICS_ROWS, count))
            taps, read = piece_taps(self._spec, outputs, len(frames))
            with_zero_row = np.pad(frames[read.start : read.stop], ((0, 1), (0, 0)))
            patches = with_zero_row.astype(np.float64)[taps].reshape(-1, depth)
            sums += patches.sum(axis=0)
            # Not BLAS, whose rounding depends on its count of threads.
            products += np.einsum("ti,tj->ij", patches, patches)
        mean = sums / count
        covariance = products / count - np.outer(mean, mean)
        variance = (np.einsum("ci,ij->cj", self._filters, covariance) * self._filters).sum(axis=1)
        scale = self._gain / np.sqrt(np.maximum(variance, 0) + self._epsilon)
        means = (self._filters * mean).sum(axis=1) + self._bias
        return np.concatenate([scale, self._shift - means * scale])
