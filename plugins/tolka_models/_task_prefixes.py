"""T5 is told its languages in words."""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from tolka.checkpoint import Checkpoint
from tolka_models.languages import choose_language, language_name

_FIRST_T5_TARGETS = {"de": "German", "fr": "French", "ro": "Romanian"}


def task_prefix(checkpoint: Checkpoint, source: str | None, target: str | None) -> str:
    if not (source or target):
        # Only a warning: the text may hold its own prefix, and tuned models inherit the tasks.
        if _configured_prefixes(checkpoint):
            _warn_of_no_languages(checkpoint.files.label)
        return ""
    if not target:
        raise ValueError("A source language needs a target language too.")
    label = checkpoint.files.label
    if not (prefixes := _trained_prefixes(checkpoint)):
        origin = f"{language_name(source)} " if source else ""
        return f"translate {origin}to {language_name(target)}: "
    if not source and len(prefixes) > 1:
        raise ValueError(f"The model '{label}' needs a source language: {', '.join(prefixes)}.")
    targets = prefixes[choose_language(source or next(iter(prefixes)), prefixes, label, "source")]
    return targets[choose_language(target, targets, label, "target")]


@cache
def _warn_of_no_languages(label: str) -> None:
    logging.getLogger("tolka").warning(
        "'%s' translates only when it is told to. Name the languages (--from and --to), "
        "unless the text starts with its own task.",
        label,
    )


def _trained_prefixes(checkpoint: Checkpoint) -> dict[str, dict[str, str]]:
    """By source and target. There are none for a model that takes any pair."""
    assert checkpoint.spec.encoder
    # Flan-T5 inherited the first T5's list of tasks, but follows any instruction.
    if checkpoint.spec.encoder.layers[0].feed_forward.gated:
        return {}
    # Conversion loses that list.
    if "model_type" not in checkpoint.config:
        return {"en": {c: f"translate English to {n}: " for c, n in _FIRST_T5_TARGETS.items()}}
    return _configured_prefixes(checkpoint)


def _configured_prefixes(checkpoint: Checkpoint) -> dict[str, dict[str, str]]:
    prefixes: dict[str, dict[str, str]] = {}
    tasks: Mapping[str, Any] = checkpoint.config.get("task_specific_params") or {}
    for task, settings in tasks.items():
        if (pair := re.fullmatch(r"translation_(\w+?)_to_(\w+)", task)) and "prefix" in settings:
            prefixes.setdefault(pair[1], {})[pair[2]] = settings["prefix"]
    return prefixes
