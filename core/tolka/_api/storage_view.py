"""Arrays as the model classes take and return them."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray


class StorageView:
    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array

    @staticmethod
    def from_array(array: Any) -> StorageView:
        """A view of the array, without a copy."""
        return StorageView(np.asarray(array))

    @property
    def shape(self) -> list[int]:
        return list(self._array.shape)

    @property
    def __array_interface__(self) -> dict[str, Any]:
        return self._array.__array_interface__
