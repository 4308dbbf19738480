"""From cross-attention scores to the frames at which tokens are spoken."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tolka_speech._audio import Floats


def similarity(heads: Sequence[Floats], filter_width: int) -> Floats:
    """One [token, frame] matrix from each head's scores: standardised, smoothed and averaged."""
    total = np.zeros_like(heads[0])
    for scores in heads:
        weights = np.exp(scores - scores.max(axis=1, keepdims=True))
        weights /= weights.sum(axis=1, keepdims=True)
        weights -= weights.mean(axis=0)
        deviation = np.sqrt(np.square(weights).mean(axis=0))
        # A frame that all tokens weigh alike tells nothing, and stays 0.
        np.divide(weights, deviation, out=weights, where=deviation > 0)
        total += median_filter(weights, filter_width)
    return total / np.float32(len(heads))


def median_filter(rows: Floats, width: int) -> Floats:
    """The median of each `width` neighbouring columns, with the rows' ends reflected."""
    reach, columns = width // 2, rows.shape[1]
    if reach == 0 or columns <= reach:
        return rows
    padded = np.pad(rows, ((0, 0), (reach, reach)), mode="reflect")
    # A sorting network on whole shifted arrays: each pass drops the largest that is left.
    shifted = [padded[:, start : start + columns] for start in range(width)]
    for _ in range(reach):
        largest, kept = shifted[0], []
        for other in shifted[1:]:
            kept.append(np.minimum(largest, other))
            largest = np.maximum(largest, other)
        shifted = kept
    median: Floats = np.maximum.reduce(shifted)
    return median


def cheapest_path(costs: Floats) -> list[tuple[int, int]]:
    """Dynamic time warping: (row, column) pairs from one corner to the other.

    Cells of one anti-diagonal do not depend on one another, so each is one vector step.
    """
    rows, columns = costs.shape
    # skewed[d, i] is the cell (i - 1, d - i - 1); its row 0 and column 0 are the border.
    skewed = np.full((rows + columns + 1, rows + 1), np.inf, np.float32)
    for row in range(rows):
        skewed[row + 2 : row + 2 + columns, row + 1] = costs[row]
    skewed[0, 0] = 0
    moves: NDArray[Any] = np.zeros((2, len(skewed), rows), bool)
    for d in range(2, len(skewed)):
        both, up, left = skewed[d - 2, :-1], skewed[d - 1, :-1], skewed[d - 1, 1:]
        # Only a strictly cheapest move beats the step in time.
        take_both = np.less(both, np.minimum(up, left), out=moves[0, d])
        take_up = np.less(up, np.minimum(both, left), out=moves[1, d])
        skewed[d, 1:] += np.where(take_both, both, np.where(take_up, up, left))
    path, row, column = [], rows - 1, columns - 1
    while row >= 0 and column >= 0:
        path.append((row, column))
        take_both, take_up = moves[:, row + column + 2, row]
        if take_both or take_up or column == 0:
            row, column = row - 1, column - (bool(take_both) and column > 0)
        else:
            column -= 1
    return path[::-1]
