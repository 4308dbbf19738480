"""The backend interface, in Python and (`tolka_backend.h`) in C."""

from tolka.backend.interface import (
    Arrays,
    Backend,
    Capabilities,
    LoadedModel,
    LoadOptions,
    Offer,
    Session,
    Step,
)

__all__ = [
    "Arrays",
    "Backend",
    "Capabilities",
    "LoadOptions",
    "LoadedModel",
    "Offer",
    "Session",
    "Step",
]
