"""OpenNMT-py's checkpoints, of versions 1 to 3."""

from __future__ import annotations

import math
from typing import Any, Literal

from tolka.checkpoint import Checkpoint, Reader
from tolka.errors import MissingWeightError
from tolka.files import ModelFiles
from tolka.program import Activation
from tolka.spec import (
    Alibi,
    Embedding,
    LearnedPositions,
    ModelSpec,
    ReportedAttention,
    Rotary,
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
from tolka_converters.frameworks.finding import StrPath, local, with_subwords
from tolka_converters.frameworks.inert_pickle import fields
from tolka_converters.frameworks.settings import Settings
from tolka_converters.frameworks.torch_archive import state_tensors
from tolka_converters.frameworks.training import holds_any, load_checkpoint
from tolka_converters.safetensors_file import read_safetensors

_ROTARY, _ALIBI = -1, -2
_ACTIVATIONS = {
    "relu": Activation.RELU,
    "gelu": Activation.GELU,
    "gated-gelu": Activation.GELU,
    "fast_gelu": Activation.GELU_TANH,
    "silu": Activation.SILU,
}
_MERGES: dict[str, Literal["concatenate", "add"]] = {"concat": "concatenate", "sum": "add"}


class OpenNMTPyReader(Reader):
    reads_single_files = True

    def recognizes(self, files: ModelFiles) -> bool:
        return holds_any(files, "opt")

    def read(self, files: ModelFiles) -> Checkpoint:
        name, saved = load_checkpoint(files)
        if not fields(saved.get("opt")):
            raise files.damaged(name, "it lacks `opt`, so OpenNMT-py did not write it")
        options = Settings(files.label, fields(saved["opt"]))
        translates = options.choice(
            "decoder_type", {"transformer": True, "transformer_lm": False}, "rnn"
        )
        options.require("encoder_type", "transformer" if translates else "transformer_lm")
        options.require("self_attn_type", "scaled-dot", "scaled-dot-flash")
        options.require("generator_function", "softmax")
        options.forbid("copy_attn", "relative_positions_buckets", "num_experts", "quant_layers")
        if translates:
            options.forbid("parallel_residual", "sliding_window")

        subwords = (options.values.get(f"{side}_subword_model") for side in ("src", "tgt"))
        tensors = _tensors(files, name, saved)
        model = _OpenNMTPy(with_subwords(files, *subwords, starts=not translates), tensors)
        model.ignore("*.mask")
        encoder = model.stack("encoder", options, cross=False) if translates else None
        decoder = model.stack("decoder", options, cross=translates)
        generator = "generator.0" if model.has_dense("generator.0") else "generator"
        find = model.optional if options.get("share_decoder_embeddings", False) else model.take
        head = model.head(find(f"{generator}.weight", 2), model.optional(f"{generator}.bias"))
        reported = ReportedAttention()
        if options.get("lambda_align", 0.0):
            layer, heads = options.get("alignment_layer", -3), options.get("alignment_heads", 0)
            reported = ReportedAttention(layer, heads)

        *sources, target = _vocabularies(files, name, saved.get("vocab"))
        start = fields(saved["vocab"]).get("decoder_start_token", "<s>")
        return model.checkpoint(
            ModelSpec(encoder, decoder, head, reported_attention=reported),
            target,
            sources if translates else (),
            decoder_start=str(start) if translates else None,
        )


class OpenNMTPyConverter(Converter):
    """No checkpoint needs `unsafe_deserialization`: pickled objects are read as data."""

    def __init__(self, model_path: StrPath, unsafe_deserialization: bool = False) -> None:
        self._model_path = model_path

    def read(self) -> Checkpoint:
        return OpenNMTPyReader().read(local(self._model_path))


def _tensors(files: ModelFiles, name: str, saved: dict[str, Any]) -> dict[str, Weight]:
    tensors = state_tensors(saved.get("model"))
    if tensors:
        return tensors | state_tensors(saved.get("generator"), "generator.")
    # With save_format=safetensors, they lie in numbered files.
    stem = name.removesuffix(".pt")
    for shard in files.names():
        if shard.startswith(f"{stem}.") and shard.endswith(".safetensors"):
            tensors |= read_safetensors(files, shard)
    if not tensors:
        raise MissingWeightError(
            f"The model '{files.label}' has no weights. Copy {stem}.*.safetensors beside it."
        )
    return tensors


def _vocabularies(files: ModelFiles, name: str, saved: Any) -> list[Vocabulary]:
    """The source's, its features', and the target's."""
    try:
        sides = dict(saved)
        if isinstance(sides["src"], list):
            listed = sides.get("src_feats", [])
            lists = [sides["src"], *(fields(listed).values() or listed), sides["tgt"]]
        else:
            features = sorted(key for key in sides if key.startswith("src_feat_"))
            lists = [t for key in ("src", *features) for t in _torchtext_tokens(sides[key])]
            lists.append(_torchtext_tokens(sides["tgt"])[0])
        if not all(type(token) is str for tokens in lists for token in tokens):
            raise TypeError("a token is not text")
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise files.damaged(name, f"its `vocab` is in no known form ({error!r})") from None
    return [Vocabulary(tokens, unk="<unk>", bos="<s>", eos="</s>") for tokens in lists]


def _torchtext_tokens(saved: Any) -> list[list[str]]:
    """Of a vocabulary, a field that holds one, or a field of such fields."""
    attributes = fields(saved)
    if "fields" in attributes:
        return [t for _, field in attributes["fields"] for t in _torchtext_tokens(field)]
    return [list(fields(attributes.get("vocab", saved))["itos"])]


class _OpenNMTPy(Assembly):
    def norm_tensors(self, stored: str) -> tuple[Weight, Weight | None]:
        if gain := self.optional(f"{stored}.a_2"):
            return gain, self.take(f"{stored}.b_2", 1)
        return super().norm_tensors(stored)

    def stack(self, side: str, options: Settings, *, cross: bool) -> Stack:
        width, embedding = self._embedding(side, options)
        style = _style(options, width)
        prefix = "encoder.transformer." if side == "encoder" else "decoder.transformer_layers."
        names = [_names(f"{prefix}{i}", options, cross) for i in self.depth(prefix)]
        options.check_depth(len(names), f"{side[:3]}_layers", "layers")
        last = self.norm(f"{side}.norm", f"{side}.layer_norm", style)
        return Stack(width, embedding, self.layers(side, names, style), last)

    def _embedding(self, side: str, options: Settings) -> tuple[int, Embedding]:
        stored, name = f"{side}.embeddings.make_embedding", f"{side}.embedding"
        tokens, *features = (
            self.table(
                f"{name}.features.{i - 1}" if i else f"{name}.tokens",
                self.take(f"{stored}.emb_luts.{i}.weight", 2),
            )
            for i in self.depth(f"{stored}.emb_luts.")
        )
        merge = options.choice("feat_merge", _MERGES, "concat") if features else "add"
        width = tokens.width + sum(table.width for table in features if merge == "concatenate")
        if not options.get("position_encoding", False):
            return width, Embedding(tokens, tuple(features), merge)
        table = self.table(f"{name}.positions", self.take(f"{stored}.pe.pe", 2))
        positions = LearnedPositions(table.size)
        return width, Embedding(
            tokens, tuple(features), merge, math.sqrt(width), positions=positions
        )


def _style(options: Settings, width: int) -> Style:
    heads, relative = options.count("heads", 8), options.get("max_relative_positions", 0)
    if relative < _ALIBI or (
        relative == _ALIBI and options.values["decoder_type"] == "transformer"
    ):
        raise options.unsupported(f"max_relative_positions={relative}")
    rotary = Rotary(
        options.get("rotary_dim", 0) or width // heads,
        options.positive("rotary_theta", 10000.0),
        options.get("rotary_interleave", True),
    )
    window = options.get("sliding_window", 0)
    return Style(
        heads,
        options.choice("pos_ffn_activation_fn", _ACTIVATIONS, "relu"),
        epsilon=options.positive("norm_eps", 1e-6),
        rms_norm=options.choice("layer_norm", {"standard": False, "rms": True}, "standard"),
        rotary=rotary if relative == _ROTARY else None,
        alibi=Alibi() if relative == _ALIBI else None,
        window=window and window + 1,  # The option does not count the token itself.
        parallel=options.get("parallel_residual", False),
    )


def _names(layer: str, options: Settings, cross: bool) -> LayerNames:
    def attention(block: str, norm: str, relative: str | None = None) -> AttentionNames:
        parts = ("linear_query", "linear_keys", "linear_values", "final_linear")
        query, key, value, output = (f"{layer}.{block}.{part}" for part in parts)
        return AttentionNames(f"{layer}.{norm}", query, key, value, output, relative, relative)

    has_table = options.get("max_relative_positions", 0) > 0
    table = f"{layer}.self_attn.relative_positions_embeddings.weight" if has_table else None
    network = f"{layer}.feed_forward"
    norm: str | None = f"{network}.layer_norm"
    if options.get("parallel_residual", False):
        norm = None if options.get("shared_layer_norm", False) else f"{layer}.layer_norm_res"
    return LayerNames(
        attention("self_attn", "layer_norm" if "encoder" in layer else "layer_norm_1", table),
        FeedForwardNames(norm, f"{network}.w_1", f"{network}.w_2", f"{network}.w_3"),
        attention("context_attn", "layer_norm_2") if cross else None,
    )
