"""Run a trial's program on a backend, and hold its outputs to the reference's."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tolka.backend import Arrays, LoadedModel, LoadOptions, Step
from tolka.engine.choice import choose_backend
from tolka.program import Program
from tolka_testing.op_cases import Trial

_GUARD = 0x7FC0BEEF
_TOLERANCE = 3e-5
_ROUNDED_CACHE_TOLERANCE = 2e-3
"""Beside int8 activations, a backend may keep keys and values in 16 bits."""
_ONE_ROUNDING = 0.005
"""How far it moves a whole row, relative to its length. A small result may be that one row."""
_GPU_TOLERANCES = {"float32": 1e-4, "float16": 5e-3, "bfloat16": 4e-2}
"""By the type that activations may be rounded to. int4 rounds them to float16."""


def run_trial(
    model: LoadedModel, trial: Trial, program: Program, threads: int, gains: Sequence[float] = (1,)
) -> list[Arrays]:
    """One run of the same step for each of the `gains`, which multiply its float inputs."""
    inputs = {n: np.ascontiguousarray(trial.inputs[n], v.dtype) for n, v in program.inputs.items()}
    with closing(model.open_session(threads)) as session:
        for cache, pages in trial.pages.items():
            session.reserve(cache, pages)
        step = session.compile(program)
        return [_run_guarded(step, trial, program, _scaled(inputs, gain)) for gain in gains]


def _scaled(inputs: Arrays, gain: float) -> Arrays:
    # Only a trial's own inputs are free: an op's settings, such as a top-k, come as floats too.
    free = {name for name, x in inputs.items() if name.startswith("input") and x.dtype.kind == "f"}
    return {name: x * np.float32(gain) if name in free else x for name, x in inputs.items()}


def _run_guarded(step: Step, trial: Trial, program: Program, inputs: Arrays) -> Arrays:
    rows = {value.rows: len(inputs[name]) for name, value in program.inputs.items()}
    guarded = {
        name: np.full((rows[value.rows] + 2, value.width or trial.widths[name]), _GUARD, np.int32)
        for name, value in program.outputs.items()
    }
    outputs = {name: guarded[name][1:-1].view(v.dtype) for name, v in program.outputs.items()}
    step.run(inputs, outputs)
    for name, array in guarded.items():
        _require((array[[0, -1]] == _GUARD).all(), f"The backend wrote outside {name}")
    return outputs


def expected_outputs(reference: str, trial: Trial, program: Program, compute_type: str) -> Arrays:
    """The mixed forms of int8 have the weights of `int8_float32`."""
    options = LoadOptions("int8_float32" if compute_type.startswith("int8") else compute_type)
    with closing(choose_backend("auto", reference).backend.load([program], options)) as model:
        return run_trial(model, trial, program, 1)[0]


def _require(condition: object, problem: str) -> None:
    if not condition:  # Unlike `assert`, this survives `python -O`.
        raise AssertionError(problem)


def _require_close(
    result: NDArray[Any], expected: NDArray[Any], relative: float, absolute: float, label: str
) -> None:
    wrong = ~np.isclose(result, expected, relative, absolute)
    if wrong.any():
        place = tuple(np.argwhere(wrong)[0].tolist())
        raise AssertionError(
            f"{label} has {wrong.sum()} wrong values, such as {result[place]:.7g} in place of "
            f"{expected[place]:.7g} at {list(place)}"
        )


def compare(
    results: Arrays, expected: Arrays, trial: Trial, case: str, compute_type: str, *, on_gpu: bool
) -> None:
    tolerance = _TOLERANCE
    if on_gpu:
        tolerance = _GPU_TOLERANCES[compute_type.removeprefix("int8_").replace("int4", "float16")]
    if trial.pages and compute_type.startswith(("int8", "int4")):
        tolerance = max(tolerance, _ROUNDED_CACHE_TOLERANCE)
    for name, result in results.items():
        label = f"{name} {list(result.shape)} of {case} in {compute_type}"
        _require(not np.isnan(result).any(), f"{label} has NaN")
        if result.dtype.kind == "i":
            _require_close(result, expected[name], 0, 0, label)
        elif compute_type.startswith(("int8", "int4")) and not trial.exact:
            # A value on a rounding boundary may fall either way, and moves a row or a column.
            usual = max(tolerance, 1e-4)
            close = np.isclose(result, expected[name], usual, usual)
            error = np.linalg.norm(result - expected[name])
            is_near = close.size < 400 and error <= _ONE_ROUNDING * np.linalg.norm(expected[name])
            _require(is_near or close.mean() > 0.7, f"{label} is off in most places")
            _require_close(result, expected[name], max(0.02, usual), max(0.05, usual), label)
        else:
            _require_close(result, expected[name], tolerance, tolerance, label)
