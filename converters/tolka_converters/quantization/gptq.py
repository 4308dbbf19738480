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
        scales, offsets = int4_grid(expected.min(axis=0), expected.max(axis=0))
        grids.append((scales, offsets))
        for k in range(start, start + INT4_GROUP):
            target = errors[k] + carried[k - start] + feedback[k, start:k] @ errors[start:k]
            levels[k] = chosen = int4_levels(target, scales, offsets)
            errors[k] -= chosen * scales + offsets
    scales, offsets = (np.stack(terms, axis=1) for terms in zip(*grids, strict=True))
    return Block(pack_int4(levels.T), "int4", scales, offsets, weight.shape[1])
