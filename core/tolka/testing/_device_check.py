"""Run a GPU's self-check cases. As a program, it reports to `tolka.backend._self_check`."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import cast

from tolka.backend import LoadOptions
from tolka.backend._gpu_library import GpuModel
from tolka.backend._self_check import Outcome, report
from tolka.backend.gpu import GpuBackend
from tolka.errors import BackendUnavailableError
from tolka.testing._device_cases import DEVICE_CASES
from tolka.testing._op_cases import Trial
from tolka.testing._trials import compare, expected_outputs, run_trial

_GAINS = (1, 0.5, 0.25, 1)
"""The first run is eager. The last replays a graph, if any, that was captured on other inputs."""


class _Unchecked(GpuBackend):
    def __init__(self, library: str, blas: str | None, paths: int) -> None:
        super().__init__(Path(library))
        self._blas, self._paths = blas, paths

    def blas_names(self) -> Sequence[str]:
        return [self._blas] if self._blas else []

    def _trusted_paths(self, compute_type: str, device_index: int) -> int:
        return self._paths


def _check(backend: GpuBackend, options: LoadOptions, case: str, outcome: Outcome) -> None:
    DEVICE_CASES[case](trial := Trial(), options.compute_type)
    program = trial.builder.build()
    expected = expected_outputs("numpy", trial, program, options.compute_type)
    with closing(cast(GpuModel, backend.load([program], options))) as model:
        try:
            first, *_, last = run_trial(model, trial, program, 1, _GAINS)
        finally:
            outcome.taken |= model.taken_paths
    for results in (first, last):
        compare(results, expected, trial, case, options.compute_type, on_gpu=True)


def run_cases(
    library: str,
    blas: str | None,
    index: int,
    compute_type: str,
    allowed: int,
    cases: Sequence[str],
    on_start: Callable[[str], None] = lambda _: None,
) -> Outcome:
    backend, outcome = _Unchecked(library, blas, allowed), Outcome()
    options = LoadOptions(compute_type, index)
    # A device that is busy or full is not faulty, so what this raises is no outcome.
    backend.free_memory(index)
    for case in cases or DEVICE_CASES:
        on_start(case)
        try:
            _check(backend, options, case, outcome)
        except BackendUnavailableError:
            raise
        except AssertionError as error:
            return Outcome(outcome.taken, case, str(error))
        except (RuntimeError, ValueError) as error:
            return Outcome(allowed, case, f"the case {case} failed ({error})")
    return outcome


if __name__ == "__main__":
    try:
        request = [*json.loads(sys.argv[1]), lambda case: report(starting=case)]
        report(**asdict(run_cases(*request)))
    except MemoryError as error:
        report(no_memory=str(error))
    except BackendUnavailableError as error:
        report(unavailable=str(error))
