"""Matrix products by oneDNN."""

from pathlib import Path

from tolka.backend import Backend
from tolka.backend.vendor import VendorBackend
from tolka.plugin import Register, hookimpl


class _OneDnn(VendorBackend):
    extends = "cpu"
    distribution = "onednn-cpu-gomp"
    needs = ("libdnnl.so.3",)
    settings = ("DNNL_MAX_CPU_ISA", "ONEDNN_MAX_CPU_ISA")


@hookimpl
def tolka_backends(register: Register[Backend]) -> None:
    register("onednn", lambda: _OneDnn(Path(__file__).with_name("libproducts.so")))
