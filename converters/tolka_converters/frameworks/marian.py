"""Marian's models, with Bergamot's and Firefox's students among them."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import yaml

from tolka.checkpoint import Checkpoint, Reader
from tolka.files import ModelFiles
from tolka.program import Activation
from tolka.spec import (
    BlockLayer,
    CrossAttention,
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
from tolka_converters.frameworks import npz
from tolka_converters.frameworks.assembly import (
    Assembly,
    AttentionNames,
    FeedForwardNames,
    LayerNames,
    Style,
)
from tolka_converters.frameworks.finding import File, StrPath, file_at, only, with_subwords
from tolka_converters.frameworks.marian_binary import CONFIG, read_binary
from tolka_converters.frameworks.marian_files import find_models, find_vocabularies, unzipped
from tolka_converters.frameworks.marian_shortlist import FilesWithShortlist
from tolka_converters.frameworks.settings import Settings, read_yaml
from tolka_converters.pieces import read_pieces
from tolka_models.transformer import Ssru

_UNSUPPORTED = (
    "right-left",
    "transformer-disable-position-embeddings",
    "transformer-no-projection",
    "transformer-pool",
    "transformer-rnn-projection",
    "transformer-tied-layers",
    "lemma-dim-emb",
    "factors-dim-emb",
    "ulr",
)


class MarianReader(Reader):
    reads_single_files = True

    def recognizes(self, files: ModelFiles) -> bool:
        return bool(find_models(files))

    def read(self, files: ModelFiles) -> Checkpoint:
        name = only(files, find_models(files), "Marian model")
        vocabularies = [(files, found) for found in find_vocabularies(files, name)]
        return read_marian(files, name, vocabularies)


class MarianConverter(Converter):
    """`vocab_paths` has the source's vocabulary first and the target's last."""

    def __init__(self, model_path: StrPath, vocab_paths: Sequence[StrPath]) -> None:
        self._model_path = model_path
        self._vocab_paths = vocab_paths

    def read(self) -> Checkpoint:
        files, name = file_at(self._model_path)
        if not self._vocab_paths:
            raise ValueError("vocab_paths is empty: give the source's and the target's vocabulary")
        return read_marian(files, name, [file_at(path) for path in self._vocab_paths])


def _read_model(files: ModelFiles, name: str) -> tuple[dict[str, Weight], Settings]:
    files, name = unzipped(files, name)
    if name.endswith(".bin"):
        tensors, text = read_binary(files, name)
    elif npz.holds(files, name, CONFIG):
        tensors = npz.read_tensors(files, name, skip=CONFIG)
        text = npz.read_array(files, name, CONFIG).tobytes()
    else:
        raise files.damaged(name, f"it lacks {CONFIG}, which every Marian model has")
    return tensors, read_yaml(files, name, text.rstrip(b"\0"))


def read_marian(files: ModelFiles, name: str, vocabularies: Sequence[File]) -> Checkpoint:
    tensors, settings = _read_model(files, name)
    settings.require("type", "transformer")
    settings.require("transformer-decoder-autoreg", "self-attention", "rnn")
    settings.require("transformer-attention-mask", "default")
    settings.forbid(*_UNSUPPORTED)

    sides = {"source.spm": unzipped(*vocabularies[0]), "target.spm": unzipped(*vocabularies[-1])}
    pieces = {
        side: holder.read(stored)
        for side, (holder, stored) in sides.items()
        if stored.endswith(".spm")
    }
    model = _Marian(files.with_contents(pieces) if pieces else with_subwords(files), tensors)
    encoder, decoder = model.stack("encoder", settings), model.stack("decoder", settings)
    output = "decoder_ff_logit_out"
    stored = model.optional(f"{output}_W", 2)
    weight = stored.transposed() if stored else model.optional(f"{output}_Wt", 2)
    head = model.head(weight, model.optional(f"{output}_b"))
    layer = str(settings.values.get("transformer-guided-alignment-layer", "last"))
    reported = ReportedAttention(int(layer[:9]) - 1 if layer.isdecimal() else -1)
    source, target = (_read_vocabulary(*side) for side in sides.values())
    model.files = FilesWithShortlist(model.files, name, source, target)
    checkpoint = model.checkpoint(
        ModelSpec(encoder, decoder, head, reported_attention=reported),
        target,
        [source],
        decoder_start=target.eos,
        add_source_eos=True,
    )
    # Marian's own int8 leaves the embeddings, which may be most of the model, as floats.
    is_int8 = any(tensor.encoding == "int8" for tensor in tensors.values())
    return replace(checkpoint, saved_type="int8_float32") if is_int8 else checkpoint


class _Marian(Assembly):
    def dense_tensors(self, stored: str) -> tuple[Weight, Weight | None]:
        return self.take(stored, 2).transposed(), self.optional(stored.replace("_W", "_b"))

    def norm_tensors(self, stored: str) -> tuple[Weight, Weight | None]:
        return self.take(stored.format("scale"), 1), self.optional(stored.format("bias"))

    def stack(self, side: str, settings: Settings) -> Stack:
        # Dropout (d) does nothing here; the other steps are to add (a) and to normalise (n).
        before, after, top, embedded = (
            settings.get(f"transformer-{key}", default).replace("d", "")
            for key, default in [
                ("preprocess", ""),
                ("postprocess", "dan"),
                ("postprocess-top", ""),
                ("postprocess-emb", "d"),
            ]
        )
        if (before, after) not in [("", "an"), ("n", "a")] or {top, embedded} - {"", "n"}:
            raise settings.unsupported(f"the processing steps {(before, after, top, embedded)}")
        style = Style(
            settings.count("transformer-heads"),
            _activation(settings),
            pre_norm=bool(before),
            epsilon=1e-6,
        )
        embedding = self._embedding(side, settings)
        if embedded:
            norm = self.norm(f"{side}.embedding.norm", f"{side}_emb_ln_{{}}_pre", style)
            embedding = replace(embedding, norm=norm)
        last = self.norm(f"{side}.norm", f"{side}_top_ln_{{}}", style) if top else None
        stored = [f"{side}_l{i}" for i in self.depth(f"{side}_l", 1)]
        if side == "decoder" and settings.get("transformer-decoder-autoreg", "") == "rnn":
            settings.choice("dec-cell", {"ssru": None}, "gru")
            if style.pre_norm:
                raise settings.unsupported("an SSRU decoder with norms before its blocks")
            blocks = tuple(self._ssru_layer(i, layer, style) for i, layer in enumerate(stored))
            return Stack(embedding.tokens.width, embedding, (), last, block_layers=blocks)
        names = [_names(layer, style.pre_norm) for layer in stored]
        return Stack(embedding.tokens.width, embedding, self.layers(side, names, style), last)

    def _ssru_layer(self, index: int, stored: str, style: Style) -> BlockLayer:
        name, names = f"decoder.layers.{index}", _names(stored, style.pre_norm)
        self.dense(f"{name}.ssru.input", f"{stored}_rnn_W")
        self.dense(f"{name}.ssru.forget", f"{stored}_rnn_Wf")
        norms = self._norms(f"{name}.ssru", f"{stored}_rnn_ffn_ln_{{}}", style)
        assert names.cross_attention
        cross = self._attention(f"{name}.cross_attention", names.cross_attention, style, None)
        feed_forward = self._feed_forward(f"{name}.feed_forward", names.feed_forward, style)
        return BlockLayer((Ssru(norms=norms), CrossAttention(**vars(cross)), feed_forward))

    def _embedding(self, side: str, settings: Settings) -> Embedding:
        stored = self.optional(f"{side}_Wemb", 2) or self.take("Wemb", 2)
        tokens = self.table(f"{side}.embedding.tokens", stored)
        positions: LearnedPositions | SinusoidalPositions
        if learned := self.optional("Wpos", 2):
            positions = LearnedPositions(self.table(f"{side}.embedding.positions", learned).size)
        else:
            positions = SinusoidalPositions(max(1, tokens.width // 2 - 1))
        scale = math.sqrt(tokens.width)
        return Embedding(tokens, scale=scale, zero_first=side == "decoder", positions=positions)


def _activation(settings: Settings) -> Activation:
    # Later builds of Marian compute GELU exactly, and earlier ones approximate it.
    version = [int(number) for number in re.findall(r"\d{1,9}", settings.get("version", ""))[:3]]
    gelu = Activation.GELU if version > [1, 12, 0] else Activation.GELU_SIGMOID
    known = {"relu": Activation.RELU, "swish": Activation.SILU, "gelu": gelu}
    return settings.choice("transformer-ffn-activation", known, "swish")


def _names(layer: str, pre_norm: bool) -> LayerNames:
    norm = "ln_{}_pre" if pre_norm else "ln_{}"

    def attention(kind: str) -> AttentionNames:
        block = f"{layer}_{kind}_W"
        return AttentionNames(f"{block}o_{norm}", *(block + part for part in "qkvo"))

    return LayerNames(
        attention("self"),
        FeedForwardNames(f"{layer}_ffn_ffn_{norm}", f"{layer}_ffn_W1", f"{layer}_ffn_W2"),
        attention("context") if layer.startswith("decoder") else None,
    )


def _read_vocabulary(files: ModelFiles, name: str) -> Vocabulary:
    if name.endswith(".spm"):
        tokens = read_pieces(files, name)
    elif name.endswith((".yml", ".yaml")):
        tokens = _listed_tokens(files, name)
    else:
        tokens = files.read_lines(name)
    return Vocabulary(tokens, unk="<unk>", bos="<s>", eos="</s>")


def _listed_tokens(files: ModelFiles, name: str) -> list[str]:
    """The lines are `token: id`, but many such files are not valid YAML as a whole."""
    tokens: dict[int, str] = {}
    pending = ""
    for number, line in enumerate(files.read_lines(name), 1):
        token, _, index = line.rpartition(":")
        if line.startswith("? "):
            pending = line[2:]
        elif index.strip().isdecimal() and len(index) < 20:
            tokens[int(index)], pending = _unquoted(token or pending), ""
        elif line.strip() not in ("", "---", "...") and not line.startswith("#"):
            raise files.damaged(name, f"line {number} is not `token: id`")
    if sorted(tokens) != list(range(len(tokens))):
        raise files.damaged(name, "its ids do not count up from 0")
    return [tokens[index] for index in range(len(tokens))]


def _unquoted(token: str) -> str:
    if len(token) < 2 or token[0] != token[-1] or token[0] not in "'\"":
        return token
    if token[0] == "'":
        return token[1:-1].replace("''", "'")
    with suppress(yaml.YAMLError, ValueError):
        if "\\" in token:
            return str(yaml.safe_load(token))
    return token[1:-1]
