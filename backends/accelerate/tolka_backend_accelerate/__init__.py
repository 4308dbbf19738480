"""Matrix products by Apple's Accelerate."""

from pathlib import Path

from tolka.backend import Backend
from tolka.backend.vendor import VendorBackend
from tolka.plugin import Register, hookimpl


class _Accelerate(VendorBackend):
    extends = "cpu"


@hookimpl
def tolka_backends(register: Register[Backend]) -> None:
    register("accelerate", lambda: _Accelerate(Path(__file__).with_name("libproducts.so")))
