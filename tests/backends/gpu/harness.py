"""Drive a GPU library directly, and hold what it computes to the numpy backend."""

from contextlib import closing, contextmanager

import numpy as np

from tolka.backend import LoadOptions
from tolka.backend.gpu import GpuBackend
from tolka.engine.choice import choose_backend

BACKEND = "gpu-under-test"


class UncheckedBackend(GpuBackend):
    """The self-check would switch a faulty path off, and so hide it from the tests."""

    def __init__(self, library, installed=None):
        super().__init__(library)
        self._installed, self._off = installed, ()
        if installed:
            self.homes, self.collectives = installed.homes, installed.collectives

    def blas_names(self):
        return self._installed.blas_names() if self._installed else ()

    def switch_off(self, *paths):
        self._off = paths

    def offers(self, path):
        return bool(self._gpu.describe(0).paths & self._gpu.paths[path])

    def taken(self, model):
        """But for `overlap`, which every run takes where there is that."""
        names = {name for name, bit in self._gpu.paths.items() if model.taken_paths & bit}
        return names - {"overlap"}

    def _trusted_paths(self, compute_type, device_index):
        off = sum(self._gpu.paths[name] for name in self._off)
        return self._gpu.describe(device_index).paths & ~off


class Rig:
    """One step of one session."""

    def __init__(self, model, session, program):
        self.model, self.session, self.program = model, session, program
        self.step = session.compile(program)

    def run(self, inputs, widths=None, seconds=None):
        declared = self.program.inputs
        arrays = {name: np.ascontiguousarray(inputs[name], v.dtype) for name, v in declared.items()}
        rows = {v.rows: arrays[name].size // v.width for name, v in declared.items()}
        outputs = {
            name: np.full((rows[v.rows], v.width or widths[name]), -7, v.dtype)
            for name, v in self.program.outputs.items()
        }
        self.step.run(arrays, outputs, seconds)
        return outputs


@contextmanager
def rig(backend, program, compute_type="float32", pages=None, index=0):
    """`backend` None is the reference."""
    backend = backend or choose_backend("cpu", "numpy").backend
    with (
        closing(backend.load([program], LoadOptions(compute_type, index, 1))) as model,
        closing(model.open_session(1)) as session,
    ):
        for cache, count in (pages or {}).items():
            session.reserve(cache, count)
        yield Rig(model, session, program)


def assert_alike(results, expected, tolerance=1e-4):
    assert results.keys() == expected.keys()
    for name, result in results.items():
        slack = tolerance if result.dtype.kind == "f" else 0
        np.testing.assert_allclose(result, expected[name], slack, slack, err_msg=name)


def check_trial(backend, trial, compute_type="float32", tolerance=1e-4):
    """Returns the fast paths that it took."""
    program = trial.builder.build()
    with rig(None, program, "float32", trial.pages) as reference:
        expected = reference.run(trial.inputs, trial.widths)
    with rig(backend, program, compute_type, trial.pages) as tested:
        assert_alike(tested.run(trial.inputs, trial.widths), expected, tolerance)
        return backend.taken(tested.model)
