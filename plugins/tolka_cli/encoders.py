"""`tolka embed`, `tolka classify`, `tolka rerank` and `tolka answer`."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import click

from tolka_cli import models
from tolka_cli._public import (
    LineReader,
    input_options,
    map_lines,
    model_options,
    open_output,
    output_options,
    progress,
)
from tolka_cli.lines import naming_the_line, one_line
from tolka_cli.options import tokenizer_option
from tolka_cli.parts.options import INPUT_FILE, TEXT, stacked
from tolka_cli.parts.output import output_file

_POSITIVE = click.IntRange(1)
_shared_options = stacked(
    click.option("--max-tokens", type=_POSITIVE, help="Longest input.  [default: the model's]"),
    click.option(
        "--truncate/--no-truncate",
        default=True,
        help="Cut a longer input with a warning, or stop with an error.  [default: truncate]",
    ),
    tokenizer_option,
    model_options,
)
_json_option = click.option(
    "--json", "as_json", is_flag=True, help="Write a line of JSON for each."
)


@click.command()
@click.argument("model")
@click.argument("text", nargs=-1)
@input_options
@output_options
@click.option("--prompt", type=TEXT, help="Put this before each text.")
@click.option("--prompt-name", help="Put the model's prompt of this name before each text.")
@click.option(
    "--pooling",
    metavar="MODE",
    help="For a model without its own: first, last, max, mean, root_mean or weighted_mean.  "
    "[default: mean]",
)
@click.option("--dimensions", type=_POSITIVE, help="Keep this many values of each vector.")
@click.option("--normalize", is_flag=True, help="Scale each vector to length 1.")
@_shared_options
def embed(
    model: str,
    text: tuple[str, ...],
    input_path: Path | None,
    encoding: str | None,
    output_path: Path | None,
    resume: bool,
    tokenizer: str | None,
    model_options: dict[str, Any],
    **options: Any,
) -> None:
    """Write a vector for each TEXT or each line of the input.

    Each is a JSON list, or with -o NAME.npy a row of one NumPy array.
    """
    suffix = output_path.suffix.lower() if output_path else ""
    if suffix == ".npz":
        raise click.UsageError("Name the output NAME.npy for an array, or NAME.jsonl for JSON.")
    reader = LineReader(input_path, encoding, text)
    loaded = _load(model, tokenizer, model_options)
    # Bad options should not wait for the first line of input.
    width = loaded.embed([], **options).shape[1]
    settings = models.resume_settings(model, tokenizer, model_options) | options
    if output_path and suffix == ".npy":
        from tolka_cli.arrays import write_array

        embedded = partial(loaded.embed, **options)
        write_array(embedded, width, reader, output_path, resume=resume, settings=settings)
        return

    def outputs(first: int, lines: list[str]) -> list[str]:
        # Nine digits give a float32 back exactly.
        rows = loaded.embed(lines, **options).tolist()
        return [f"[{', '.join(f'{value:.9g}' for value in row)}]" for row in rows]

    map_lines(naming_the_line(outputs), [reader], output_path, resume=resume, settings=settings)


@click.command()
@click.argument("model")
@click.argument("text", nargs=-1)
@input_options
@output_options
@click.option("--pairs", type=INPUT_FILE, help="A file with a second text for each line.")
@click.option(
    "--labels",
    type=TEXT,
    multiple=True,
    help="For an entailment model: labels of your own, with commas between them. If the option "
    "is repeated, each is one label.",
)
@click.option(
    "--template", type=TEXT, help="The claim that a label makes.  [default: This example is {}.]"
)
@click.option("--multi-label", is_flag=True, help="Judge each of --labels by itself.")
@click.option(
    "--top-k",
    type=_POSITIVE,
    help="Labels for each line.  [default: 1, or all with --json or --multi-label]",
)
@_json_option
@_shared_options
def classify(
    model: str,
    text: tuple[str, ...],
    input_path: Path | None,
    encoding: str | None,
    output_path: Path | None,
    resume: bool,
    pairs: Path | None,
    labels: tuple[str, ...],
    as_json: bool,
    tokenizer: str | None,
    model_options: dict[str, Any],
    **options: Any,
) -> None:
    """Label each TEXT, or each line of the input, or the words in it."""
    readers = [LineReader(input_path, encoding, text)]
    readers += [LineReader(pairs, encoding)] if pairs else []
    names = labels[0].split(",") if len(labels) == 1 else labels
    options["labels"] = [name.strip() for name in names] or None
    loaded = _load(model, tokenizer, model_options)
    loaded.classify([], [] if pairs else None, **options)
    labels_words = not loaded.checkpoint.spec.classifier.pooling
    if not (as_json or labels_words or options["multi_label"]):
        options["top_k"] = options["top_k"] or 1

    def line(found: list[Any]) -> str:
        if as_json:
            return json.dumps(list(map(asdict, found)), ensure_ascii=False)
        return "\t".join(
            f"{each.label}\t{each.score:.6f}" + (f"\t{_field(each.text)}" if labels_words else "")
            for each in found
        )

    def outputs(first: int, *columns: list[str]) -> list[str]:
        return list(map(line, loaded.classify(*columns, **options)))

    settings = models.resume_settings(model, tokenizer, model_options) | options
    settings["json"] = as_json
    map_lines(naming_the_line(outputs), readers, output_path, resume=resume, settings=settings)


@click.command()
@click.argument("model")
@click.argument("query", type=TEXT)
@click.argument("document", nargs=-1)
@input_options
@click.option(
    "-o",
    "--output",
    "output_path",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    help="Write to this file.",
)
@click.option(
    "--query-prompt", type=TEXT, help="Put this before the query.  [default: the model's own]"
)
@click.option(
    "--document-prompt",
    type=TEXT,
    help="Put this before each document.  [default: the model's own]",
)
@click.option("--top-k", type=_POSITIVE, help="Write only the best ones.")
@_json_option
@_shared_options
def rerank(
    model: str,
    query: str,
    document: tuple[str, ...],
    input_path: Path | None,
    encoding: str | None,
    output_path: Path | None,
    top_k: int | None,
    as_json: bool,
    tokenizer: str | None,
    model_options: dict[str, Any],
    **options: Any,
) -> None:
    """Sort each DOCUMENT, or the lines of the input, by relevance to QUERY."""
    reader = LineReader(input_path, encoding, document)
    with open_output(output_path, [reader]) as write:
        loaded = _load(model, tokenizer, model_options)
        loaded.rerank(query, [], **options)
        best: list[dict[str, Any]] = []
        done = 0
        with progress(reader.count(), "lines") as advance:
            for lines in reader.batches():
                found = loaded.rerank(query, lines, top_k=top_k, **options)
                best += [asdict(each) | {"index": done + each.index} for each in found]
                best = sorted(best, key=lambda each: -each["score"])[:top_k]
                done += len(lines)
                advance(len(lines))
        for each in best:
            plain = f"{each['score']:.6f}\t{one_line(each['text'])}"
            write((json.dumps(each, ensure_ascii=False) if as_json else plain) + "\n")


@click.command()
@click.argument("model")
@click.argument("question", nargs=-1)
@input_options
@output_options
@click.option("--context", type=TEXT, help="The text to find the answers in.")
@click.option("--context-file", type=INPUT_FILE, help="A file with that text, of any length.")
@click.option("--top-k", type=_POSITIVE, default=1, show_default=True, help="Answers for each.")
@click.option(
    "--max-answer-tokens", type=_POSITIVE, default=30, show_default=True, help="Longest answer."
)
@click.option("--allow-empty", is_flag=True, help="Let the model say that there is no answer.")
@_json_option
@_shared_options
def answer(
    model: str,
    question: tuple[str, ...],
    input_path: Path | None,
    encoding: str | None,
    output_path: Path | None,
    resume: bool,
    context: str | None,
    context_file: Path | None,
    as_json: bool,
    tokenizer: str | None,
    model_options: dict[str, Any],
    **options: Any,
) -> None:
    """Find the answer to each QUESTION, or to each line of the input, in a text."""
    if (context is None) == (context_file is None):
        raise click.UsageError("Give the text to search with either --context or --context-file.")
    reader = LineReader(input_path, encoding, question)
    if context is None:
        if str(context_file) == "-" and not question and str(input_path or "-") == "-":
            raise click.UsageError("Only one of the inputs can be standard input.")
        source = LineReader(context_file, encoding)
        output_file(output_path, [source])
        context = source.read()
    if not context.strip():
        raise click.UsageError("The context is empty. Give the text that holds the answers.")
    loaded = _load(model, tokenizer, model_options)
    loaded.answer([], context, **options)

    def line(found: list[Any]) -> str:
        if as_json:
            return json.dumps(list(map(asdict, found)), ensure_ascii=False)
        return "\t".join(f"{_field(each.text)}\t{each.score:.6f}" for each in found)

    def outputs(first: int, lines: list[str]) -> list[str]:
        return list(map(line, loaded.answer(lines, context, **options)))

    settings = models.resume_settings(model, tokenizer, model_options) | options
    settings["json"] = as_json
    settings["context"] = hashlib.sha256(context.encode()).hexdigest()
    map_lines(naming_the_line(outputs), [reader], output_path, resume=resume, settings=settings)


def _load(name: str, tokenizer: str | None, options: Mapping[str, Any]) -> Any:
    from tolka.text import TextEncoder, load

    model = load(name, tokenizer=tokenizer, **options)
    if not isinstance(model, TextEncoder):
        raise models.wrong_kind(name, "is not made for embeddings or classification")
    return model


def _field(text: str) -> str:
    return one_line(text).replace("\t", " ")
