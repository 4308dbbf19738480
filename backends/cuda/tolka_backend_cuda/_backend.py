from __future__ import annotations

import os
from pathlib import Path

from tolka.backend.gpu import GpuBackend


class CudaBackend(GpuBackend):
    priority = 20
    collectives = ("libnccl.so.2",)
    homes = ("$CUDA_HOME", "$CUDA_PATH", "$CONDA_PREFIX", "/usr/local/cuda*", "/opt/cuda")

    def __init__(self) -> None:
        built_in = Path(__file__).with_name("libtolka_gpu.so")
        super().__init__(Path(os.environ.get("TOLKA_CUDA_LIBRARY") or built_in))

    def blas_names(self) -> list[str]:
        """A library of either major version serves, unless it is newer than the driver."""
        newest = _driver_version() // 1000
        return [f"libcublasLt.so.{major}" for major in (13, 12) if major <= newest]


def _driver_version() -> int:
    import ctypes

    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except (OSError, AttributeError):
        return 0
    return version.value
