"""Load the model that a command needs, or say which command suits it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import click


def load_text_model(name: str, tokenizer: str | None, options: Mapping[str, Any]) -> Any:
    """A `TextTranslator` or a `TextGenerator`."""
    from tolka.text import TextGenerator, TextTranslator, load

    given = {**options, "tokenizer": tokenizer} if tokenizer else options
    model = load(name, **given)
    if not isinstance(model, TextTranslator | TextGenerator):
        raise wrong_kind(name, "does not write text from text")
    return model


def load_token_model(name: str, options: Mapping[str, Any]) -> Any:
    """A `Translator` or a `Generator`, which needs no tokenizer."""
    from tolka import Generator, Translator
    from tolka.engine import read_checkpoint

    checkpoint = read_checkpoint(name)
    return (Translator if checkpoint.spec.encoder else Generator)(checkpoint, **options)


def resume_settings(name: str, tokenizer: str | None, options: Mapping[str, Any]) -> dict[str, Any]:
    """What decides a model's output, and so must be the same for `--resume`."""
    return {"model": name, "tokenizer": tokenizer, "compute_type": options["compute_type"]}


def wrong_kind(name: str, problem: str) -> ValueError:
    return ValueError(f"The model '{name}' {problem}. `tolka --help` lists the other commands.")


def refuse_with_tokens(**given: object) -> None:
    for name, value in given.items():
        if value:
            flags = "--from, --to and --text-prefix" if name == "languages" else f"--{name}"
            raise click.UsageError(f"--tokenized takes no {flags.replace('_', '-')}.")
