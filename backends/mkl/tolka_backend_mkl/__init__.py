"""Matrix products by Intel's MKL."""

from pathlib import Path

from tolka.backend import Backend
from tolka.backend.vendor import VendorBackend
from tolka.plugin import Register, hookimpl


class _Mkl(VendorBackend):
    extends = "cpu"
    switch = "CT2_USE_MKL"
    distribution = "mkl"
    settings = ("MKL_CBWR", "MKL_ENABLE_INSTRUCTIONS")


@hookimpl
def tolka_backends(register: Register[Backend]) -> None:
    register("mkl", lambda: _Mkl(Path(__file__).with_name("libproducts.so")))
