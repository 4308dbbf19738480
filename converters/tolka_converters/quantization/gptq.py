"""int4 by GPTQ: each column's rounding error is made up for by the columns that follow it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tolka.weights import INT4_GROUP, Block, Weight, rotate
from tolka_converters.quantization.rounding import (
    Floats,
    check_range,
    int4_grid,
    int4_levels,
    pack_int4,
)

_DAMPING = 0.02
_TRIMS = ((0.0, 0.0), (0.025, 0.0), (0.0, 0.025), (0.025, 0.025), (0.012, 0.012))
"""The shares of a group's range that its grid may leave out, below and above."""
_SAMPLES_AT_ONCE = 32


def error_feedback(inputs: Sequence[Floats]) -> Floats:
    """How much of the error of each rotated column goes into each later one, as [later, earlier].

    With the inputs' Hessian as `R Rᵀ`, for an upper triangular `R`, a row's loss is `|error R|²`.
    Term `k` of that depends only on the columns up to `k`, so the columns can be chosen in turn.
    """
    moments = np.zeros((inputs[0].shape[1],) * 2, np.float32)
    for start in range(0, len(inputs), _SAMPLES_AT_ONCE):
        rows = np.concatenate(inputs[start : start + _SAMPLES_AT_ONCE])
        moments += rows.T @ rows
    hessian = rotate(rotate(moments).T).astype(np.float64)
    hessian[np.diag_indices_from(hessian)] += _DAMPING * hessian.diagonal().mean() + 1e-30
    upper = np.linalg.cholesky(hessian[::-1, ::-1])[::-1, ::-1]
    return np.ascontiguousarray((upper / upper.diagonal()).T, np.float32)


def quantize(weight: Weight, feedback: Floats) -> Block:
    values = weight.array()
    check_range(weight, values, "int4")
    # Columns lie in rows here, to be contiguous. Each gives way to its error once it is rounded.
    errors = np.ascontiguousarray(rotate(values).T)
    del values
    levels = np.empty(errors.shape, np.uint8)
    grids = []
    for start in range(0, len(errors), INT4_GROUP):
        group = slice(start, start + INT4_GROUP)
        carried = feedback[group, :start] @ errors[:start]
        expected = errors[group] + np.linalg.inv(feedback[group, group]) @ carried
        levels[group], errors[group], *grid = _round_group(
            errors[group], carried, feedback[group, group], expected
        )
        grids.append(grid)
    scales, offsets = (np.stack(terms, axis=1) for terms in zip(*grids, strict=True))
    return Block(pack_int4(levels.T), "int4", scales, offsets, weight.shape[1])


def _round_group(
    values: Floats, carried: Floats, feedback: Floats, expected: Floats
) -> tuple[Floats, Floats, Floats, Floats]:
    """Levels, errors, scales and offsets, on whichever of several grids loses least in each row."""
    lowest, highest = expected.min(axis=0), expected.max(axis=0)
    trims = np.array(_TRIMS, np.float32).T[..., None] * (highest - lowest)
    scales, offsets = int4_grid(lowest + trims[0], highest - trims[1])
    levels, errors = np.empty((2, len(values), *scales.shape), np.float32)
    losses = np.zeros_like(scales)
    for k, column in enumerate(values):
        target = column + carried[k] + np.tensordot(feedback[k, :k], errors[:k], 1)
        levels[k] = int4_levels(target, scales, offsets)
        rounded = levels[k] * scales + offsets
        errors[k] = column - rounded
        losses += np.square(target - rounded)
    best, rows = losses.argmin(axis=0), np.arange(values.shape[1])
    return levels[:, best, rows], errors[:, best, rows], scales[best, rows], offsets[best, rows]
