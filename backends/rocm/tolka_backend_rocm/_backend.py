from __future__ import annotations

import os
from pathlib import Path

from tolka.backend.gpu import GpuBackend


class RocmBackend(GpuBackend):
    priority = 10
    dlpack_device = 10
    collectives = ("librccl.so.1",)
    homes = ("$ROCM_PATH", "/opt/rocm*")

    def __init__(self) -> None:
        built_in = Path(__file__).with_name("libtolka_gpu.so")
        super().__init__(Path(os.environ.get("TOLKA_ROCM_LIBRARY") or built_in))

    def blas_names(self) -> list[str]:
        return ["libhipblas.so.3", "libhipblas.so.2"]
