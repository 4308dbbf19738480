"""Tolka's own exceptions. Each extends the built-in type that CTranslate2 raises for the case."""

__all__ = ["BackendUnavailableError", "MissingWeightError", "ModelError", "NumericalError"]


class ModelError(RuntimeError):
    """A model's files cannot be found, read or understood."""


class MissingWeightError(ModelError, IndexError):
    """The model's description needs a weight that its files lack."""


class BackendUnavailableError(ValueError):
    """A backend cannot run on this machine."""


class NumericalError(RuntimeError):
    """The model computed NaN or infinity."""
