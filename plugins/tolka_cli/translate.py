"""`tolka translate`."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

from tolka.plugin import registry
from tolka_cli import models
from tolka_cli._public import (
    LineReader,
    argument_text,
    input_options,
    model_options,
    open_output,
    output_options,
    stream_lines,
)
from tolka_cli.lines import naming_the_line, one_line, split_tokens
from tolka_cli.options import (
    batch_options,
    draft_option,
    language_options,
    tokenized_options,
    translation_options,
)
from tolka_cli.parts.options import INPUT_FILE

_TOKEN_API_NAMES = {
    "max_tokens": "max_decoding_length",
    "min_tokens": "min_decoding_length",
    "temperature": "sampling_temperature",
    "top_k": "sampling_topk",
    "top_p": "sampling_topp",
}
Translate = Callable[[list[str], list[str] | None], Sequence[Sequence[Any]]]
_log = logging.getLogger("tolka")


@click.command()
@click.argument("model")
@click.argument("text", nargs=-1)
@language_options
@input_options
@output_options
@click.option(
    "--format",
    "format_name",
    metavar="NAME",
    help="markdown, html, srt, vtt, po, or text, which goes by line.  [default: by the ending]",
)
@click.option(
    "--glossary",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A CSV or TSV file of terms, each with its translation, or none to keep it.",
)
@click.option(
    "--split-sentences/--no-split-sentences",
    default=None,
    help="Go sentence by sentence.  [default: for models that learnt from sentences]",
)
@click.option("--target-prefix", type=INPUT_FILE, help="A file with the start of each translation.")
@click.option("--with-score", is_flag=True, help="Write `score ||| translation`.")
@tokenized_options
@translation_options
@batch_options
@model_options
@draft_option
@click.option("--ray", metavar="ADDRESS", help="Run on this Ray cluster: HOST:PORT or auto.")
@click.option(
    "--ray-workers",
    type=click.IntRange(1),
    help="Copies of the model on the cluster.  [default: as many as fit]",
)
def translate(
    model: str,
    text: tuple[str, ...],
    languages: dict[str, Any],
    input_path: Path | None,
    encoding: str | None,
    output_path: Path | None,
    resume: bool,
    format_name: str | None,
    glossary: Path | None,
    split_sentences: bool | None,
    target_prefix: Path | None,
    with_score: bool,
    tokenizer: str | None,
    tokenized: bool,
    options: dict[str, Any],
    batching: dict[str, Any],
    model_options: dict[str, Any],
    ray: str | None,
    ray_workers: int | None,
) -> None:
    """Translate each TEXT, each line of the input, or a document."""
    if ray_workers and ray is None:
        raise click.UsageError("--ray-workers needs --ray.")
    readers = [LineReader(input_path, encoding, text)]
    readers += [LineReader(target_prefix, encoding)] if target_prefix else []
    if (count := options.get("num_hypotheses", 1)) > 1 and not _samples(options):
        options.setdefault("beam_size", count)
    if options.get("speculative_tokens"):
        options.setdefault("beam_size", 1)
    if tokenized:
        models.refuse_with_tokens(
            languages=languages,
            tokenizer=tokenizer,
            split_sentences=split_sentences,
            glossary=glossary,
        )
    elif split_sentences is not None:
        options["split_sentences"] = split_sentences
    if glossary:
        from tolka_text.translation.glossary import read_glossary

        options["glossary"] = read_glossary(glossary)
    by_line = {"--n-best": count > 1, "--with-score": with_score, "--tokenized": tokenized}
    format_name = _format(format_name, input_path, by_line | {"--target-prefix": target_prefix})
    loading = {"model": model, "tokenizer": tokenizer, **model_options}
    given = languages | options | batching
    if format_name != "text":
        document = _read_document(format_name, text, input_path, encoding)
        build = partial(_document_translator, format_name, given)
        with open_output(output_path, readers) as write:
            [translation] = _transform(build, loading, ray, 1)([(document,)])
            write(translation)
        return
    settings = models.resume_settings(model, tokenizer, model_options) | languages | options
    settings |= {"tokenized": tokenized, "with_score": with_score}
    load = partial(_line_translator, tokenized, with_score, given)
    transform = _transform(load, loading, ray, ray_workers)
    stream_lines(transform, readers, output_path, resume=resume, settings=settings)


def _transform(
    load: Callable[..., Any], loading: dict[str, Any], ray: str | None, workers: int | None
) -> Callable[..., Any]:
    """From batches of arguments to the results of what `load` gives, here or on a cluster."""
    if ray is None:
        function = load(**loading)
        return lambda batches: (function(*arguments) for arguments in batches)
    if cluster := registry().exports.get("clusters.ray"):
        return partial(cluster.get(), ray, workers, load, loading)
    raise ImportError("The plugin for --ray did not load. `tolka info` says why.")


def _format(named: str | None, path: Path | None, by_line: dict[str, Any]) -> str:
    """`by_line` has the options that only lines can take."""
    if not (named or path):
        return "text"
    from tolka_text.documents import format_of

    found = named or format_of(str(path))
    if found == "text" or not (flags := [flag for flag, given in by_line.items() if given]):
        return found
    if named:
        raise click.UsageError(f"{flags[0]} is for lines of text, and not for --format {named}.")
    _log.warning("With %s, '%s' is translated line by line, and not as %s", flags[0], path, found)
    return "text"


def _read_document(
    format_name: str, texts: Sequence[str], path: Path | None, encoding: str | None
) -> str:
    from tolka_text.documents import decode_document

    if texts:
        return "".join(f"{argument_text(text)}\n" for text in texts)
    with click.open_file(path or "-", "rb") as file:
        return decode_document(file.read(), format_name, encoding)


def _document_translator(
    format_name: str,
    options: dict[str, Any],
    *,
    model: str,
    tokenizer: str | None,
    **model_options: Any,
) -> Callable[[str], str]:
    loaded = models.load_text_model(model, tokenizer, model_options)
    return partial(loaded.translate, format=format_name, **options)


def _line_translator(
    tokenized: bool,
    with_score: bool,
    options: dict[str, Any],
    *,
    model: str,
    tokenizer: str | None,
    **model_options: Any,
) -> Callable[..., list[str]]:
    """Load the model, here or on a cluster's worker, and give the function for each batch."""
    if tokenized:
        candidates = _on_tokens(models.load_token_model(model, model_options), options)
    else:
        candidates = _on_text(models.load_text_model(model, tokenizer, model_options), options)
    # Bad options should not wait for the first line of input.
    candidates([], None)

    def outputs(first: int, lines: list[str], prefixes: list[str] | None = None) -> list[str]:
        written = []
        for number, found in enumerate(candidates(lines, prefixes), first):
            for warning in found[0].warnings if found else ():
                _log.warning("Line %d: %s", number, warning)
            if any(each.truncated for each in found):
                _log.warning("The translation of line %d stops at --max-tokens, unfinished", number)
            for each in found:
                written.append(f"{each.score:.6f} ||| " * with_score + one_line(each.text))
            written += [""] * (options.get("num_hypotheses", 1) - len(found))
        return written

    return naming_the_line(outputs)


