import runpy
from pathlib import Path

import pytest

from tolka.engine import choice
from tolka.plugin import Entry, registry

ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="session")
def emulated_library():
    script = runpy.run_path(str(ROOT / "tests/backends/gpu/emulation/build.py"))
    if obstacle := script["obstacle"]():
        pytest.skip(obstacle)
    return script["build"]()


@pytest.fixture
def start_gpu(emulated_library, monkeypatch, tmp_path):
    """Installs the cuda package around the emulated library. Each call is like a new process."""
    monkeypatch.syspath_prepend(ROOT / "backends" / "cuda")
    monkeypatch.setenv("TOLKA_CUDA_LIBRARY", str(emulated_library))
    monkeypatch.setenv("TOLKA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TOLKA_GPU_OVERLAP", "1")
    monkeypatch.delenv("TOLKA_BACKEND", raising=False)
    monkeypatch.delitem(registry().backends, "rocm", raising=False)
    from tolka_backend_cuda._backend import CudaBackend

    monkeypatch.setattr(CudaBackend, "blas_names", lambda _: [])

    def start():
        choice._warn_of_skipping.cache_clear()
        backend = CudaBackend()
        monkeypatch.setitem(registry().backends, "cuda", Entry("cuda", "test", lambda: backend))
        return backend

    return start


@pytest.fixture
def gpu(start_gpu, monkeypatch):
    """An emulated GPU that is trusted without a check."""
    monkeypatch.setenv("TOLKA_GPU_SELF_CHECK", "0")
    return start_gpu()
