"""Matrix products by OpenBLAS."""

import os
from pathlib import Path

from tolka.backend import Backend
from tolka.backend.vendor import VendorBackend, VendorLibrary
from tolka.plugin import Register, hookimpl

_THREADS = "OPENBLAS_NUM_THREADS"


class _OpenBlas(VendorBackend):
    extends = "cpu"
    distribution = "scipy-openblas32"
    needs = ("libscipy_openblas.so",)
    settings = ("OPENBLAS_CORETYPE",)

    def open_library(self) -> VendorLibrary:
        # OpenBLAS starts its threads as it loads, unless the environment tells it not to.
        before = os.environ.get(_THREADS)
        os.environ[_THREADS] = "1"
        try:
            return super().open_library()
        finally:
            if before is None:
                del os.environ[_THREADS]
            else:
                os.environ[_THREADS] = before


@hookimpl
def tolka_backends(register: Register[Backend]) -> None:
    register("openblas", lambda: _OpenBlas(Path(__file__).with_name("libproducts.so")))
