"""Every op on an AMD GPU, by the portable kernels of the cuda backend."""

from tolka.backend import Backend
from tolka.plugin import Register, hookimpl


def _create() -> Backend:
    from tolka_backend_rocm._backend import RocmBackend

    return RocmBackend()


@hookimpl
def tolka_backends(register: Register[Backend]) -> None:
    register("rocm", _create)
