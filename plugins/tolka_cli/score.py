"""`tolka score`."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import click

from tolka_cli import models
from tolka_cli._public import LineReader, input_options, map_lines, model_options, output_options
from tolka_cli.lines import naming_the_line, one_line, split_tokens
from tolka_cli.options import batch_options, language_options, tokenized_options
from tolka_cli.parts.options import INPUT_FILE


@click.command()
@click.argument("model")
@click.argument("text", nargs=-1)
@click.option(
    "-t", "--translations", type=INPUT_FILE, help="A file with a translation of each input line."
)
@language_options
@input_options
@output_options
@click.option("--with-tokens-score", is_flag=True, help="Add `||| ` and each token's score.")
@click.option("--perplexity", is_flag=True, help="Write only the perplexity of the whole input.")
@tokenized_options
@batch_options
@model_options
def score(
    model: str,
    text: tuple[str, ...],
    translations: Path | None,
    languages: dict[str, Any],
    input_path: Path | None,
    encoding: str | None,
    output_path: Path | None,
    resume: bool,
    with_tokens_score: bool,
    perplexity: bool,
    tokenizer: str | None,
    tokenized: bool,
    batching: dict[str, Any],
    model_options: dict[str, Any],
) -> None:
    """Score each line, or its translation, as `mean log-probability ||| tokens`."""
    if perplexity and (output_path or resume or with_tokens_score):
        raise click.UsageError("--perplexity takes no -o, --resume or --with-tokens-score.")
    readers = [LineReader(input_path, encoding, text)]
    readers += [LineReader(translations, encoding)] if translations else []
    batching = {"max_batch_size": 32} | batching
    if tokenized:
        models.refuse_with_tokens(languages=languages, tokenizer=tokenizer)
        loaded = models.load_token_model(model, model_options)
        translates = loaded.engine.checkpoint.spec.encoder
    else:
        loaded = models.load_text_model(model, tokenizer, model_options)
        translates = loaded.checkpoint.spec.encoder
    if translates and not translations:
        raise click.UsageError(f"'{model}' scores translations: name their file with -t.")
    if not translates and (translations or languages):
        raise click.UsageError(f"'{model}' scores single texts, with no -t, --from or --to.")
    total, count = 0.0, 0

    def outputs(first: int, *columns: list[str]) -> list[str]:
        nonlocal total, count
        results = run(*columns)
        total += math.fsum(value for result in results for value in result.log_probs)
        count += sum(len(result.log_probs) for result in results)
        return [] if perplexity else [_line(result, with_tokens_score) for result in results]

    def run(*columns: list[str]) -> Any:
        if not tokenized:
            return loaded.score(*columns, **languages, **batching)
        tokens = (list(map(split_tokens, column)) for column in columns)
        return loaded.score_batch(*tokens, max_input_length=0, **batching)

    settings = models.resume_settings(model, tokenizer, model_options) | languages
    settings |= {"tokenized": tokenized, "tokens": with_tokens_score}
    map_lines(naming_the_line(outputs), readers, output_path, resume=resume, settings=settings)
    if perplexity:
        if not count:
            raise ValueError("The input has no tokens to score.")
        click.echo(f"{math.exp(-total / count):.4f}")


def _line(result: Any, with_tokens_score: bool) -> str:
    mean = math.fsum(result.log_probs) / max(len(result.log_probs), 1)
    fields = [f"{mean:.6f}", one_line(" ".join(result.tokens))]
    if with_tokens_score:
        fields.append(" ".join(f"{value:.6f}" for value in result.log_probs))
    return " ||| ".join(fields)
