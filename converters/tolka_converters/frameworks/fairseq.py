"""Fairseq's checkpoints: translation models, BART and language models."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace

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
    equal_part,
)
from tolka_converters.frameworks.fairseq_options import added_tokens, read_options
from tolka_converters.frameworks.finding import (
    StrPath,
    beside,
    file_at,
    local,
    with_subwords,
)
from tolka_converters.frameworks.settings import Settings
from tolka_converters.frameworks.torch_archive import state_tensors
from tolka_converters.frameworks.training import holds_any, load_checkpoint

_ARCHITECTURES = ("transformer", "multilingual_transformer", "bart", "mbart")
_ACTIVATIONS = {
    "relu": Activation.RELU,
    "gelu": Activation.GELU,
    "gelu_fast": Activation.GELU_TANH,
    "gelu_accurate": Activation.GELU_TANH,
    "swish": Activation.SILU,
    "tanh": Activation.TANH,
}
_UNSUPPORTED = (
    "adaptive_input",
    "adaptive_softmax_cutoff",
    "character_embeddings",
    "cross_self_attention",
    "lang_tok_replacing_bos_eos",
    "no_cross_attention",
    "no_token_positional_embeddings",
)
_FUSED = ("q_proj", "k_proj", "v_proj")
_FIRST_POSITION = 2
"""Positions are counted on from the id of the padding token."""


@dataclass(frozen=True)
class _Choices:
    """What a converter's arguments may decide in place of the checkpoint."""

    data_dir: StrPath | None = None
    source_lang: str | None = None
    target_lang: str | None = None
    fixed_dictionary: StrPath | None = None
    no_default_special_tokens: bool = False
    user_dir: StrPath | None = None


class FairseqReader(Reader):
    reads_single_files = True

    def recognizes(self, files: ModelFiles) -> bool:
        return holds_any(files, "args", "cfg")

    def read(self, files: ModelFiles) -> Checkpoint:
        return _read(files, _Choices())


class FairseqConverter(Converter):
    """`user_dir` admits an architecture of any name, but its code is not run.

    No checkpoint needs `unsafe_deserialization`: pickled objects are read as data.
    """

    def __init__(
        self,
        model_path: StrPath,
        data_dir: StrPath,
        source_lang: str | None = None,
        target_lang: str | None = None,
        fixed_dictionary: StrPath | None = None,
        no_default_special_tokens: bool = False,
        user_dir: StrPath | None = None,
        unsafe_deserialization: bool = False,
    ) -> None:
        self._model_path = model_path
        self._choices = _Choices(
            data_dir,
            source_lang,
            target_lang,
            fixed_dictionary,
            no_default_special_tokens,
            user_dir,
        )

    def read(self) -> Checkpoint:
        return _read(local(self._model_path), self._choices)


def _read(files: ModelFiles, choices: _Choices) -> Checkpoint:
    name, saved = load_checkpoint(files)
    options = read_options(files, name, saved)
    architecture = options.get("arch", options.get("_name", ""))
    if not architecture.startswith(_ARCHITECTURES) and not choices.user_dir:
        raise options.unsupported(f"the architecture '{architecture}'")
    options.forbid(*_UNSUPPORTED)
    source_lang, target_lang = _languages(files, options, choices)
    tensors = state_tensors(saved.get("model"))
    if architecture.startswith("multilingual"):
        tensors = _one_pair(files, tensors, f"{source_lang}-{target_lang}")
    translates = any(key.startswith("encoder.") for key in tensors)

    subwords = with_subwords(files, source_lang, target_lang, starts=not translates)
    model = _Fairseq(subwords, tensors)
    model.ignore("*.version", "*._float_tensor", "classification_heads.*")
    # Version 0.12 keeps a second copy of each encoder layer, for a fused kernel.
    model.ignore("encoder.layers.*[0-9].[ifno]*_weight", "encoder.layers.*[0-9].[ifno]*_bias")
    encoder = model.stack("encoder", options, cross=False) if translates else None
    decoder = model.stack("decoder", options, cross=translates)
    output = model.optional("decoder.output_projection.weight", 2)
    head = model.head(output or model.optional("decoder.embed_out", 2))
    layer, heads = options.get("alignment_layer", -1), options.get("alignment_heads", 0)
    spec = ModelSpec(encoder, decoder, head, reported_attention=ReportedAttention(layer, heads))

    target = _dictionary(files, options, choices, target_lang, head.size)
    if not encoder:
        target.bos = "<s>" if options.get("add_bos_token", False) else "</s>"
        return model.checkpoint(spec, target)
    source = _dictionary(files, options, choices, source_lang, encoder.embedding.tokens.size)
    framed = not choices.no_default_special_tokens
    start = "</s>" if framed else None
    return model.checkpoint(spec, target, [source], decoder_start=start, add_source_eos=framed)


def _languages(files: ModelFiles, options: Settings, choices: _Choices) -> tuple[str, str]:
    """A training that was given no pair took it from the names of its data files."""
    names = (local(choices.data_dir) if choices.data_dir else files).names()
    pairs = {m.groups() for n in names if (m := re.match(r"\w+\.([^.-]+)-([^.-]+)\.", n))}
    source, target = pairs.pop() if len(pairs) == 1 else ("", "")
    return (
        choices.source_lang or options.get("source_lang", source),
        choices.target_lang or options.get("target_lang", target),
    )