def _samples(options: dict[str, Any]) -> bool:
    return bool(options.keys() & {"temperature", "top_k", "top_p"})


def _on_text(model: Any, options: dict[str, Any]) -> Translate:
    def run(lines: list[str], prefixes: list[str] | None) -> Any:
        if model.checkpoint.spec.encoder:
            return model.candidates(lines, prefixes=prefixes, **options)
        if prefixes is not None:
            raise click.UsageError("A chat model takes no --target-prefix.")
        return model._lines(lines, **options)  # Its `candidates` would continue the lines.

    return run


def _on_tokens(model: Any, options: dict[str, Any]) -> Translate:
    from tolka.text import Candidate

    checkpoint = model.engine.checkpoint
    if not checkpoint.spec.encoder:
        raise models.wrong_kind(checkpoint.files.label, "continues tokens, with `tolka generate`")
    settings = {"max_batch_size": 32, "max_decoding_length": 512}
    settings |= {"sampling_topk": 0, "beam_size": 1} if _samples(options) else {}
    settings |= {_TOKEN_API_NAMES.get(name, name): value for name, value in options.items()}
    ends = options.get("end_token") or [checkpoint.vocabulary.eos]

    def candidate(tokens: list[str], score: float) -> Candidate:
        ended = bool(tokens) and tokens[-1] in ends
        truncated = not ended and len(tokens) >= settings["max_decoding_length"]
        return Candidate(" ".join(tokens[:-1] if ended else tokens), score, truncated)

    def run(lines: list[str], prefixes: list[str] | None) -> list[list[Candidate]]:
        results = model.translate_batch(
            list(map(split_tokens, lines)),
            list(map(split_tokens, prefixes)) if prefixes else None,
            max_input_length=0,
            return_scores=True,
            return_end_token=True,
            **settings,
        )
        return [list(map(candidate, result.hypotheses, result.scores)) for result in results]

    return run
