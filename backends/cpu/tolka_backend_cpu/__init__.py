"""Tolka's own C executor and kernels, for any CPU."""

from tolka.backend import Backend
from tolka.plugin import Register, hookimpl


def _create() -> Backend:
    from tolka_backend_cpu._backend import CpuBackend

    return CpuBackend()


@hookimpl
def tolka_backends(register: Register[Backend]) -> None:
    register("cpu", _create)
