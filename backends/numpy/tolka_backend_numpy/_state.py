"""What an op can reach while it runs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tolka.backend import Group
from tolka.program import Cache, CacheLayer, Matrix, Value
from tolka.weights import Weight
from tolka_backend_numpy._matrices import Floats, PackedMatrix


@dataclass
class State:
    matrices: Mapping[Matrix, PackedMatrix]
    tensors: Mapping[Weight, Floats]
    caches: Mapping[Cache, Floats]
    values: dict[Value, NDArray[Any]]
    widths: Mapping[Value, int]
    """The outputs' widths in this run."""
    group: Group | None = None

    def __getitem__(self, value: Value) -> NDArray[Any]:
        return self.values[value.storage][:, value.column : value.column + value.width]

    def __setitem__(self, value: Value | None, result: NDArray[Any]) -> None:
        if value is not None:
            self.values[value] = result.astype(value.dtype, copy=False)

    def indices(self, value: Value, limit: int, lowest: int = 0) -> NDArray[np.int32]:
        indices = self[value]
        if ((indices < lowest) | (indices >= limit)).any():
            raise ValueError(f"An index in '{value.name}' is out of range: the limit is {limit}")
        return indices

    def spans(self, offsets: Value) -> list[slice]:
        bounds = self[offsets][:, 0].tolist()
        return list(map(slice, bounds, bounds[1:]))

    def entries(self, layer: CacheLayer) -> Floats:
        """A writable view of [slot, keys or values, head, column]."""
        width = 2 * layer.heads * layer.head_width
        columns = self.caches[layer.store][:, layer.offset : layer.offset + width]
        return columns.reshape(len(columns), 2, layer.heads, layer.head_width)

    def tables(self, layer: CacheLayer) -> list[tuple[slice, NDArray[np.int32]]]:
        """Each sequence's rows and slots."""
        slots = self.indices(layer.slots, len(self.caches[layer.store]))[:, 0]
        spans = zip(self.spans(layer.row_offsets), self.spans(layer.slot_offsets), strict=True)
        return [(rows, slots[entries]) for rows, entries in spans]
