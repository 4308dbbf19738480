"""Settings that Hugging Face configurations spell alike across families."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tolka.errors import ModelError
from tolka.program import Activation
from tolka.spec import LinearScaling, Llama3Scaling, Rotary, parse

__all__ = ["activation", "rotary"]

_ACTIVATIONS = {
    "gelu": Activation.GELU,
    "gelu_python": Activation.GELU,
    "gelu_new": Activation.GELU_TANH,
    "gelu_fast": Activation.GELU_TANH,
    "gelu_pytorch_tanh": Activation.GELU_TANH,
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


def rotary(config: Mapping[str, Any], head_width: int) -> Rotary:
    """From Transformers 5's `rope_parameters`, or Transformers 4's separate keys."""
    settings = {**config, **(config.get("rope_scaling") or config.get("rope_parameters") or {})}
    kind = settings.get("rope_type", settings.get("type", "default"))
    scaling: LinearScaling | Llama3Scaling | None = None
    if kind == "linear":
        scaling = LinearScaling(float(settings["factor"]))
    elif kind == "llama3":
        scaling = Llama3Scaling(
            float(settings["factor"]),
            float(settings["low_freq_factor"]),
            float(settings["high_freq_factor"]),
            int(settings["original_max_position_embeddings"]),
        )
    elif kind != "default":
        raise ModelError(f"Unsupported model: the rope_type {kind!r} is not implemented")
    base = settings.get("rope_theta", 10000.0)
    return parse(Rotary, {"width": head_width, "base": base, "scaling": scaling})
