"""How both engines' speed grows with their threads."""

from __future__ import annotations

from pathlib import Path
from statistics import median

import click

from benchmarks import options
from benchmarks.corpus import Corpus
from benchmarks.measurement import PEER, TOLKA, Job
from benchmarks.models import Model
from benchmarks.workloads import WORKLOADS

_USUAL = "translate", "decode", "prefill", "embed"


def serial_share(speedup: float, threads: int) -> float:
    """Karp and Flatt's measure: the share of a one-thread run that Amdahl's law would infer."""
    return (threads / speedup - 1) / (threads - 1)


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1, type=click.Choice([n for n in WORKLOADS if n != "whisper"]))
@options.source
@options.language
@options.threads
@click.option("--compute-type", default="int8")
@click.option("--rounds", type=options.COUNT, default=3)
def scaling(
    names: tuple[str, ...],
    source: Path | None,
    language: str,
    threads: int,
    compute_type: str,
    rounds: int,
) -> None:
    """Time one worker on 1, 2, 4 and more threads, up to --threads, beside CTranslate2."""
    corpus = Corpus(source, None, language, None, None)
    counts = sorted({threads, *(2**power for power in range(threads.bit_length()))})
    click.echo("| Workload | Threads | Engine | Speed | Over one thread | Serial share |")
    click.echo("|---" * 6 + "|")
    for name in names or _USUAL:
        workload = WORKLOADS[name]
        model = Model(workload.model)
        work = workload.call, workload.inputs(corpus, model), compute_type
        jobs = [
            Job(engine, workload.model_class, model.folder(engine, compute_type), *work, count)
            for count in counts
            for engine in (TOLKA, PEER)
        ]
        measured = [[job.measure().speed for job in jobs] for _ in range(rounds)]
        alone: dict[str, float] = {}
        for job, speed in zip(jobs, map(median, zip(*measured, strict=True)), strict=True):
            gain = speed / alone.setdefault(job.engine, speed)
            share = f"{serial_share(gain, job.threads):.0%}" if job.threads > 1 else ""
            cells = name, job.threads, job.engine, f"{speed:.1f}", f"{gain:.2f}", share
            click.echo(f"| {' | '.join(map(str, cells))} |")
