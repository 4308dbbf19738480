"""Settings that Hugging Face configurations spell alike across families."""

from __future__ import annotations

from tolka.errors import ModelError
from tolka.program import Activation
from tolka_models._rope import rotary

__all__ = ["activation", "rotary"]

_ACTIVATIONS = {
    "gelu": Activation.GELU,
    "gelu_python": Activation.GELU,
    "gelu_new": Activation.GELU_TANH,
    "gelu_fast": Activation.GELU_TANH,
    "gelu_pytorch_tanh": Activation.GELU_TANH,
    "gelu_python_tanh": Activation.GELU_TANH,
    "gelu_accurate": Activation.GELU_TANH,
    "quick_gelu": Activation.GELU_SIGMOID,
    "linear": Activation.IDENTITY,
    "relu": Activation.RELU,
    "relu2": Activation.RELU_SQUARED,
    "sigmoid": Activation.SIGMOID,
    "silu": Activation.SILU,
    "swish": Activation.SILU,
    "tanh": Activation.TANH,
}


def activation(name: str) -> Activation:
    if name not in _ACTIVATIONS:
        known = ", ".join(_ACTIVATIONS)
        raise ModelError(f"Unsupported model: the activation {name!r} is not one of {known}")
    return _ACTIVATIONS[name]
