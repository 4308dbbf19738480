"""T5, T5 v1.1 and Flan-T5."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from tolka.checkpoint import Checkpoint, TranslationPrompt
from tolka.weights import Weight
from tolka_models.config import activation
from tolka_models.family import YamlFamily
from tolka_models.languages import choose_language, language_name


class T5(YamlFamily):
    def configure(self, config: dict[str, Any], tensors: Mapping[str, Weight]) -> dict[str, Any]:
        kind = config["feed_forward_proj"]
        name = "gelu_new" if kind == "gated-gelu" else kind.removeprefix("gated-")
        # Transformers 4 had no key for the scale, and took it from the tie.
        scaled = config.get("scale_decoder_outputs", config["tie_word_embeddings"])
        start = config.get("decoder_start_token_id")
        return {
            "num_decoder_layers": config.get("num_decoder_layers") or config["num_layers"],
            "gated": config.get("is_gated_act", kind.startswith("gated-")),
            "activation": activation(config.get("dense_act_fn", name)),
            "output_scale": config["d_model"] ** -0.5 if scaled else 1.0,
            "decoder_start_token_id": config["pad_token_id"] if start is None else start,
        }

    def translation_prompt(
        self, checkpoint: Checkpoint, source: str | None, target: str | None
    ) -> TranslationPrompt:
        if not (source or target):
            return TranslationPrompt()
        if not target:
            raise ValueError("A source language needs a target language too.")
        config, label = checkpoint.config, checkpoint.files.label
        # MADLAD-400 has a token for each target language, and needs no source language.
        if "<2en>" in checkpoint.vocabulary:
            tokens = checkpoint.vocabulary.tokens
            codes = [token[2:-1] for token in tokens if re.fullmatch(r"<2[\w-]+>", token)]
            return TranslationPrompt(f"<2{choose_language(target, codes, label, 'target')}> ")
        # Flan-T5 inherited the first T5's list of tasks, but follows any instruction.
        follows_instructions = config.get("feed_forward_proj", "relu") != "relu"
        if not follows_instructions and (prefixes := _task_prefixes(config)):
            return TranslationPrompt(_task_prefix(prefixes, source, target, label))
        origin = f"{language_name(source)} " if source else ""
        return TranslationPrompt(f"translate {origin}to {language_name(target)}: ")


def _task_prefixes(config: Mapping[str, Any]) -> dict[str, dict[str, str]]:
    """The prefixes of the translation tasks that the model was trained on, by source and target."""
    prefixes: dict[str, dict[str, str]] = {}
    for task, settings in (config.get("task_specific_params") or {}).items():
        if (pair := re.fullmatch(r"translation_(\w+?)_to_(\w+)", task)) and "prefix" in settings:
            prefixes.setdefault(pair[1], {})[pair[2]] = settings["prefix"]
    return prefixes


def _task_prefix(
    prefixes: Mapping[str, Mapping[str, str]], source: str | None, target: str, label: str
) -> str:
    if not source and len(prefixes) > 1:
        raise ValueError(f"The model '{label}' needs a source language: {', '.join(prefixes)}.")
    targets = prefixes[choose_language(source or next(iter(prefixes)), prefixes, label, "source")]
    return targets[choose_language(target, targets, label, "target")]
