"""Matrix products by Ruy."""

from pathlib import Path

from tolka.backend import Backend
from tolka.backend.vendor import VendorBackend
from tolka.plugin import Register, hookimpl


class _Ruy(VendorBackend):
    extends = "cpu"
    settings = ("RUY_PATHS",)


@hookimpl
def tolka_backends(register: Register[Backend]) -> None:
    register("ruy", lambda: _Ruy(Path(__file__).with_name("libproducts.so")))
