"""Rotary positions, from the ways that Hugging Face configurations spell them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

from tolka.errors import ModelError
from tolka.spec import LinearScaling, Llama3Scaling, LongRopeScaling, Rotary, YarnScaling, parse

Settings = dict[str, Any]

_ORIGINAL_LENGTH = "original_max_position_embeddings"
_OUTER_ROPE_KEYS = ("rope_theta", "partial_rotary_factor", "max_position_embeddings")
_POSITIVE_ROPE_KEYS = ("rope_theta", "factor", "beta_fast", "beta_slow", _ORIGINAL_LENGTH)


def rope_settings(config: Mapping[str, Any]) -> Settings:
    """The nested settings in either version's spelling, always with a `rope_type`."""
    nested = config.get("rope_scaling") or config.get("rope_parameters") or {}
    return {**nested, "rope_type": nested.get("rope_type") or nested.get("type") or "default"}


def rotary(config: Mapping[str, Any], head_width: int) -> Rotary:
    """From Transformers 5's `rope_parameters`, or Transformers 4's separate keys."""
    nested = rope_settings(config)
    settings = {
        key: value
        for source in (config, nested)
        for key, value in source.items()
        if value is not None and (source is nested or key in _OUTER_ROPE_KEYS)
    }
    if length := config.get(_ORIGINAL_LENGTH):
        settings[_ORIGINAL_LENGTH] = length
    settings.setdefault(_ORIGINAL_LENGTH, settings.get("max_position_embeddings"))
    if (kind := settings["rope_type"]) not in _ROPE_TYPES:
        known = ", ".join(_ROPE_TYPES)
        raise ModelError(f"Unsupported model: the rope_type {kind!r} is not one of {known}")
    for key, value in settings.items():
        if key in _POSITIVE_ROPE_KEYS and value is not None and not 0 < value < math.inf:
            raise ValueError(f"{key} is {value}")
    width = int(head_width * settings.get("partial_rotary_factor", 1))
    if not 0 < width <= head_width:
        raise ValueError(f"partial_rotary_factor rotates {width} of {head_width} columns")
    fields = {"width": width, "base": settings.get("rope_theta", 10000.0)}
    return parse(Rotary, fields | _ROPE_TYPES[kind](settings, width, head_width))


def _linear(settings: Settings, width: int, head_width: int) -> Settings:
    return {"scaling": LinearScaling(float(settings["factor"]))}


def _llama3(settings: Settings, width: int, head_width: int) -> Settings:
    factors = (float(settings[key]) for key in ("factor", "low_freq_factor", "high_freq_factor"))
    factor, low, high = factors
    if not 0 < low <= high < math.inf:
        raise ValueError(f"low_freq_factor is {low} and high_freq_factor is {high}")
    return {"scaling": Llama3Scaling(factor, low, high, int(settings[_ORIGINAL_LENGTH]))}


def _stretch(settings: Settings) -> float:
    longest, original = settings.get("max_position_embeddings"), settings[_ORIGINAL_LENGTH]
    return float(settings.get("factor") or longest / original)


def _longrope(settings: Settings, width: int, head_width: int) -> Settings:
    short, long = (tuple(map(float, settings[key])) for key in ("short_factor", "long_factor"))
    if not len(short) == len(long) == width // 2 or min(short + long) <= 0:
        raise ValueError(f"short_factor and long_factor need {width // 2} positive numbers each")
    original = int(settings[_ORIGINAL_LENGTH])
    amplitude = math.sqrt(1 + math.log(max(_stretch(settings), 1), original))
    return {
        "scaling": LongRopeScaling(short, long, original),
        "amplitude": settings.get("attention_factor", amplitude),
    }


def _yarn(settings: Settings, width: int, head_width: int) -> Settings:
    factor = _stretch(settings)
    if settings.get("rope_theta") == 1:
        raise ValueError("YaRN cannot stretch a rope_theta of 1")
    growth = 0.1 * math.log(max(factor, 1))
    amplitude = 1 + growth
    if settings.get("mscale") and settings.get("mscale_all_dim"):
        amplitude = (1 + growth * settings["mscale"]) / (1 + growth * settings["mscale_all_dim"])
    fast, slow = float(settings.get("beta_fast", 32)), float(settings.get("beta_slow", 1))
    truncate = bool(settings.get("truncate", True))
    return {
        "scaling": YarnScaling(factor, int(settings[_ORIGINAL_LENGTH]), fast, slow, truncate),
        "amplitude": settings.get("attention_factor", amplitude),
    }


def _proportional(settings: Settings, width: int, head_width: int) -> Settings:
    """The whole head's frequencies, of which only the fastest turn."""
    scaling = LinearScaling(float(settings.get("factor", 1)))
    return {"width": head_width, "still_pairs": head_width // 2 - width // 2, "scaling": scaling}


_ROPE_TYPES: dict[str, Callable[[Settings, int, int], Settings]] = {
    "default": lambda *_: {},
    "linear": _linear,
    "llama3": _llama3,
    "longrope": _longrope,
    "proportional": _proportional,
    "yarn": _yarn,
}
