"""Marian's `.npz` models."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import yaml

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
from tolka_converters.frameworks import npz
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
    only,
    with_subwords,
)
from tolka_converters.frameworks.settings import Settings, read_yaml
from tolka_converters.pieces import read_pieces

_CONFIG = "special:model.yml"
_UNSUPPORTED = (
    "right-left",
    "transformer-disable-position-embeddings",
    "transformer-no-projection",
    "transformer-pool",
    "transformer-tied-layers",
    "lemma-dim-emb",
    "factors-dim-emb",
    "ulr",
)


class MarianReader(Reader):
    reads_single_files = True

    def recognizes(self, files: ModelFiles) -> bool:
        return bool(_models(files))

    def read(self, files: ModelFiles) -> Checkpoint:
        name = only(files, _models(files), "Marian model")
        return read_marian(files, name, [(files, found) for found in _vocabularies(files, name)])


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


def _models(files: ModelFiles) -> list[str]:
    names = [name for name in candidates(files, "*.npz") if not name.endswith(".optimizer.npz")]
    return [name for name in names if npz.holds(files, name, _CONFIG)]


def _vocabularies(files: ModelFiles, model: str) -> list[str]:
    for name in filter(files.has, (f"{model}.decoder.yml", "decoder.yml", f"{model}.yml")):
        if listed := read_yaml(files, name).get("vocabs", []):
            return [beside(files, path) for path in listed]
    found = [name for name in files.names() if re.search(r"vocab.*\.(ya?ml|spm)$", name)]
    if len(found) != 1:
        raise ModelError(
            f"Cannot tell which vocabularies belong to '{files.label}'. List them under `vocabs` "
            "in a decoder.yml beside it, or convert it with --vocab_paths."
        )
    return found


def read_marian(files: ModelFiles, name: str, vocabularies: Sequence[File]) -> Checkpoint:
    if not npz.holds(files, name, _CONFIG):
        raise files.damaged(name, f"it lacks {_CONFIG}, which every Marian model has")
    tensors = npz.read_tensors(files, name, skip=_CONFIG)
    settings = read_yaml(files, name, npz.read_array(files, name, _CONFIG).tobytes().rstrip(b"\0"))
    settings.require("type", "transformer")
    settings.require("transformer-decoder-autoreg", "self-attention")
    settings.require("transformer-attention-mask", "default")
    settings.forbid(*_UNSUPPORTED)

    sides = {"source.spm": vocabularies[0], "target.spm": vocabularies[-1]}
    pieces = {side: f.read(stored) for side, (f, stored) in sides.items() if stored[-4:] == ".spm"}
    model = _Marian(files.with_contents(pieces) if pieces else with_subwords(files), tensors)
    encoder, decoder = model.stack("encoder", settings), model.stack("decoder", settings)
    output = "decoder_ff_logit_out"
    stored = model.optional(f"{output}_W", 2)
    weight = stored.transposed() if stored else model.optional(f"{output}_Wt", 2)
    head = model.head(weight, model.optional(f"{output}_b"))
    layer = str(settings.values.get("transformer-guided-alignment-layer", "last"))
    reported = ReportedAttention(int(layer[:9]) - 1 if layer.isdecimal() else -1)
    source, target = (_read_vocabulary(*side) for side in sides.values())
    return model.checkpoint(
        ModelSpec(encoder, decoder, head, reported_attention=reported),
        target,
        [source],
        decoder_start=target.eos,
        add_source_eos=True,
    )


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
        names = [_names(f"{side}_l{i}", style.pre_norm) for i in self.depth(f"{side}_l", 1)]
        last = self.norm(f"{side}.norm", f"{side}_top_ln_{{}}", style) if top else None
        return Stack(embedding.tokens.width, embedding, self.layers(side, names, style), last)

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
