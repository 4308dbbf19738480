"""Speed and memory of both engines, in one run."""

from __future__ import annotations

import importlib
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from itertools import product
from operator import attrgetter
from pathlib import Path
from statistics import median

import click

from benchmarks import options
from benchmarks.corpus import Corpus
from benchmarks.measurement import PEER, TOLKA, Job, Measurement
from benchmarks.metrics import Oracle
from benchmarks.models import Model
from benchmarks.workloads import WORKLOADS, Workload


@dataclass(frozen=True)
class Figures:
    speed: float
    peak_megabytes: float
    first_load_seconds: float
    best_load_seconds: float
    agreement: float
    faithful: bool
    remark: str


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(WORKLOADS)))
@options.source
@options.reference
@options.language
@click.option("--audio", type=options.FILE, help="English speech, for the whisper workload.")
@options.engines
@click.option("--peers", is_flag=True, help="Also llama.cpp, its fork, OpenVINO and ONNX Runtime.")
@click.option("--compute-type", default="int8")
@click.option("--peer-compute-type", help="For CTranslate2, where it lacks --compute-type.")
@options.threads
@click.option("--rounds", type=options.COUNT, default=3)
@click.option("--model", help="Another model of the same kind, by name or folder.")
@click.option(
    "--tolka-folder",
    type=click.Path(exists=True, path_type=Path),
    help="A converted copy of the model, for Tolka.",
)
@click.option("--length", type=options.COUNT, help="Tokens in each prompt or scored window.")
@click.option("--at-least", type=float, default=0, help="Fail below this ratio of speeds.")
@options.json_path
def compare(
    names: tuple[str, ...],
    source: Path | None,
    reference: Path | None,
    language: str,
    audio: Path | None,
    engines: tuple[str, ...],
    peers: bool,
    compute_type: str,
    peer_compute_type: str | None,
    threads: int,
    rounds: int,
    model: str | None,
    tolka_folder: Path | None,
    length: int | None,
    at_least: float,
    json_path: Path | None,
) -> None:
    """Time the workloads, or all that have their inputs, on both engines.

    The engines get the same calls and tokens, and take turns, each time in a fresh process, so
    noise slows both. Speed and memory are medians. The timed output is compared with float32,
    and the command fails if Tolka's is far from it.
    """
    corpus = Corpus(source, reference, language, audio, length)
    both = {TOLKA: compute_type, PEER: peer_compute_type or compute_type}
    compute_types = {engine: both[engine] for engine in engines}
    report: dict[str, dict[str, Figures]] = {}
    for name in names or [name for name in WORKLOADS if audio or name != "whisper"]:
        workload = WORKLOADS[name]
        loaded = Model(model or workload.model, tolka_folder)
        taking_part = compute_types | dict.fromkeys(workload.peers if peers else (), compute_type)
        report[name] = dict(_measure(workload, loaded, corpus, taking_part, threads, rounds))
        for engine, figures in report[name].items():
            click.echo(f"{name:14}{engine:12}{_describe(figures, workload.unit)}")
    if json_path:
        json_path.write_text(json.dumps(report, indent=2, default=asdict), "utf-8")
    failures = [
        f"{n} is unfaithful" for n, r in report.items() if TOLKA in r and not r[TOLKA].faithful
    ]
    if compute_types.keys() == both.keys():
        ratios = {name: rows[TOLKA].speed / rows[PEER].speed for name, rows in report.items()}
        click.echo(
            f"Tolka over CTranslate2: {', '.join(f'{n} {r:.2f}x' for n, r in ratios.items())}"
        )
        failures += [f"{name} is below {at_least}x" for name, r in ratios.items() if r < at_least]
    elif at_least:
        failures.append("--at-least needs both engines")
    if failures:
        raise click.ClickException(", ".join(failures))


def _measure(
    workload: Workload,
    model: Model,
    corpus: Corpus,
    compute_types: Mapping[str, str],
    threads: int,
    rounds: int,
) -> Iterator[tuple[str, Figures]]:
    inputs, kind = workload.inputs(corpus, model), workload.model_class
    layouts = sorted({1, threads if workload.splits_into_workers else 1})
    runs: dict[tuple[str, int], list[Measurement]] = defaultdict(list)
    for _, workers, (engine, compute_type) in product(
        range(rounds), layouts, compute_types.items()
    ):
        folder = model.folder(engine, compute_type)
        job = Job(engine, kind, folder, workload.call, inputs, compute_type, threads, workers)
        runs[engine, workers].append(job.measure())

    peer = importlib.import_module(PEER)
    exact = attrgetter(kind)(peer)(str(model.folder(PEER)), compute_type="float32")
    oracle = Oracle(peer, exact, workload.call, inputs, model.checkpoint.vocabulary.to_tokens)
    for engine in compute_types:
        single = runs[engine, 1]
        agreement = workload.agreement(oracle, single[0].output)
        figures = Figures(
            speed=max(median(run.speed for run in runs[engine, workers]) for workers in layouts),
            peak_megabytes=median(run.peak_megabytes for run in single),
            first_load_seconds=single[0].load_seconds,
            best_load_seconds=min(run.load_seconds for run in single),
            agreement=agreement,
            faithful=agreement >= workload.least_agreement,
            remark=workload.remark(model, corpus, single[0].output),
        )
        yield engine, figures


def _describe(figures: Figures, unit: str) -> str:
    return (
        f"{figures.speed:9.2f} {unit:10}{figures.peak_megabytes:6.0f} MB  "
        f"load {figures.first_load_seconds:.2f} s, at best {figures.best_load_seconds:.2f} s  "
        f"agreement {figures.agreement:.3f}  {figures.remark}"
    ).rstrip()
