"""The backend interface, in Python and (`tolka_backend.h`) in C."""

from tolka.backend.interface import (
    Arrays,
    Backend,
    Capabilities,
    Group,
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
    "Group",
    "LoadOptions",
    "LoadedModel",
    "Offer",
    "Session",
    "Step",
]
