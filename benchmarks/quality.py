"""What quantization costs, over a whole corpus."""

from __future__ import annotations

import json
from itertools import product
from pathlib import Path
from typing import Any

import click

from benchmarks import metrics, options
from benchmarks.corpus import Corpus
from benchmarks.measurement import Job
from benchmarks.models import Model
from benchmarks.workloads import WORKLOADS

_NAMES = ("translate", "score", "score-gpt2")


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(_NAMES))
@options.source
@options.reference
@options.language
@options.engines
@click.option("--compute-type", "compute_types", multiple=True, default=["int8"])
@options.threads
@click.option("--model", help="Another model of the same kind, by name or folder.")
@click.option("--windows", type=options.COUNT, help="Score only this many windows of 256 tokens.")
@options.json_path
def quality(
    names: tuple[str, ...],
    source: Path | None,
    reference: Path | None,
    language: str,
    engines: tuple[str, ...],
    compute_types: tuple[str, ...],
    threads: int,
    model: str | None,
    windows: int | None,
    json_path: Path | None,
) -> None:
    """Hold each compute type to the same engine's float32: BLEU, output length and perplexity."""
    corpus = Corpus(source, reference, language)
    report: dict[str, Any] = {}
    for name in names or _NAMES:
        workload, translates = WORKLOADS[name], name == "translate"
        if translates and corpus.references is None:
            raise click.UsageError("BLEU needs the translations: name them with --reference.")
        loaded = Model(model or workload.model)
        inputs = corpus.sentences(loaded) if translates else corpus.windows(loaded, windows, 256)
        for engine, kind in product(engines, dict.fromkeys(["float32", *compute_types])):
            folder = loaded.folder(engine)
            job = Job(engine, workload.model_class, folder, workload.call, inputs, kind, threads)
            output = job.measure().output
            rows = report.setdefault(name, {}).setdefault(engine, {})
            rows[kind] = (
                {"BLEU": metrics.bleu(loaded, corpus, output), "tokens": sum(map(len, output))}
                if translates
                else {"perplexity": metrics.perplexity(output)}
            )
            cells = (
                _describe(key, value, rows["float32"][key]) for key, value in rows[kind].items()
            )
            click.echo(f"{name:12}{engine:13}{kind:10}{'  '.join(cells)}")
    if json_path:
        json_path.write_text(json.dumps(report, indent=2), "utf-8")


def _describe(key: str, value: float, exact: float) -> str:
    change = f"{value - exact:+.2f}" if key == "BLEU" else f"{value / exact - 1:+.2%}"
    return f"{key} {value:.{0 if key == 'tokens' else 2}f} ({change})"
