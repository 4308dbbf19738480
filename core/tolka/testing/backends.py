"""The conformance suite, which holds each op of a backend to the reference backend."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tolka.backend import LoadOptions
from tolka.engine.choice import choose_backend
from tolka.program import Program
from tolka.testing._op_cases import OP_CASES, Trial

CONFORMANCE_CASES = [(name, kind) for name, (_, kinds) in OP_CASES.items() for kind in kinds]
"""Each case's name, with each compute type that makes a difference to it."""

_GUARD = 0x7FC0BEEF


def _run(
    backend: str, trial: Trial, program: Program, compute_type: str, threads: int
) -> dict[str, NDArray[Any]]:
    model = choose_backend("auto", backend).backend.load(
        [program], LoadOptions(compute_type, 0, threads)
    )
    session = model.open_session(threads)
    for cache, pages in trial.pages.items():
        session.reserve(cache, pages)
    inputs = {n: np.ascontiguousarray(trial.inputs[n], v.dtype) for n, v in program.inputs.items()}
    rows = {value.rows: len(inputs[name]) for name, value in program.inputs.items()}
    guarded = {
        name: np.full((rows[value.rows] + 2, value.width or trial.widths[name]), _GUARD, np.int32)
        for name, value in program.outputs.items()
    }
    outputs = {name: guarded[name][1:-1].view(v.dtype) for name, v in program.outputs.items()}
    session.compile(program).run(inputs, outputs)
    session.close()
    model.close()
    for name, array in guarded.items():
        assert (array[[0, -1]] == _GUARD).all(), f"{backend} wrote outside {name}"
    return outputs


def check_op(
    backend: str, case: str, compute_type: str, *, threads: int = 3, reference: str = "numpy"
) -> None:
    """Run one of `CONFORMANCE_CASES` on both backends, and compare."""
    trial = Trial()
    OP_CASES[case][0](trial)
    program = trial.builder.build()
    expected = _run(reference, trial, program, compute_type, 1)
    for name, result in _run(backend, trial, program, compute_type, threads).items():
        label = f"{name} {list(result.shape)} of {case} in {compute_type}"
        assert not np.isnan(result).any(), f"{label} has NaN"
        if compute_type.startswith(("int8", "int4")) and not trial.exact:
            # A value on a rounding boundary may fall either way, and moves a row or a column.
            close = np.isclose(result, expected[name], 1e-4, 1e-4)
            assert close.size < 400 or close.mean() > 0.7, label
            np.testing.assert_allclose(result, expected[name], 0.02, 0.05, err_msg=label)
        else:
            np.testing.assert_allclose(result, expected[name], 3e-5, 3e-5, err_msg=label)
