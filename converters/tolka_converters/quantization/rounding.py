"""Round a weight to an encoding, a block of rows at a time."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tolka.errors import ModelError
from tolka.weights import INT4_GROUP, Block, Encoding, Weight, rotate

Floats = NDArray[np.float32]

_LARGEST = {"float16": 65519.0, "bfloat16": 3.38e38}
_STEP_VALUES = 1 << 20


def encode(weight: Weight, encoding: Encoding) -> Iterator[Block]:
    """int8 and int4 are rotated first, as a backend would do at load."""
    for block in weight.blocks():
        if block.encoding == encoding and (encoding != "int8" or block.rotated_from):
            check_range(weight, block.stored_values(), encoding)
            yield block
            continue
        values = block.decode()
        check_range(weight, values, encoding)
        step = max(1, _STEP_VALUES * len(values) // max(1, values.size))
        for start in range(0, max(1, len(values)), step):
            yield _rounded(values[start : start + step], encoding)


def keep(weight: Weight) -> Iterator[Block]:
    """Without any loss: integers that were rearranged as floats stay floats."""
    if "int" not in weight.encoding:
        yield from encode(weight, weight.encoding)
        return
    for block in weight.blocks():
        check_range(weight, block.stored_values(), block.encoding)
        yield block


def check_range(weight: Weight, values: Floats, encoding: Encoding) -> None:
    peak = float(np.abs(values).max(initial=0))
    if not np.isfinite(peak):
        raise ModelError(
            f"The weight '{weight.name}' holds NaN or infinity. Fetch the model again, or take an "
            "earlier checkpoint."
        )
    if peak > _LARGEST.get(encoding, np.inf):
        raise ModelError(
            f"The weight '{weight.name}' reaches {peak:g}, which {encoding} cannot hold. "
            "Choose a wider type, such as bfloat16 or float32."
        )


def bfloat16_bits(values: Floats) -> NDArray[np.uint16]:
    """Rounded to the nearest, and ties to even."""
    # Rounding could carry any other NaN's bits into infinity or the sign.
    bits = np.asarray(np.where(np.isnan(values), np.nan, values), np.float32, "C").view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)


def _rounded(values: Floats, encoding: Encoding) -> Block:
    if encoding in ("float32", "float16"):
        return Block(values.astype(encoding), encoding)
    if encoding == "bfloat16":
        return Block(bfloat16_bits(values), encoding)
    depth = 0 if encoding == "int16" else values.shape[1]
    rows = rotate(values) if depth else values
    if encoding == "int4":
        groups = rows.reshape(len(rows), -1, INT4_GROUP)
        scales, offsets = int4_grid(groups.min(axis=2), groups.max(axis=2))
        levels = int4_levels(groups, scales[..., None], offsets[..., None]).reshape(rows.shape)
        return Block(pack_int4(levels), encoding, scales, offsets, depth)
    peaks = np.abs(rows).max(axis=1)
    steps = np.where(peaks > 1e-30, peaks / np.float32(np.iinfo(encoding).max), np.float32(1))
    return Block(np.rint(rows / steps[:, None]).astype(encoding), encoding, steps, None, depth)


def int4_grid(lowest: Floats, highest: Floats) -> tuple[Floats, Floats]:
    """The scales and offsets of 16 levels over these ranges, as float16 holds them."""
    largest = float(np.finfo(np.float16).max)
    offsets = lowest.clip(-largest, largest).astype(np.float16).astype(np.float32)
    scales = ((highest - offsets) / 15).clip(2.0**-24, largest)
    return scales.astype(np.float16).astype(np.float32), offsets


def int4_levels(values: Floats, scales: Floats, offsets: Floats) -> Floats:
    levels: Floats = np.minimum(np.maximum(np.rint((values - offsets) / scales), 0), 15)
    return levels


def pack_int4(levels: NDArray[np.generic]) -> NDArray[np.uint8]:
    small = levels.astype(np.uint8)
    return (small[:, ::2] | small[:, 1::2] << 4).astype(np.uint8, copy=False)