def _one_pair(files: ModelFiles, tensors: dict[str, Weight], pair: str) -> dict[str, Weight]:
    prefix = f"models.{pair}."
    found = {key.removeprefix(prefix): w for key, w in tensors.items() if key.startswith(prefix)}
    if not found:
        pairs = sorted({key.split(".")[1] for key in tensors if key.startswith("models.")})
        raise ModelError(
            f"The model '{files.label}' holds the language pairs {', '.join(pairs)}. "
            "Convert it with --data_dir, and one of them as --source_lang and --target_lang."
        )
    return found


def _dictionary(
    files: ModelFiles, options: Settings, choices: _Choices, language: str, rows: int
) -> Vocabulary:
    if choices.fixed_dictionary:
        files, name = file_at(choices.fixed_dictionary)
    else:
        files = local(choices.data_dir) if choices.data_dir else files
        recorded = beside(files, options.values.get("fixed_dictionary"))
        name = next(filter(files.has, (recorded, f"dict.{language}.txt", "dict.txt")), "")
        if not name:
            raise ModelError(
                f"Found no dict.{language or 'LANGUAGE'}.txt or dict.txt for '{files.label}'. Copy "
                "the dictionaries beside the checkpoint, or convert it with --data_dir, "
                "--source_lang and --target_lang."
            )
    tokens = ["<s>", "<blank>", "</s>", "<unk>"]
    for number, line in enumerate(files.read_lines(name), 1):
        token, _, count = line.rstrip().removesuffix(" #fairseq:overwrite").rpartition(" ")
        if not count.lstrip("-").isdecimal():
            raise files.damaged(name, f"line {number} is not `token count`")
        tokens.append(token)
    # Some tasks add tokens that the files do not list.
    added = added_tokens(options)
    tokens += added if len(tokens) + len(added) == rows else []
    return Vocabulary(tokens, unk="<unk>", bos="<s>", eos="</s>")


class _Fairseq(Assembly):
    def dense_tensors(self, stored: str) -> tuple[Weight, Weight | None]:
        block, _, part = stored.rpartition(".")
        if part not in _FUSED or f"{block}.in_proj_weight" not in self.tensors:
            return super().dense_tensors(stored)
        # Older versions fuse the three projections.
        fused = self.take(f"{block}.in_proj_weight", 2), self.take(f"{block}.in_proj_bias", 1)
        weight, bias = (equal_part(tensor, _FUSED.index(part), 3) for tensor in fused)
        return weight, bias

    def stack(self, side: str, options: Settings, *, cross: bool) -> Stack:
        pre_norm = options.get(f"{side}_normalize_before", False)
        style = Style(
            options.count(f"{side}_attention_heads"),
            options.choice("activation_fn", _ACTIVATIONS, "relu"),
            pre_norm,
        )
        width, embedding = self._embedding(side, options, style)
        names = [self._names(f"{side}.layers.{i}", cross) for i in self.depth(f"{side}.layers.")]
        stack = Stack(width, embedding, self.layers(side, names, style))
        if self.has_dense(f"{side}.layer_norm"):
            stack = replace(stack, norm=self.norm(f"{side}.norm", f"{side}.layer_norm", style))
        if self.has_dense(stored := f"{side}.project_out_dim"):
            stack = replace(stack, projected_width=self.dense(f"{side}.projection", stored)[0])
        return stack

    def _embedding(self, side: str, options: Settings, style: Style) -> tuple[int, Embedding]:
        name = f"{side}.embedding"
        tokens = self.table(f"{name}.tokens", self.take(f"{side}.embed_tokens.weight", 2))
        projects = self.has_dense(stored := f"{side}.project_in_dim")
        width = self.dense(f"{name}.projection", stored)[0] if projects else tokens.width
        positions: LearnedPositions | SinusoidalPositions
        if learned := self.optional(f"{side}.embed_positions.weight", 2):
            rows = self.table(f"{name}.positions", learned).size
            positions = LearnedPositions(rows - _FIRST_POSITION, _FIRST_POSITION)
        else:
            positions = SinusoidalPositions(width // 2 - 1, _FIRST_POSITION)
        normed = self.has_dense(stored := f"{side}.layernorm_embedding")
        return width, Embedding(
            tokens,
            scale=1.0 if options.get("no_scale_embedding", False) else math.sqrt(width),
            projection=projects,
            positions=positions,
            norm=self.norm(f"{name}.norm", stored, style) if normed else None,
        )

    def _names(self, layer: str, cross: bool) -> LayerNames:
        norms = ["self_attn_layer_norm", "encoder_attn_layer_norm", "final_layer_norm"]
        if self.has_dense(f"{layer}.layer_norms.0"):  # As older versions number them.
            norms = ["layer_norms.0", "layer_norms.1", f"layer_norms.{1 + cross}"]

        def attention(block: str, norm: str) -> AttentionNames:
            parts = (f"{layer}.{block}.{part}_proj" for part in ("q", "k", "v", "out"))
            return AttentionNames(f"{layer}.{norm}", *parts)

        return LayerNames(
            attention("self_attn", norms[0]),
            FeedForwardNames(f"{layer}.{norms[2]}", f"{layer}.fc1", f"{layer}.fc2"),
            attention("encoder_attn", norms[1]) if cross else None,
        )
