"""The command line. This process never touches the device, so that no fault there can stop it."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Sequence
from pathlib import Path

import click

from benchmarks.gpu.results import Row, table
from benchmarks.gpu.stages import GRACE_SECONDS, LOG, STAGES, Outcome, Stage, run_stage
from tolka.engine.host import usable_cores

_PYTEST = [
    *("-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"),
    *("-p", "xdist", "-p", "timeout", "-p", "benchmarks.gpu.pytest_plugin"),
    # No signal's handler runs while a kernel hangs.
    "--timeout-method=thread",
]
_SETTINGS = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    "TOLKA_GPU_OVERLAP": "1",
    "TRANSFORMERS_VERBOSITY": "error",
}
_SHORTEST_STAGE_SECONDS = 15
_FAILURES_SHOWN = 5


@click.command(context_settings={"show_default": True})
@click.argument(
    "names", metavar="[STAGE]...", nargs=-1, type=click.Choice([s.name for s in STAGES])
)
@click.option(
    "--output",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    default="build/gpu-results",
    help="The folder for the log, the results and the summary.",
)
@click.option(
    "--checkpoint",
    "checkpoints",
    multiple=True,
    type=click.Path(exists=True, file_okay=False, resolve_path=True),
    help="A real model's folder, to hold to the CPU.",
)
@click.option("-k", "selection", help="Only the tests that this pytest expression matches.")
@click.option("--backend", type=click.Choice(["cuda", "rocm"]), default="cuda")
@click.option("--seconds", type=float, default=math.inf, help="The limit for the whole run.")
@click.option("--patience", type=click.FloatRange(0), default=1.0, help="Times each stage's limit.")
@click.option(
    "--workers", type=click.IntRange(1), default=min(8, usable_cores()), help="For tests."
)
@click.option("--rounds", type=click.IntRange(1), default=5)
@click.option("--tiny", is_flag=True, help="Try the timings on tiny shapes, which measure nothing.")
def gpu(
    names: tuple[str, ...],
    output: Path,
    checkpoints: tuple[str, ...],
    selection: str | None,
    backend: str,
    seconds: float,
    patience: float,
    workers: int,
    rounds: int,
    tiny: bool,
) -> None:
    """Check a GPU, time it beside PyTorch, and then do both for the CPU; or run only some stages.

    It fails if a stage does: by a test, a wrong timed result, a missed target, a crash or a hang.
    """
    deadline = time.monotonic() + seconds - 2 * GRACE_SECONDS
    default = [stage.name for stage in STAGES if checkpoints or stage.name != "checkpoint"]
    stages = [stage for stage in STAGES if stage.name in (names or default)]
    output.mkdir(parents=True, exist_ok=True)

    def run(stage: Stage) -> Outcome:
        if (left := deadline - time.monotonic()) < _SHORTEST_STAGE_SECONDS:
            return Outcome(stage.name, "not run: no time left")
        limit, settings = stage.seconds * patience, _SETTINGS | dict(stage.settings)
        if stage.tests:
            wanted = " and ".join(f"({part})" for part in (stage.selection, selection) if part)
            # A test that hangs leaves time for the others.
            arguments = [*_PYTEST, f"-n{workers}", f"--timeout={limit * 0.7}", f"-k={wanted}"]
            arguments += stage.tests
            settings |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
            settings["TOLKA_TEST_CHECKPOINTS"] = os.pathsep.join(checkpoints)
            settings |= {"TOLKA_TEST_GPU": backend} if stage.on_gpu else {}
        else:
            arguments = ["-m", "benchmarks.gpu.timing", stage.name]
            arguments += [
                backend if stage.on_gpu else "cpu",
                str(rounds),
                "tiny" if tiny else "real",
            ]
        return run_stage(stage.name, arguments, settings, min(limit, left), output)

    info = ["-m", "tolka", "info", "--device", "cuda", "--backend", backend]
    lacks_gpu = run_stage("info", info, _SETTINGS, 60 * patience, output).fault
    click.echo((output / LOG).read_text(errors="replace").rpartition("######## info\n")[2])
    outcomes = []
    for stage in stages:
        is_futile = stage.on_gpu and lacks_gpu
        outcomes.append(Outcome(stage.name, "not run: no device") if is_futile else run(stage))
        click.echo(f"{stage.name}: {outcomes[-1].verdict}")
        (output / "summary.md").write_text(_summary(outcomes), "utf-8")
    click.echo(f"\n{_summary(outcomes)}")
    if failed := [outcome.stage for outcome in outcomes if outcome.verdict != "passed"]:
        raise click.ClickException(f"See {output / LOG}. Not passed: {' '.join(failed)}")


def _summary(outcomes: Sequence[Outcome]) -> str:
    lines = ["| Stage | Outcome | Seconds | Results |", "| --- | --- | ---: | --- |"]
    failures, rows = [], []
    for outcome in outcomes:
        counts = ", ".join(f"{count} {kind}" for kind, count in outcome.counts.items())
        lines.append(f"| {outcome.stage} | {outcome.verdict} | {outcome.seconds:.0f} | {counts} |")
        failed = [result["name"] for result in outcome.results if result["outcome"] == "failed"]
        failures += [f"- Failed: {name}" for name in failed[:_FAILURES_SHOWN]]
        rows += [Row(**result["row"]) for result in outcome.results if "row" in result]
    parts = "\n".join(lines), "\n".join(failures), table(rows) if rows else ""
    return "\n\n".join(filter(None, parts)) + "\n"


gpu()
