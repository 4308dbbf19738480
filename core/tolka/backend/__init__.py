"""The backend interface, in Python and (`tolka_backend.h`) in C."""

from tolka.backend.interface import Arrays, Backend, Capabilities, LoadedModel, Session, Step

ROTATION_BLOCK = 64
"""int8 multiplies weights and activations by Hadamard blocks of this size along the depth."""

__all__ = [
    "ROTATION_BLOCK",
    "Arrays",
    "Backend",
    "Capabilities",
    "LoadedModel",
    "Session",
    "Step",
]
