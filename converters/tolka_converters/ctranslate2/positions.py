"""The position terms of an attention block."""

from __future__ import annotations

import math

from tolka.spec import (
    BucketBias,
    LinearScaling,
    Llama3Scaling,
    LongRopeScaling,
    RelativePositions,
    Rotary,
)
from tolka_converters.ctranslate2.scope import Scope

MAX_TABLED_DISTANCE = 1 << 16
"""Limits settings that become a table with a column for each distance."""

_UNSCALED, _LINEAR, _LONG_ROPE, _LLAMA3 = range(-1, 3)
_ROTARY_TABLE_STEP = 2048
_ROTARY_SETTINGS = (
    "rotary_interleave",
    "rotary_base",
    "rotary_scaling_type",
    "rotary_scaling_factor",
    "rotary_low_freq_factor",
    "rotary_high_freq_factor",
    "original_max_position_embeddings",
    "max_position_embeddings",
)


def read_rotary(block: Scope, head_width: int) -> Rotary | None:
    # Converters store settings that the scaling in use does not read.
    block.ignore(*_ROTARY_SETTINGS)
    if "rotary_dim" not in block:
        return None
    width = block.integer("rotary_dim", 0, most=head_width) or head_width
    if width % 2:
        raise block.invalid("rotary_dim", f"gives the odd width {width}")
    kind = block.integer("rotary_scaling_type", _UNSCALED, least=_UNSCALED, most=_LLAMA3)
    original = block.integer("original_max_position_embeddings", 0)
    stretch = block.integer("max_position_embeddings", 0) // original if original > 1 else 0
    amplified = stretch > 1 and kind != _LLAMA3
    return Rotary(
        width,
        base=_positive(block, "rotary_base", 10000.0),
        interleaved=block.flag("rotary_interleave", True),
        scaling=_scaling(block, kind, width, original),
        amplitude=math.sqrt(1 + math.log(stretch) / math.log(original)) if amplified else 1.0,
    )


def _scaling(
    block: Scope, kind: int, width: int, original: int
) -> LinearScaling | Llama3Scaling | LongRopeScaling | None:
    if kind == _LINEAR:
        return LinearScaling(_positive(block, "rotary_scaling_factor", 1.0))
    if kind == _LLAMA3:
        low = block.real("rotary_low_freq_factor", 1.0)
        high = block.real("rotary_high_freq_factor", 4.0)
        if high <= low:
            raise block.invalid("rotary_high_freq_factor", "is not above the low one")
        return Llama3Scaling(_positive(block, "rotary_scaling_factor", 1.0), low, high, original)
    if kind == _LONG_ROPE:
        # CTranslate2 changes factors when its table of angles, not the sequence, is too long.
        return LongRopeScaling(
            _factors(block, "rotary_scaling_short_factor", width // 2),
            _factors(block, "rotary_scaling_long_factor", width // 2),
            long_above=original - original % _ROTARY_TABLE_STEP,
            keeps_cache=True,
        )
    return None


def _positive(block: Scope, stored: str, default: float) -> float:
    if (value := block.real(stored, default)) <= 0:
        raise block.invalid(stored, f"is {value:g}, which is not positive")
    return value


def _factors(block: Scope, stored: str, count: int) -> tuple[float, ...]:
    factors = block.weight(stored, 1).array()
    if len(factors) != count or not (factors > 0).all():
        raise block.invalid(stored, f"does not hold {count} positive factors")
    return tuple(factors.tolist())


def read_score_positions(block: Scope) -> BucketBias | RelativePositions | None:
    if "relative_attention_bias" in block:
        return _bucket_bias(block)
    if "relative_asymmetric_position_keys" in block:
        block.table("relative_asymmetric_position_keys", "relative_keys")
        return RelativePositions(
            block.integer("relative_left_max_position", 0),
            block.integer("relative_right_max_position", 0),
        )
    if "relative_position_keys" in block:
        reach = block.table("relative_position_keys", "relative_keys").shape[0] // 2
        if values := "relative_position_values" in block:
            block.table("relative_position_values", "relative_values")
        return RelativePositions(reach, reach, values)
    return None


def _bucket_bias(block: Scope) -> BucketBias:
    buckets = block.table("relative_attention_bias", "position_bias").shape[0]
    if buckets < 4:
        raise block.invalid("relative_attention_bias", f"has only {buckets} buckets")
    distance = block.integer(
        "relative_attention_max_distance", 0, least=buckets // 2 + 1, most=MAX_TABLED_DISTANCE
    )
    return BucketBias(buckets, distance)
