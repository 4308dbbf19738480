"""T5Gemma and T5Gemma2, whose encoder and decoder are each a Gemma's stack."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

import tolka_specs
from tolka.program import Value
from tolka.spec import Layer, Stack
from tolka.weights import Computed, Weight
from tolka_models.family import YamlFamily, load_family
from tolka_models.transformer import Blocks


def _stack(family: str, config: Mapping[str, Any], change: Callable[[Layer], Layer]) -> Stack:
    stack = load_family(tolka_specs.FOLDER / f"{family}.yaml").describe(config, {}).spec.decoder
    assert stack is not None
    return replace(stack, layers=tuple(map(change, stack.layers)))


def _with_attention(layer: Layer, **changes: Any) -> Layer:
    return replace(layer, attention=replace(layer.attention, **changes))


class T5Gemma(YamlFamily):
    stack_family = "gemma2"

    def configure(self, config: dict[str, Any], tensors: Mapping[str, Weight]) -> dict[str, Any]:
        encoder = _stack(self.stack_family, config["encoder"], self.encoder_layer)
        decoder = _stack(self.stack_family, config["decoder"], self.decoder_layer)
        return {
            "encoder": encoder,
            "decoder": decoder,
            "vocab_size": decoder.embedding.tokens.size,
            "logit_softcap": config["final_logit_softcapping"] or 0,
        }

    def encoder_layer(self, layer: Layer) -> Layer:
        """The window reaches this far to either side, inclusive, as in Transformers 5."""
        window = layer.attention.window
        return _with_attention(layer, window=window + 1) if window else layer

    def decoder_layer(self, layer: Layer) -> Layer:
        return replace(layer, cross_attention=replace(layer.attention, rotary=None, window=0))


class T5Gemma2Blocks(Blocks):
    def embedding(self, name: str, stack: Stack) -> Value:
        """The token that ends an image has an embedding apart from the table that the head shares.

        Adding the difference to its rows keeps that large table tied.
        """
        x, take = super().embedding(name, stack), self.weights.take
        table = stack.embedding.tokens
        tokens = take(f"{name}.tokens.weight", table.size, table.width)
        marks = take("image_end.marks", table.size, 1)
        own = take(f"{name}.image_end.weight", table.width)
        if not len(found := np.flatnonzero(marks.array())):
            return x
        row = tokens.rows(int(found[0]), int(found[0]) + 1)
        difference = Computed(
            own.name,
            (table.width, 1),
            lambda: (own.array() - stack.embedding.scale * row.array()).T,
        )
        marked = self.builder.embed(self.builder.input("ids"), marks, quantize=False)
        return self.builder.add(x, self.builder.linear(marked, difference, quantize=False))


class T5Gemma2(T5Gemma):
    stack_family = "gemma3_text"
    blocks = T5Gemma2Blocks

    def prepare(self, values: dict[str, Any], tensors: dict[str, Weight]) -> dict[str, Weight]:
        size, marked = values["vocab_size"], values["eoi_token_index"]
        marks = Computed("eoi_token_index", (size, 1), lambda: np.arange(size)[:, None] == marked)
        return tensors | {"image_end.marks": marks}

    def encoder_layer(self, layer: Layer) -> Layer:
        """The window is centred on the query, with the odd key of an even one ahead."""
        if not (window := layer.attention.window):
            return layer
        return _with_attention(layer, window=(window + 1) // 2, window_ahead=window // 2 + 1)

    def decoder_layer(self, layer: Layer) -> Layer:
        return _with_attention(layer, merges_memory=True)
