"""Silero VAD's family, and the files that its weights are published in."""

from __future__ import annotations

import math
import os
import re
import struct
from collections.abc import Mapping

import numpy as np

from tolka.checkpoint import Checkpoint, Family
from tolka.errors import ModelError
from tolka.files import ModelFiles, locate
from tolka.plugin import registry
from tolka.program import Activation, Builder, Program
from tolka.spec import ModelSpec
from tolka.spec.audio import AudioEncoder, Convolution
from tolka.vocabulary import Vocabulary
from tolka.weights import Computed, Weight, WeightSet, constant
from tolka_converters.converter import Converter
from tolka_converters.safetensors_file import read_safetensors
from tolka_speech._ops import lstm
from tolka_speech._programs import AudioBlocks
from tolka_speech._silero_reader import GGML_START

FFT = 256
_WIDTH = 128
_MOST_AXES = 4
ENCODER = AudioEncoder(
    FFT // 2 + 1,
    _WIDTH,
    tuple(
        Convolution(width, 3, stride, 1, 1, activation=Activation.RELU)
        for width, stride in ((128, 1), (64, 2), (64, 2), (_WIDTH, 1))
    ),
)
"""Versions 5 and 6 at 16 kHz. No file states these sizes."""

# Each part's names in the safetensors file, the ONNX and ggml files, and CTranslate2's format.
_NAMES = {
    "stft.weight": r"stft(_conv\.weight|\.forward_basis_buffer|\.weight)",
    r"lstm.\2": r"(lstm_cell|decoder\.rnn|lstm)\.((weight|bias)_[ih]h)",
    r"head.\2": r"(final_conv|decoder\.decoder\.2|decoder)\.(weight|bias)",
    **{
        rf"audio.convolutions.{i}.\2": rf"(conv{i + 1}|encoder.{i}.reparam_conv|encoder_{i}).(\w+)"
        for i in range(len(ENCODER.convolutions))
    },
}


class SileroFamily(Family):
    name = "silero-vad"

    def checkpoint(self, files: ModelFiles, tensors: Mapping[str, Weight]) -> Checkpoint:
        """From tensors under any of their published names."""
        weights = {}
        for stored, tensor in tensors.items():
            name = re.sub(r"^_?model\.", "", stored).replace("/", ".")
            found = (m.expand(new) for new, old in _NAMES.items() if (m := re.fullmatch(old, name)))
            name = next(found, name)
            # The files differ in the axes of length 1 that these keep.
            shapes = {"stft.weight": (FFT + 2, FFT), "head.weight": (1, _WIDTH), "head.bias": (1,)}
            weights[name] = tensor.reshaped(*shapes[name]) if name in shapes else tensor
        return Checkpoint(files, self, ModelSpec(audio=ENCODER), WeightSet(weights), Vocabulary([]))

    def build(self, spec: ModelSpec, weights: WeightSet) -> Mapping[str, Program]:
        """Nothing is quantized: the model is tiny, and its input has a very wide range."""
        first = AudioBlocks(Builder(), weights)
        spectra = first.dense(first.frames(FFT), "stft", FFT + 2, bias=False, quantize=False)
        first.builder.output("spectra", spectra)

        blocks = AudioBlocks(builder := Builder(), weights)
        x = blocks.frames(ENCODER.channels)
        for index, each in enumerate(ENCODER.convolutions):
            taps, name = blocks.taps(index, each.kernel), f"audio.convolutions.{index}"
            x = blocks.convolution(x, taps, name, each, quantize=False)
        take, gates = weights.take, 4 * _WIDTH
        first_bias, second_bias = (take(f"lstm.bias_{side}", gates) for side in ("ih", "hh"))
        bias = Computed(first_bias.name, [gates], lambda: first_bias.array() + second_bias.array())
        x = builder.linear(x, take("lstm.weight_ih", gates, _WIDTH), bias, quantize=False)
        x = lstm(builder, x, take("lstm.weight_hh", gates, _WIDTH).transposed())
        x = blocks.dense(builder.activate(x, Activation.RELU), "head", 1, bias=True, quantize=False)
        builder.output("probabilities", builder.activate(x, Activation.SIGMOID))
        return {"audio.spectra": first.builder.build(), "audio.speech": builder.build()}


def read_file(files: ModelFiles) -> Checkpoint:
    assert files.chosen
    readers = {".onnx": _read_onnx, ".safetensors": read_safetensors}
    read = readers.get(os.path.splitext(files.chosen)[1], _read_ggml)
    family = registry().families[SileroFamily.name].get()
    assert isinstance(family, SileroFamily)
    if not (tensors := read(files, files.chosen)):
        raise files.damaged(files.chosen, "it holds no weights")
    return family.checkpoint(files, tensors)


class SileroVADConverter(Converter):
    """Converts Silero VAD at 16 kHz from its safetensors, ONNX or ggml file."""

    def __init__(self, model_path: str | os.PathLike[str]) -> None:
        self._model_path = model_path

    def read(self) -> Checkpoint:
        files = locate(self._model_path, ())
        if not files.chosen:
            raise ModelError(f"'{files.label}' is a folder. Name Silero VAD's file of weights.")
        return read_file(files)


def _read_ggml(files: ModelFiles, name: str) -> dict[str, Weight]:
    """After a header, each tensor has its rank, name's length, type, sizes, name and values."""
    data, tensors = files.read(name), {}
    if not data.startswith(GGML_START):
        raise files.damaged(name, "it is not Silero VAD in a known format")
    # The version, chunk and context, the count of convolutions and their sizes, and four widths.
    at = len(GGML_START) + 4 * (6 + 3 * len(ENCODER.convolutions) + 4)
    try:
        while at < len(data):
            rank, length, kind = struct.unpack_from("<3I", data, at)
            if rank > _MOST_AXES:
                raise ValueError
            shape = struct.unpack_from(f"<{rank}I", data, at + 12)[::-1]
            at += 12 + 4 * rank + length
            values = np.frombuffer(data, ("<f4", "<f2")[kind], math.prod(shape), at)
            label = data[at - length : at].decode()
            tensors[label] = constant(label, values.reshape(shape or 1))
            at += values.nbytes
    except (struct.error, ValueError, IndexError, OverflowError):
        raise files.damaged(name, "a tensor is cut short or malformed") from None
    return tensors


def _read_onnx(files: ModelFiles, name: str) -> dict[str, Weight]:
    try:
        import onnx
    except ImportError:
        raise ImportError(
            "Reading Silero VAD's ONNX file needs: pip install onnx. Its safetensors file does not."
        ) from None
    from google.protobuf.message import DecodeError

    try:
        graph = onnx.load_from_string(files.read(name)).graph
    except DecodeError:
        raise files.damaged(name, "it is not an ONNX model") from None
    # A damaged name comes as bytes.
    weights = [t for t in graph.initializer if str(t.name).startswith("model.")]
    if graph.node and not weights:
        raise ModelError(
            f"'{name}' is an export of Silero VAD that Tolka does not read. Take "
            "silero_vad_16k_op15.onnx or silero_vad_16k.safetensors."
        )
    try:
        # onnx would read those from the working directory.
        if any(t.data_location == t.EXTERNAL for t in weights):
            raise files.damaged(name, "its weights lie in another file")
        return {t.name: constant(t.name, onnx.numpy_helper.to_array(t)) for t in weights}
    except (ValueError, TypeError, KeyError):
        raise files.damaged(name, "a tensor is cut short or malformed") from None
