"""Every op on an NVIDIA GPU."""

from tolka.backend import Backend
from tolka.plugin import Register, hookimpl


def _create() -> Backend:
    from tolka_backend_cuda._backend import CudaBackend

    return CudaBackend()


@hookimpl
def tolka_backends(register: Register[Backend]) -> None:
    register("cuda", _create)
