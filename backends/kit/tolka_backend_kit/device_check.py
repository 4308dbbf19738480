"""Run a GPU's self-check cases. As a program, it reports to `tolka_backend_kit.self_check`."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

from tolka.backend import LoadOptions
from tolka.errors import BackendUnavailableError
from tolka_backend_kit._gpu import GpuBackend
from tolka_backend_kit.device_cases import DEVICE_CASES, Target
from tolka_backend_kit.gpu_library import GpuModel
from tolka_backend_kit.self_check import Outcome, report, report_start
from tolka_testing.op_cases import Trial
from tolka_testing.trials import compare, expected_outputs, run_trial

_GAINS = (1, 0.5, 0.25, 1)
"""The first run is eager. The last replays a graph, if any, that was recorded on other inputs."""


class _Unchecked(GpuBackend):
    def __init__(self, library: str, blas: str | None) -> None:
        super().__init__(Path(library))
        self._blas, self.paths = blas, 0

    def blas_names(self) -> Sequence[str]:
        return [self._blas] if self._blas else []

    def _trusted_paths(self, compute_type: str, device_index: int) -> int:
        return self.paths


def _check(
    backend: _Unchecked, options: LoadOptions, target: Target, case: str, allowed: int
) -> Iterator[int]:
    """Gives the paths that each try took, before it raises for a wrong result."""
    DEVICE_CASES[case](trial := Trial(), target)
    program = trial.builder.build()
    expected = expected_outputs("numpy", trial, program, options.compute_type)
    blas = backend._gpu.paths["blas"]
    # The kernels that a library stands in for still get the products that it turns down.
    for paths in (allowed, allowed & ~blas):
        backend.paths = paths
        with closing(cast(GpuModel, backend.load([program], options))) as model:
            runs = run_trial(model, trial, program, 1, _GAINS)
            yield (taken := model.taken_paths)
        for results in (runs[0], runs[-1]):
            compare(results, expected, trial, case, options.compute_type, on_gpu=True)
        if not taken & blas:
            return


def run_cases(
    library: str,
    blas: str | None,
    index: int,
    compute_type: str,
    allowed: int,
    cases: Sequence[str],
    on_start: Callable[[str], None] = lambda _: None,
) -> Outcome:
    backend, taken = _Unchecked(library, blas), 0
    options = LoadOptions(compute_type, index)
    # A device that is busy or full is not faulty, so what this raises is no outcome.
    target = Target(compute_type, backend._gpu.describe(index).multiprocessors)
    for case in cases or DEVICE_CASES:
        on_start(case)
        try:
            for paths in _check(backend, options, target, case, allowed):
                taken |= paths
        except BackendUnavailableError:
            raise
        except AssertionError as error:
            return Outcome(taken, case, str(error))
        except (RuntimeError, ValueError) as error:
            return Outcome(allowed, case, f"the case {case} failed ({error})")
    return Outcome(taken)


if __name__ == "__main__":
    try:
        request: list[Any] = [*json.loads(sys.argv[1]), report_start]
        report(**asdict(run_cases(*request)))
    except MemoryError as error:
        report(no_memory=str(error))
    except BackendUnavailableError as error:
        report(unavailable=str(error))
