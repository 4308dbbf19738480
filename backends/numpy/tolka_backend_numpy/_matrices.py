"""What each compute type does to a matrix and to the rows that it multiplies."""

from __future__ import annotations

from functools import cache

import numpy as np
from numpy.typing import NDArray

from tolka.backend import ROTATION_BLOCK

Floats = NDArray[np.float32]


@cache
def _hadamard() -> NDArray[np.float64]:
    matrix = np.ones((1, 1))
    while len(matrix) < ROTATION_BLOCK:
        matrix = np.block([[matrix, matrix], [matrix, -matrix]]) / np.sqrt(2)
    return matrix


def rotate(rows: Floats) -> Floats:
    """Pad to whole blocks and rotate each. The rotation is orthonormal and its own inverse."""
    padded = np.pad(rows, ((0, 0), (0, -rows.shape[1] % ROTATION_BLOCK)))
    rotated = padded.reshape(-1, ROTATION_BLOCK) @ _hadamard()
    return rotated.reshape(padded.shape).astype(np.float32)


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

    def __init__(self, values: Floats) -> None:
        self.depth = values.shape[1]
        self.values = round_rows(rotate(values), 127)

    def multiply(self, x: Floats) -> Floats:
        return round_rows(rotate(x), 127) @ self.values.T

    def look_up(self, ids: NDArray[np.int32]) -> Floats:
        return rotate(self.values[ids])[:, : self.depth]
