"""`tolka bench` and `tolka profile`."""

from __future__ import annotations

import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tolka_cli._public import model_options, open_output

if TYPE_CHECKING:
    from tolka.engine import Engine
    from tolka_cli.profiling.workloads import Workload


def _workload_options(function: Callable[..., None]) -> Callable[..., None]:
    for name in ("beam-size", "output-length", "input-length", "batch-size"):
        text = "Run one workload of this shape, in place of the usual ones."
        function = click.option(f"--{name}", type=click.IntRange(1), help=text)(function)
    recording = click.Path(exists=True, dir_okay=False, path_type=Path)
    return click.option("--audio", type=recording, help="For a speech model.")(function)


def _load(
    model: str, options: dict[str, Any], audio: Path | None, shape: dict[str, int | None]
) -> tuple[Engine, list[Workload]]:
    from tolka_cli.profiling.workloads import load_workloads

    started = time.perf_counter()
    chosen = {name: value for name, value in shape.items() if value}
    engine, workloads = load_workloads(model, options, chosen, audio)
    click.echo(
        f"{model}: {engine.choice.name}, {engine.choice.capabilities.instruction_set}, "
        f"{engine.compute_type}, {engine.worker_count} x {engine.threads} threads, "
        f"loaded in {time.perf_counter() - started:.2f} s"
    )
    return engine, workloads


def _timed(workload: Workload) -> tuple[float, float]:
    started = time.perf_counter()
    return workload.run(), time.perf_counter() - started


@click.command()
@click.argument("model")
@click.option("--rounds", type=click.IntRange(1), default=5, show_default=True)
@_workload_options
@model_options
def bench(
    model: str, rounds: int, audio: Path | None, model_options: dict[str, Any], **shape: int | None
) -> None:
    """Measure a model's speed on this machine."""
    for workload in _load(model, model_options, audio, shape)[1]:
        workload.run()
        rates = [units / seconds for units, seconds in map(_timed, [workload] * rounds)]
        click.echo(
            f"{workload.title:36}{statistics.median(rates):10.1f} {workload.unit}/s "
            f"({min(rates):.1f} to {max(rates):.1f})"
        )


@click.command()
@click.argument("model")
@click.option(
    "--trace",
    "trace_path",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write a timeline, which ui.perfetto.dev opens.",
)
@_workload_options
@model_options
def profile(
    model: str,
    trace_path: Path | None,
    audio: Path | None,
    model_options: dict[str, Any],
    **shape: int | None,
) -> None:
    """Show where a model's time goes, and how near each op is to this machine's ceiling."""
    from tolka_cli.profiling import costs, rehearsal, report, tracing

    if model_options.get("inter_threads", 1) > 1 or len(model_options.get("device_index", ())) > 1:
        raise click.UsageError("A profile is of one worker. Give its threads with --threads.")
    engine, workloads = _load(model, model_options, audio, shape)
    ceiling, everything = costs.measure_ceiling(engine), tracing.Trace()
    click.echo(
        f"Ceiling: {ceiling.bytes / 1e9:.1f} GB/s, {ceiling.float_operations / 1e9:.0f} Gflop/s, "
        f"{ceiling.int8_operations / 1e9:.0f} Gop/s in int8"
    )
    for workload in workloads:
        workload.run()
        with tracing.recording() as trace:
            units, seconds = _timed(workload)
        everything.runs += trace.runs
        click.echo(f"\n{workload.title}: {units / seconds:.1f} {workload.unit}/s")
        click.echo("\n".join(report.table(trace, seconds, engine, ceiling)))
        if shares := rehearsal.rehearse(engine, workload.run):
            click.echo(shares)
    if trace_path:
        with open_output(trace_path) as write:
            write(json.dumps({"traceEvents": list(report.events(everything))}))
