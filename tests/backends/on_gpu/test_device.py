"""What a GPU's ops must pass, with no need of PyTorch. `python -m benchmarks.gpu` runs it."""

import logging

import pytest

from backends.on_gpu.device import BACKEND, each_type, needs_gpu
from tolka.plugin import registry
from tolka.testing import CONFORMANCE_CASES, check_op

pytestmark = needs_gpu
UNSUITED = {"float32": {"tensor_cores", "flash_attention"}, "int8_float32": {"flash_attention"}}


@each_type
def test_every_fast_path_passes_the_self_check(compute_type, caplog, monkeypatch):
    monkeypatch.setenv("TOLKA_GPU_OVERLAP", "1")
    backend = registry().backends[BACKEND].get()
    with caplog.at_level(logging.WARNING, "tolka"):
        trusted = backend._trusted_paths(compute_type, 0)
    assert not caplog.text
    unreached = backend._gpu.describe(0).paths & ~trusted
    names = {name for name, bit in backend._gpu.paths.items() if bit & unreached}
    assert names <= UNSUITED.get(compute_type, set())


@each_type
@pytest.mark.parametrize("case", dict(CONFORMANCE_CASES))
def test_conformance(case, compute_type):
    check_op(BACKEND, case, compute_type)
