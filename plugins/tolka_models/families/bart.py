"""BART and its relatives: mBART, M2M-100, NLLB, Pegasus and Marian."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tolka.checkpoint import Checkpoint, Description, TranslationPrompt
from tolka.errors import ModelError
from tolka.program import Activation
from tolka.spec.readout import Dense
from tolka.weights import Computed, Weight
from tolka_models.classifiers import classifier
from tolka_models.config import activation
from tolka_models.family import YamlFamily

_BIAS = "final_logits_bias"
_MAX_TABLE_VALUES = 1 << 27
_NEVER = -30_000.0
"""A logit that leaves a token no probability, and that float16 holds."""


class Bart(YamlFamily):
    def describe(self, config: Mapping[str, Any], tensors: Mapping[str, Weight]) -> Description:
        tensors = dict(tensors)
        if _BIAS in tensors and tensors[_BIAS].shape[:-1] == (1,):
            tensors[_BIAS] = tensors[_BIAS].reshaped(tensors[_BIAS].shape[1])
        self.amend({**self.document["defaults"], **config}, tensors)
        return super().describe(config, tensors)

    def amend(self, config: Mapping[str, Any], tensors: dict[str, Weight]) -> None:
        """Add or change tensors before they are mapped. `config` is not checked yet."""

    def shares_embeddings(self, config: Mapping[str, Any]) -> bool:
        return True

    def configure(self, config: dict[str, Any], tensors: Mapping[str, Weight]) -> dict[str, Any]:
        width = config["d_model"]
        hidden = {"classification_head.dense": Dense(width, Activation.TANH)}
        shares = self.shares_embeddings(config)
        return {
            "activation": activation(config["activation_function"]),
            "embedding_scale": width**0.5 if config["scale_embedding"] else 1.0,
            "encoder_head_width": width // config["encoder_attention_heads"],
            "decoder_head_width": width // config["decoder_attention_heads"],
            "target_size": (not shares and config.get("decoder_vocab_size"))
            or config["vocab_size"],
            "shares_embeddings": shares,
            "shares_head": shares and config["tie_word_embeddings"],
            "has_logits_bias": _BIAS in tensors,
            **classifier(config, "last", hidden, "classification_head.out_proj"),
        }


class MBart(Bart):
    def describe(self, config: Mapping[str, Any], tensors: Mapping[str, Weight]) -> Description:
        description = super().describe(config, tensors)
        # The first mBART starts its decoder with the language, which the target prefix supplies.
        if config.get("tokenizer_class") not in ("MBartTokenizer", None):
            return description
        ids = {kind: i for kind, i in description.token_ids.items() if kind != "decoder_start"}
        return replace(description, token_ids=ids)

    def translation_prompt(
        self, checkpoint: Checkpoint, source: str | None, target: str | None
    ) -> TranslationPrompt:
        prompt = super().translation_prompt(checkpoint, source, target)
        if prompt.target_prefix or checkpoint.decoder_start:
            return prompt
        # A model of one language has no token for it, and starts as its configuration says.
        vocabulary, start = (
            checkpoint.vocabulary,
            checkpoint.config.get("decoder_start_token_id", -1),
        )
        token = vocabulary.tokens[start] if start in range(len(vocabulary)) else vocabulary.eos
        return replace(prompt, target_prefix=[str(token)])


class M2M100(Bart):
    def configure(self, config: dict[str, Any], tensors: Mapping[str, Weight]) -> dict[str, Any]:
        return super().configure(config, tensors) | {
            "position_steps": config["d_model"] // 2 - 1,
            "position_shift": config["pad_token_id"] + 1,
        }


class Pegasus(Bart):
    def amend(self, config: Mapping[str, Any], tensors: dict[str, Weight]) -> None:
        """Checkpoints may leave out their tables of sinusoids."""
        shape = (config["max_position_embeddings"], config.get("d_model", 0))
        if all(type(size) is int for size in shape) and shape[0] * shape[1] > _MAX_TABLE_VALUES:
            raise ModelError(f"The model's config.json has {shape[0]} for max_position_embeddings")
        for stack in ("encoder", "decoder"):
            name = f"{stack}.embed_positions.weight"
            if name not in tensors and f"model.{name}" not in tensors:
                tensors[name] = Computed(name, shape, partial(_sinusoids, *shape))


class Marian(Pegasus):
    def amend(self, config: Mapping[str, Any], tensors: dict[str, Weight]) -> None:
        """Marian has no padding token. Transformers appends one, which must never be chosen."""
        super().amend(config, tensors)
        bias = tensors.get(_BIAS)
        if bias and len(bias.shape) == 1 and config["pad_token_id"] == bias.shape[0] - 1:
            tensors[_BIAS] = Computed(
                _BIAS, bias.shape, lambda: np.append(bias.array()[:-1], _NEVER)
            )

    def shares_embeddings(self, config: Mapping[str, Any]) -> bool:
        return bool(config["share_encoder_decoder_embeddings"])


def _sinusoids(count: int, width: int) -> NDArray[np.float64]:
    angles = np.arange(count)[:, None] / 10000 ** (np.arange(width) // 2 * 2 / width)
    return np.hstack([np.sin(angles[:, 0::2]), np.cos(angles[:, 1::2])])
