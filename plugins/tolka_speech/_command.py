"""`tolka transcribe`."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

import tolka
from tolka.commands import LineReader, argument_text, model_options, open_output

_SUFFIXES = {"text": ".txt", "srt": ".srt", "vtt": ".vtt", "json": ".json"}
_FLAGS = {"temperatures": "temperature", "use_context": "no-context"}


@click.command()
@click.argument("model")
@click.argument("audio", nargs=-1, required=True, type=click.Path(readable=False, path_type=Path))
@click.option(
    "-f",
    "--format",
    "form",
    type=click.Choice(list(_SUFFIXES)),
    help="[default: by the ending of -o, or text]",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(readable=False, path_type=Path),
    help="Write this file.  [default: standard output]",
)
@click.option(
    "-d",
    "--output-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write a file for each recording into this folder.",
)
@click.option("-l", "--language", help="The spoken language, such as de.  [default: detected]")
@click.option("--translate", is_flag=True, default=None, help="Write English.")
@click.option("--word-timestamps", is_flag=True, help="Time each word, in json and vtt.")
@click.option("--prompt", help="Text to continue from: names, spellings or a style.")
@click.option("--beam-size", type=click.IntRange(1), help="[default: 5]")
@click.option(
    "--temperature",
    "temperatures",
    type=click.FloatRange(0),
    multiple=True,
    help="Repeat it for those to fall back on.  [default: 0 to 1 in steps of 0.2]",
)
@click.option("--no-context", is_flag=True, help="Decode each window without the text before it.")
@click.option("-q", "--quiet", is_flag=True, help="Show no progress bar.")
@model_options
def transcribe(
    model: str,
    audio: Sequence[Path],
    form: str | None,
    output: Path | None,
    output_dir: Path | None,
    quiet: bool,
    model_options: dict[str, Any],
    **options: Any,
) -> None:
    """Write down the speech in audio or video files. An AUDIO of - is standard input."""
    from tolka_speech._audio import AudioError

    if output and output.is_dir() and not output_dir:
        output, output_dir = None, output
    by_suffix = {suffix: name for name, suffix in _SUFFIXES.items()}
    form = form or by_suffix.get(output.suffix.lower() if output else "", "text")
    if options["word_timestamps"] and form not in ("json", "vtt"):
        raise click.UsageError("--word-timestamps needs --format json or --format vtt.")
    targets = _targets(audio, form, output, output_dir)
    transcriber = tolka.load(model, **model_options)
    settings = _settings(model, transcriber, options)
    if output_dir:
        output_dir.mkdir(parents=True, exist_ok=True)
    inputs: list[Path | LineReader] = [path for path in audio if path.is_file()]
    inputs += [LineReader()] * (Path("-") in audio)  # Standard input may be a file too.
    failures = 0
    for path, target in zip(audio, targets, strict=True):
        try:
            with open_output(target, inputs) as write:
                source = sys.stdin.buffer if str(path) == "-" else path
                if form == "text":
                    # Lines appear as they are ready, and on a terminal they show the progress.
                    label = f"{path}\t" if len(audio) > 1 and not target else ""
                    transcriber.transcribe(
                        source,
                        on_segment=lambda s, label=label: write(f"{label}{s.text}\n"),
                        progress=not quiet and bool(target or not sys.stdout.isatty()),
                        **settings,
                    )
                    continue
                result = transcriber.transcribe(source, progress=not quiet, **settings)
                extra = {"file": str(path)} if form == "json" else {}
                write(getattr(result, f"to_{form}")(**extra))
        except AudioError as error:
            click.echo(f"Error: {error}", err=True)
            failures += 1
    if failures:
        raise click.exceptions.Exit(1)


def _targets(
    audio: Sequence[Path], form: str, output: Path | None, folder: Path | None
) -> Sequence[Path | None]:
    if output and folder:
        raise click.UsageError("Give -o or --output-dir, not both.")
    if not folder:
        if len(audio) > 1 and (output or form in ("srt", "vtt")):
            raise click.UsageError("Several recordings need a file each: give --output-dir.")
        return [output] * len(audio)
    targets: dict[str, Path] = {}
    for path in audio:
        name = ("stdin" if str(path) == "-" else path.stem) + _SUFFIXES[form]
        # Some file systems take names that differ only in case for one.
        if name.casefold() in targets:
            raise click.UsageError(
                f"Two recordings would both be written to '{folder / name}'. "
                "Rename one, or transcribe them into different folders."
            )
        targets[name.casefold()] = folder / name
    return list(targets.values())


def _settings(model: str, transcriber: Any, options: dict[str, Any]) -> dict[str, Any]:
    """The options that were given, as arguments of `transcribe`."""
    if not hasattr(transcriber, "transcribe"):
        raise ValueError(f"'{model}' is not a speech model. Try openai/whisper-base.")
    options["use_context"] = False if options.pop("no_context") else None
    options["prompt"] = options["prompt"] and argument_text(options["prompt"])
    given = {name: value for name, value in options.items() if value not in (None, ())}
    for name in given.keys() - inspect.signature(transcriber.transcribe).parameters:
        flag = _FLAGS.get(name, name).replace("_", "-")
        raise click.UsageError(f"--{flag} is for Whisper models, which '{model}' is not.")
    return given
