"""What each compute type does to a matrix and to the rows that it multiplies."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tolka.weights import INT4_GROUP, Block, Weight, rotate

Floats = NDArray[np.float32]


def round_rows(rows: Floats, largest: int) -> Floats:
    """Round each row to integer multiples of a step that makes its peak `largest`."""
    peak = np.abs(rows).max(axis=1, keepdims=True)
    step = np.where(peak == 0, 1, peak / np.float32(largest))
    rounded: Floats = np.rint(rows / step) * step
    return rounded


def _round_to_bfloat16(values: Floats) -> Floats:
    bits = values.view(np.uint32)
    nearest_even = (bits + 0x7FFF + ((bits >> 16) & 1)) & 0xFFFF0000
    return nearest_even.astype(np.uint32).view(np.float32)


class FloatMatrix:
    """Weights rounded to the compute type; activations and sums stay float32."""

    def __init__(self, values: Floats, compute_type: str) -> None:
        if compute_type == "float16":
            values = values.astype(np.float16).astype(np.float32)
        elif compute_type == "bfloat16":
            values = _round_to_bfloat16(values)
        elif compute_type == "int16":
            values = round_rows(values, 32767)
        self.values = values

    def multiply(self, x: Floats) -> Floats:
        return x @ self.values.T

    def look_up(self, ids: NDArray[np.int32]) -> Floats:
        return self.values[ids]


class Int8Matrix:
    """Weights and activations are rotated, which spreads their outliers, then rounded per row."""

    def __init__(self, weight: Weight) -> None:
        self.depth = weight.shape[1]
        rotated = [
            block.stored_values()
            if block.rotated_from
            else rotate(block.decode().reshape(-1, self.depth))
            for block in weight.blocks()
        ]
        self.values = round_rows(np.concatenate(rotated), 127)

    def multiply(self, x: Floats) -> Floats:
        return round_rows(rotate(x), 127) @ self.values.T

    def look_up(self, ids: NDArray[np.int32]) -> Floats:
        return rotate(self.values[ids])[:, : self.depth]


def _with_float16_groups(block: Block) -> Block:
    scales, offsets = np.array([block.scales, block.offsets], np.float16).astype(np.float32)
    return replace(block, scales=scales, offsets=offsets)


class Int4Matrix:
    """Weights stay as they came. Activations are rounded to int8 in the weights' groups."""

    def __init__(self, weight: Weight) -> None:
        blocks = list(weight.blocks())
        self.depth = weight.shape[1]
        self.is_rotated = bool(blocks[0].rotated_from)
        self.values = np.concatenate([_with_float16_groups(b).stored_values() for b in blocks])

    def multiply(self, x: Floats) -> Floats:
        x = rotate(x) if self.is_rotated else x
        return round_rows(x.reshape(-1, INT4_GROUP), 127).reshape(x.shape) @ self.values.T

    def look_up(self, ids: NDArray[np.int32]) -> Floats:
        return rotate(self.values[ids])[:, : self.depth] if self.is_rotated else self.values[ids]


PackedMatrix = FloatMatrix | Int8Matrix | Int4Matrix
