"""Eole's model folders."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from typing import Any

from tolka.checkpoint import Checkpoint, Reader
from tolka.files import ModelFiles
from tolka.program import Activation
from tolka.spec import (
    Alibi,
    Embedding,
    Layer,
    LearnedPositions,
    Llama3Scaling,
    ModelSpec,
    ReportedAttention,
    Rotary,
    Stack,
)
from tolka.vocabulary import Vocabulary
from tolka.weights import Computed, Weight
from tolka_converters.converter import Converter
from tolka_converters.frameworks.assembly import (
    Assembly,
    AttentionNames,
    FeedForwardNames,
    LayerNames,
    Style,
    equal_part,
)
from tolka_converters.frameworks.finding import StrPath, local, with_subwords
from tolka_converters.frameworks.settings import Settings
from tolka_converters.safetensors_file import read_safetensors

_SHARD = re.compile(r"model\.\d+\.safetensors")
_ACTIVATIONS = {
    f"{gating}{name}": activation
    for gating in ("", "gated-", "fused-gated-")
    for name, activation in [
        ("gelu", Activation.GELU),
        ("gelu-tanh", Activation.GELU_TANH),
        ("silu", Activation.SILU),
    ]
} | {"relu": Activation.RELU, "quick_gelu": Activation.GELU_SIGMOID}
_SINUSOIDS = ("SinusoidalInterleaved", "SinusoidalConcat")
_POSITIONS = (*_SINUSOIDS, "Learned", "Relative", "Rotary", "Alibi")
_UNSUPPORTED = (
    "attn_scaling",
    "ffn_layernorm",
    "key_norm",
    "layer_types",
    "num_experts",
    "q_gating",
    "query_norm",
    "relative_positions_buckets",
    "sliding_window",
    "value_norm",
)
_UNSUPPORTED_ROTARY = (
    "alpha",
    "interleave_local",
    "multidimensional_rope",
    "partial_rotary_factor",
    "rotary_dim_global",
    "tmax_index",
    "xdrope_section",
)


class EoleReader(Reader):
    def recognizes(self, files: ModelFiles) -> bool:
        return files.has("vocab.json") and any(map(_SHARD.fullmatch, files.names()))

    def read(self, files: ModelFiles) -> Checkpoint:
        config = Settings(files.label, files.read_json("config.json"))
        shared = config.section("model")
        shared.require("architecture", "transformer", "transformer_lm", "custom")
        shared.require("generator_function", "softmax")
        translates = bool(shared.get("encoder", {}))
        tensors: dict[str, Weight] = {}
        for name in filter(_SHARD.fullmatch, files.names()):
            tensors |= read_safetensors(files, name)

        subwords = _subword_models(config)
        model = _Eole(with_subwords(files, *subwords, starts=not translates), tensors)
        encoder = model.stack("encoder", shared, cross=False) if translates else None
        decoder = model.stack("decoder", shared, cross=translates)
        tied = shared.get("share_decoder_embeddings", False)
        output = (
            model.optional("generator.weight", 2) if tied else model.take("generator.weight", 2)
        )
        head = model.head(None if tied else output, model.optional("generator.bias"))
        reported, own = ReportedAttention(), shared.section("decoder")
        if own.get("lambda_align", 0.0):
            reported = ReportedAttention(
                own.get("alignment_layer", -2), own.get("alignment_heads", 0)
            )

        listed = Settings(files.label, files.read_json("vocab.json"))
        return model.checkpoint(
            ModelSpec(encoder, decoder, head, reported_attention=reported),
            _vocabulary(files, listed, "tgt"),
            [_vocabulary(files, listed, "src")] if translates else (),
            decoder_start=listed.get("decoder_start_token", "<s>") if translates else None,
        )


class EoleConverter(Converter):
    def __init__(self, model_path: StrPath) -> None:
        self._model_path = model_path

    def read(self) -> Checkpoint:
        return EoleReader().read(local(self._model_path))


def _subword_models(config: Settings) -> list[Any]:
    transforms = config.section("transforms_configs")
    options = {k: v for name in transforms.values for k, v in transforms.get(name, {}).items()}
    return [options.get(f"{side}_subword_model") for side in ("src", "tgt")]


def _vocabulary(files: ModelFiles, listed: Settings, side: str) -> Vocabulary:
    tokens: list[str] = listed.get(side, [])
    if not all(isinstance(token, str) for token in tokens):
        raise files.damaged("vocab.json", f"`{side}` is not a list of tokens")
    specials = listed.section("specials")
    defaults = {"unk": "<unk>", "bos": "<s>", "eos": "</s>"}
    return Vocabulary(tokens, **{k: specials.get(f"{k}_token", v) for k, v in defaults.items()})


class _Eole(Assembly):
    def stack(self, side: str, shared: Settings, *, cross: bool) -> Stack:
        options = Settings(shared.label, shared.values | shared.section(side).values)
        options.require(f"{side}_type", "transformer", "transformer_lm")
        options.require("encoder_layer_style", "standard")
        options.require("LM_type", "causal")
        options.require("position_encoding_type", *_POSITIONS)
        options.forbid(*_UNSUPPORTED, *(["parallel_residual"] if shared.get("encoder", {}) else []))
        kind = options.get("position_encoding_type", _SINUSOIDS[0])
        if kind == "Alibi" and shared.get("encoder", {}):
            raise options.unsupported("ALiBi in a translation model")
        embedding = self._embedding(side, shared, kind)
        heads = options.count("heads", 8)
        head_width = options.count("head_dim", embedding.tokens.width // heads)
        style = Style(
            heads,
            options.choice("mlp_activation_fn", _ACTIVATIONS, "relu"),
            epsilon=options.positive("norm_eps", 1e-5),
            rms_norm=options.choice("layer_norm", {"standard": False, "rms": True}, "standard"),
            rotary=_rotary(options.section("rope_config"), head_width)
            if kind == "Rotary"
            else None,
            alibi=Alibi() if kind == "Alibi" else None,
            parallel=options.get("parallel_residual", False),
        )
        prefix = f"{side}.transformer_layers."
        stored = [f"{prefix}{i}" for i in self.depth(prefix)]
        options.check_depth(len(stored), "layers")
        layers = self.layers(side, [self._names(name, options, cross) for name in stored], style)
        layers = tuple(map(self._scaled, layers, stored))
        normed = options.get("final_encoder_layer_norm", True)
        last = self.norm(f"{side}.norm", f"{side}.layer_norm", style) if normed else None
        return Stack(embedding.tokens.width, embedding, layers, last)

    def _scaled(self, layer: Layer, stored: str) -> Layer:
        scalar = self.optional(f"{stored}.layer_scalar")
        return replace(layer, output_scale=float(scalar.array()[0])) if scalar else layer

    def _embedding(self, side: str, shared: Settings, kind: str) -> Embedding:
        name, stored = f"{side}.embedding", "src_emb" if side == "encoder" else "tgt_emb"
        options = shared.section("embeddings")
        options.require("embedding_type", "standard")
        weight = self.optional(f"{stored}.embeddings.weight", 2)
        if not weight:  # A table that both sides share is stored once.
            other = "tgt_emb" if side == "encoder" else "src_emb"
            owner = other if shared.get("share_embeddings", False) else stored
            weight = self.take(f"{owner}.embeddings.weight", 2)
        tokens = self.table(f"{name}.tokens", weight)
        root = math.sqrt(tokens.width)
        embedding = Embedding(tokens, scale=root if options.get("normalize", False) else 1.0)
        if kind in _SINUSOIDS:
            options.forbid("normalize")
            table = self.table(f"{name}.positions", self.take(f"{stored}.pe.pe", 2))
            return replace(embedding, scale=root, positions=LearnedPositions(table.size))
        if kind == "Learned":
            options.forbid("normalize")
            table = self.table(f"{name}.positions", self.take(f"{stored}.pe.weight", 2))
            shift = options.get("position_shift", 0)
            return replace(embedding, positions=LearnedPositions(table.size - shift, shift))
        return embedding

    def _names(self, layer: str, options: Settings, cross: bool) -> LayerNames:
        def attention(block: str, norm: str) -> AttentionNames:
            parts = ("linear_query", "linear_keys", "linear_values", "final_linear")
            return AttentionNames(f"{layer}.{norm}", *(f"{layer}.{block}.{p}" for p in parts))

        own = attention("self_attn", "input_layernorm")
        if table := self.optional(
            key := f"{layer}.self_attn.relative_positions_embeddings.weight", 2
        ):
            # Eole scales the product with the keys, but not the one with their relative term.
            root = math.sqrt(table.shape[1])
            self.tensors[f"{key}:keys"] = Computed(key, table.shape, lambda: table.array() * root)
            own = own._replace(relative_keys=f"{key}:keys", relative_values=key)
        norm: str | None = f"{layer}.post_attention_layernorm"
        if options.get("parallel_residual", False):
            self.ignore(f"{norm}.*")
            norm = (
                None if options.get("shared_layer_norm", False) else f"{layer}.residual_layernorm"
            )
        inner, gate = f"{layer}.mlp.gate_up_proj", f"{layer}.mlp.up_proj"
        if "gated" in options.get("mlp_activation_fn", "relu") and not self.has_dense(gate):
            self._split(inner, gate)
        return LayerNames(
            own,
            FeedForwardNames(norm, inner, f"{layer}.mlp.down_proj", gate),
            attention("context_attn", "precontext_layernorm") if cross else None,
        )

    def _split(self, first: str, second: str) -> None:
        """Give the lower half of a fused layer a name of its own."""
        for part, fused in zip(("weight", "bias"), self.dense_tensors(first), strict=True):
            if fused:
                self.tensors[f"{first}.{part}"] = equal_part(fused, 0, 2)
                self.tensors[f"{second}.{part}"] = equal_part(fused, 1, 2)


def _rotary(options: Settings, head_width: int) -> Rotary:
    options.forbid(*_UNSUPPORTED_ROTARY)
    scaling = Llama3Scaling(
        options.positive("scaling_factor", 8.0),
        options.positive("low_freq_factor", 1.0),
        options.positive("high_freq_factor", 4.0),
        options.count("original_max_position_embeddings", 8192),
    )
    return Rotary(
        options.get("rotary_dim", 0) or head_width,
        options.positive("rotary_theta", 10000.0),
        options.get("rotary_interleave", True),
        options.choice("scaling_type", {None: None, "llama3": scaling}, None),
    )
