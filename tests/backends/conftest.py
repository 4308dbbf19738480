import os
import runpy
import shlex
import subprocess
from pathlib import Path

import pytest

from tolka.plugin import Entry, registry

HERE = Path(__file__).parent
REPORTED_AS = {
    "GENERIC": {"GENERIC"},
    "AVX2": {"AVX2"},
    "AVX512_NO_VNNI": {"AVX512"},
    "AVX512": {"AVX512_VNNI"},
}


@pytest.fixture(scope="session")
def emulating_library(tmp_path_factory):
    """The cpu backend, built so that its AVX-512 kernels run on AVX2."""
    script = runpy.run_path(str(HERE.parents[1] / "backends" / "cpu" / "compile_library.py"))
    library = tmp_path_factory.mktemp("emulated") / "libtolka_cpu.so"
    shim = f'-DTOLKA_EMULATE_AVX512="{HERE / "avx512_emulation.h"}"'
    probe = [*shlex.split(os.environ.get("CC") or "cc"), "-E", "-include", "simde/check.h", "-"]
    if subprocess.run(probe, input=b"", capture_output=True).returncode:
        pytest.skip("this CPU lacks AVX-512, and SIMDe (libsimde-dev) is not installed")
    script["compile_library"](library, [shim, "-Og", "-w"])
    return library


def _runs(backend, name):
    try:
        return backend.probe().instruction_set in REPORTED_AS[name]
    except ValueError as error:
        if "The CPU does not support" not in str(error) and "Invalid CPU ISA" not in str(error):
            raise
        return False


@pytest.fixture(params=REPORTED_AS)
def instruction_set(request, monkeypatch):
    """Makes the `cpu` backend run each instruction set in turn, emulated if need be."""
    entry = registry().backends["cpu"]
    monkeypatch.setenv("CT2_FORCE_CPU_ISA", "AVX2")
    has_avx2 = _runs(entry.get(), "AVX2")
    monkeypatch.setenv("CT2_FORCE_CPU_ISA", request.param)
    if not _runs(entry.get(), request.param):
        if not has_avx2:
            pytest.skip(f"this CPU can neither run nor emulate {request.param}")
        monkeypatch.setenv("TOLKA_CPU_LIBRARY", str(request.getfixturevalue("emulating_library")))
        backend = type(entry.get())()
        assert _runs(backend, request.param)
        monkeypatch.setitem(registry().backends, "cpu", Entry("cpu", "tolka", lambda: backend))
    return request.param
