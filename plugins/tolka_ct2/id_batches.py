"""The inputs of `forward_batch`: tokens, ids, or a padded array of ids with their lengths."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from tolka.checks import is_list, is_list_of
from tolka.vocabulary import Vocabulary
from tolka_ct2.storage_view import DataType, StorageView

Inputs = Sequence[Sequence[str]] | Sequence[Sequence[int]] | StorageView


def read_ids(
    vocabulary: Vocabulary, inputs: Inputs, lengths: StorageView | None
) -> tuple[list[list[int]], int]:
    """Each sequence's ids, and the length that outputs are padded to."""
    if isinstance(inputs, StorageView):
        return _unpad(inputs, lengths), inputs.shape[1]
    if not is_list(inputs):
        raise TypeError("inputs must be a list of lists of tokens or ids, or a StorageView")
    batch = [_row_ids(vocabulary, row) for row in inputs]
    # Lists need no lengths. Anything else in their place is probably the next argument.
    given: Any = lengths
    is_view = isinstance(given, StorageView | None)
    if not (is_view or np.array_equal(given, [len(ids) for ids in batch])):
        raise TypeError(
            "lengths goes only with a StorageView of ids. Pass later arguments, such as "
            "token_type_ids, by name."
        )
    return batch, max(map(len, batch), default=0)


def _row_ids(vocabulary: Vocabulary, row: Any) -> list[int]:
    if is_list_of(Integral, row):
        return list(map(int, row))
    if is_list_of(str, row):
        return vocabulary.to_ids(row)
    raise TypeError("Each input must be a list of tokens or a list of ids")


def _unpad(inputs: StorageView, lengths: StorageView | None) -> list[list[int]]:
    if lengths is None:
        raise ValueError("lengths vector is required when passing a dense input")
    if not isinstance(lengths, StorageView):
        raise TypeError("lengths must be a StorageView")
    if {inputs.dtype, lengths.dtype} != {DataType.int32}:
        raise ValueError("The ids and their lengths must both be int32")
    if len(inputs.shape) != 2 or lengths.shape != inputs.shape[:1]:
        raise ValueError(
            f"Expected ids of shape [batch, time] and lengths of shape [batch], "
            f"but got {inputs.shape} and {lengths.shape}"
        )
    counts = np.asarray(lengths).tolist()
    if not all(0 <= count <= inputs.shape[1] for count in counts):
        raise ValueError(f"Each length must be between 0 and {inputs.shape[1]}")
    return [row[:count] for row, count in zip(np.asarray(inputs).tolist(), counts, strict=True)]
