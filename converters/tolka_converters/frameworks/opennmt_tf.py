"""OpenNMT-tf's model folders, of version 2."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

from tolka.checkpoint import Checkpoint, Reader
from tolka.errors import ModelError
from tolka.files import ModelFiles
from tolka.program import Activation
from tolka.spec import (
    Embedding,
    LearnedPositions,
    ModelSpec,
    ReportedAttention,
    SinusoidalPositions,
    Stack,
)
from tolka.vocabulary import Vocabulary
from tolka.weights import Weight
from tolka_converters.converter import Converter
from tolka_converters.frameworks.assembly import (
    Assembly,
    AttentionNames,
    FeedForwardNames,
    LayerNames,
    Style,
)
from tolka_converters.frameworks.finding import (
    File,
    StrPath,
    beside,
    candidates,
    file_at,
    for_sides,
    local,
    with_subwords,
)
from tolka_converters.frameworks.opennmt_tf_description import catalog_settings, read_description
from tolka_converters.frameworks.settings import Settings, read_yaml
from tolka_converters.frameworks.tensorflow_bundle import index_file, read_bundle

_DESCRIPTION = "model_description.py"
_INPUTTER = "model/examples_inputter"
_ACTIVATIONS = {
    "relu": Activation.RELU,
    "gelu": Activation.GELU_TANH,
    "silu": Activation.SILU,
    "swish": Activation.SILU,
}
_MERGES: dict[str, Literal["concatenate", "add"]] = {
    "ConcatReducer": "concatenate",
    "SumReducer": "add",
}
_REPORTED_HEADS = {"FIRST_HEAD_LAST_LAYER": 1, "AVERAGE_LAST_LAYER": 0, "NONE": 1}
_POSITIONS = {"SinusoidalPositionEncoder": True, "PositionEmbedder": False, "None": False}


class OpenNMTTFReader(Reader):
    reads_single_files = True

    def recognizes(self, files: ModelFiles) -> bool:
        return files.has(_DESCRIPTION) and bool(candidates(files, "*.index"))

    def read(self, files: ModelFiles) -> Checkpoint:
        configs = [read_yaml(files, n) for n in files.names() if n.endswith((".yml", ".yaml"))]
        data = {key: value for config in configs for key, value in config.get("data", {}).items()}
        if not any(str(key).endswith("vocabulary") for key in data):
            source, target = for_sides(files, [name for name in files.names() if "vocab" in name])
            data |= {"source_vocabulary": source, "target_vocabulary": target}
        options = read_description(files, _DESCRIPTION)
        return _read(files, options, data, lambda path: (files, beside(files, path)))


class OpenNMTTFConverter(Converter):
    """Takes an initialized model of OpenNMT-tf. `from_config` needs no such object."""

    def __init__(self, model: Any) -> None:
        self._read: Callable[[], Checkpoint] = partial(_read_live, model)

    @classmethod
    def from_config(
        cls,
        config: StrPath | Mapping[str, Any],
        auto_config: bool = False,
        checkpoint_path: StrPath | None = None,
        model: str | None = None,
    ) -> OpenNMTTFConverter:
        """`model` is a name in the catalog or a description's path, if `model_dir` has none.

        What `auto_config` adds are settings for training, so a conversion is the same without it.
        """
        converter = cls(None)
        converter._read = partial(_read_configured, config, checkpoint_path, model)
        return converter

    @classmethod
    def from_flags(  # type: ignore[override]
        cls,
        source: StrPath | None,
        /,
        config: StrPath | None = None,
        auto_config: bool = False,
        model_type: str | None = None,
        src_vocab: StrPath | None = None,
        tgt_vocab: StrPath | None = None,
    ) -> Converter:
        values = read_yaml(*file_at(config)).values if config else {}
        paths = {"source_vocabulary": src_vocab, "target_vocabulary": tgt_vocab}
        values["data"] = (values.get("data") or {}) | {
            key: path for key, path in paths.items() if path
        }
        return cls.from_config(values, auto_config, source, model_type)

    def read(self) -> Checkpoint:
        return self._read()


def _read_configured(
    config: StrPath | Mapping[str, Any], checkpoint: StrPath | None, model: str | None
) -> Checkpoint:
    values = config if isinstance(config, Mapping) else read_yaml(*file_at(config)).values
    settings = Settings("the configuration", values)
    if not (path := checkpoint or settings.get("model_dir", "")):
        raise ValueError("Give the checkpoint's path, or a configuration with a model_dir")
    files = local(f"{path}.index" if Path(f"{path}.index").is_file() else path)
    if not model and not settings.get("data", {}):
        return OpenNMTTFReader().read(files)
    if model and (known := catalog_settings(model)) is not None:
        options = Settings(files.label, known)
    elif model:
        options = read_description(*file_at(model))
    else:
        home = files if files.has(_DESCRIPTION) else local(settings.get("model_dir", path))
        options = read_description(home, _DESCRIPTION)
    return _read(files, options, settings.get("data", {}), file_at)


def _read_live(model: Any) -> Checkpoint:
    import tensorflow as tf

    if not model.built:
        model.create_variables()
    with tempfile.TemporaryDirectory() as folder:
        tf.train.Checkpoint(model=model).write(f"{folder}/ckpt")
        contents = {path.name: path.read_bytes() for path in Path(folder).iterdir()}
    source, files = model.features_inputter, ModelFiles(type(model).__name__, contents=contents)
    inputters = getattr(source, "inputters", [source])
    data = {f"source_{i}_vocabulary": each.vocabulary_file for i, each in enumerate(inputters, 1)}
    data["target_vocabulary"] = (model.labels_inputter or source).vocabulary_file
    data["source_sequence_controls"] = {
        "start": inputters[0].mark_start,
        "end": inputters[0].mark_end,
    }
    stacks = [stack for stack in (getattr(model, "encoder", None), model.decoder) if stack]
    options, *others = (Settings(files.label, _live_settings(stack)) for stack in stacks)
    if any(other.values != options.values for other in others):
        raise options.unsupported("an encoder and a decoder with different settings")
    options.values["attention_reduction"] = model.decoder.attention_reduction.name
    if len(inputters) > 1:
        options.values["reducer"] = type(source.reducer).__name__
    return _read(files, options, data, file_at)


def _live_settings(stack: Any) -> dict[str, Any]:
    layer, positions = stack.layers[0], stack.position_encoder
    return {
        "num_heads": layer.self_attention.layer.num_heads,
        "ffn_activation": layer.ffn.layer.inner.activation.__name__,
        "position_encoder_class": type(positions).__name__ if positions else "None",
    }


def _read(
    files: ModelFiles, options: Settings, data: Mapping[str, Any], find: Callable[[Any], File]
) -> Checkpoint:
    tensors = read_bundle(files, index_file(files))
    own = {w.name: w for w in tensors.values() if w.name.startswith("model/")}
    translates = any(name.startswith("model/encoder/") for name in own)
    model = _OpenNMTTF(with_subwords(files, starts=not translates), own)
    model.ignore("*/.OPTIMIZER_SLOT/*")
    source, target = f"{_INPUTTER}/features_inputter", f"{_INPUTTER}/labels_inputter/embedding"
    inputs = [f"{source}/embedding" if translates else f"{_INPUTTER}/embedding"]
    if f"{source}/inputters/0/embedding" in own:
        inputs = [f"{source}/inputters/{i}/embedding" for i in model.depth(f"{source}/inputters/")]
    encoder = model.stack("encoder", inputs, options, cross=False) if translates else None
    outputs = [target if target in own else inputs[0]]
    decoder = model.stack("decoder", outputs, options, cross=translates)
    kernel = model.optional("model/decoder/output_layer/kernel", 2)
    head = model.head(
        kernel and kernel.transposed(), model.optional("model/decoder/output_layer/bias")
    )
    heads = options.choice("attention_reduction", _REPORTED_HEADS, "FIRST_HEAD_LAST_LAYER")
    spec = ModelSpec(encoder, decoder, head, reported_attention=ReportedAttention(-1, heads))

    def vocabulary(*keys: str) -> Vocabulary:
        if not (path := next(filter(None, map(data.get, keys)), None)):
            raise ModelError(
                f"Cannot tell which file is the {keys[0]} of '{files.label}'. Copy the training's "
                "YAML configuration and vocabularies there, or convert it with --config."
            )
        folder, name = find(path)
        return Vocabulary([*folder.read_lines(name), "<unk>"], unk="<unk>", bos="<s>", eos="</s>")

    if not translates:
        return model.checkpoint(spec, vocabulary("vocabulary", "target_vocabulary"))
    marks = Settings(files.label, data).section("source_sequence_controls")
    return model.checkpoint(
        spec,
        vocabulary("target_vocabulary"),
        [vocabulary("source_vocabulary", f"source_{i + 1}_vocabulary") for i in range(len(inputs))],
        decoder_start="<s>",
        add_source_bos=marks.get("start", False),
        add_source_eos=marks.get("end", False),
    )


class _OpenNMTTF(Assembly):
    def dense_tensors(self, stored: str) -> tuple[Weight, Weight | None]:
        return self.take(f"{stored}/kernel", 2).transposed(), self.optional(f"{stored}/bias")

    def norm_tensors(self, stored: str) -> tuple[Weight, Weight | None]:
        return self.take(f"{stored}/gamma", 1), self.take(f"{stored}/beta", 1)

    def stack(self, side: str, inputs: Sequence[str], options: Settings, *, cross: bool) -> Stack:
        name, stored = f"{side}.embedding", f"model/{side}"
        tokens, *features = (
            self.table(f"{name}.features.{i - 1}" if i else f"{name}.tokens", self.take(table, 2))
            for i, table in enumerate(inputs)
        )
        merge = options.choice("reducer", _MERGES, None) if features else "add"
        width = tokens.width + sum(table.width for table in features if merge == "concatenate")
        # Positions count from 1.
        positions: LearnedPositions | SinusoidalPositions | None = None
        if learned := self.optional(f"{stored}/position_encoder/position_embedding", 2):
            positions = LearnedPositions(self.table(f"{name}.positions", learned).size - 1, 1)
        elif options.choice("position_encoder_class", _POSITIONS, "SinusoidalPositionEncoder"):
            positions = SinusoidalPositions(width // 2 - 1, 1)
        embedding = Embedding(tokens, tuple(features), merge, math.sqrt(width), positions=positions)
        style = Style(
            options.count("num_heads", 8),
            options.choice("ffn_activation", _ACTIVATIONS, "relu"),
            pre_norm=f"{stored}/layer_norm/gamma" in self.tensors,
            epsilon=1e-3,
        )
        prefix = f"{stored}/layers/"
        names = [self._names(f"{prefix}{i}", style.pre_norm, cross) for i in self.depth(prefix)]
        last = self.norm(f"{side}.norm", f"{stored}/layer_norm", style) if style.pre_norm else None
        return Stack(width, embedding, self.layers(side, names, style), last)

    def _names(self, layer: str, pre_norm: bool, cross: bool) -> LayerNames:
        norm = "input_layer_norm" if pre_norm else "output_layer_norm"

        def attention(block: str) -> AttentionNames:
            parts = [f"linear_{part}" for part in ("queries", "keys", "values", "output")]
            if f"{block}/layer/relative_position_keys" in self.tensors:
                parts += ["relative_position_keys", "relative_position_values"]
            return AttentionNames(f"{block}/{norm}", *(f"{block}/layer/{part}" for part in parts))

        network = f"{layer}/ffn"
        return LayerNames(
            attention(f"{layer}/self_attention"),
            FeedForwardNames(
                f"{network}/{norm}", f"{network}/layer/inner", f"{network}/layer/outer"
            ),
            attention(f"{layer}/attention/0") if cross else None,
        )
