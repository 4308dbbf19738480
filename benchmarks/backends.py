"""The table of CPU backends."""

from __future__ import annotations

import os
from collections import defaultdict
from itertools import product
from pathlib import Path
from statistics import median
from unittest.mock import patch

import click

from benchmarks import options
from benchmarks.corpus import Corpus
from benchmarks.measurement import TOLKA, Job
from benchmarks.models import Model
from benchmarks.workloads import WORKLOADS
from tolka.engine.choice import survey_backends

_TEXT_WORKLOADS = [name for name in WORKLOADS if name != "whisper"]


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(_TEXT_WORKLOADS))
@options.source
@click.option("--backend", "chosen", multiple=True, help="Instead of every fast CPU backend.")
@click.option("--compute-type", "compute_types", multiple=True, default=["float32", "int8"])
@options.threads
@click.option("--rounds", type=options.COUNT, default=3)
def backends(
    names: tuple[str, ...],
    source: Path | None,
    chosen: tuple[str, ...],
    compute_types: tuple[str, ...],
    threads: int,
    rounds: int,
) -> None:
    """Time the workloads, or translate-one and prefill, on each backend, as a Markdown table.

    The backends take turns, each time in a fresh process, and the figures are medians.
    """
    names = names or ("translate-one", "prefill")
    details = {
        status.name: status.capabilities.details
        for status in survey_backends()
        if status.backend and status.capabilities and status.backend.device == "cpu"
        if status.name in chosen
        or (not chosen and (status.backend.priority or status.backend.extends))
    }
    if missing := set(chosen) - set(details):
        raise click.UsageError(f"Not usable here: {', '.join(sorted(missing))}. See `tolka info`.")
    # Where a vendor leaves a compute type to Tolka's kernels, it would only repeat their figures.
    rows = [
        (backend, kind)
        for kind, backend in product(compute_types, details)
        if not details[backend].get(f"{kind.partition('_')[0]} products", "").startswith("Tolka")
    ]
    speeds: dict[tuple[str, str, str], list[float]] = defaultdict(list)
    for name in names:
        workload = WORKLOADS[name]
        model = Model(workload.model)
        inputs = workload.inputs(Corpus(source), model)
        for _, (backend, kind) in product(range(rounds), rows):
            job = Job(
                TOLKA, workload.model_class, model.original, workload.call, inputs, kind, threads
            )
            with patch.dict(os.environ, TOLKA_BACKEND=backend):
                speeds[backend, kind, name].append(job.measure().speed)

    _print_row("Backend", "Compute type", *(f"`{n}`, {WORKLOADS[n].unit}" for n in names))
    _print_row("---", "---", *["---:"] * len(names))
    for backend, kind in rows:
        _print_row(
            f"`{backend}`", kind, *(f"{median(speeds[backend, kind, n]):,.0f}" for n in names)
        )


def _print_row(*cells: str) -> None:
    click.echo(f"| {' | '.join(cells)} |")
