"""Arrays as the model classes take and return them."""

from __future__ import annotations

from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray


class _Named(IntEnum):
    def __str__(self) -> str:
        return f"{type(self).__name__}.{self.name}"


class DataType(_Named):
    float32 = 0
    int8 = 1
    int16 = 2
    int32 = 3
    float16 = 4
    bfloat16 = 5


class Device(_Named):
    cpu = 0
    cuda = 1
    mps = 2


_FLOATS = (DataType.float32, DataType.float16, DataType.bfloat16)
# numpy has no bfloat16, so its bits are held as uint16.
_STORED_AS = {np.dtype(t.name if t != DataType.bfloat16 else "uint16"): t for t in DataType}


class StorageView:
    """An array in the CPU's memory. `numpy.asarray(view)` reads it without a copy."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array

    @staticmethod
    def from_array(array: Any) -> StorageView:
        """A view of a writable, contiguous array, without a copy."""
        if not hasattr(array, "__array_interface__"):
            raise ValueError(
                "Object does not implement the array interface. Give a numpy array, "
                "such as `tensor.cpu().numpy()`."
            )
        values = np.asarray(array)
        if _STORED_AS.get(values.dtype) in (None, DataType.bfloat16):
            raise ValueError(
                f"Unsupported type: {values.dtype.str}. "
                "Convert the array to float32, float16, int8, int16 or int32."
            )
        if not values.flags.c_contiguous:
            raise ValueError(
                "StorageView does not support arrays with non contiguous memory. "
                "Call numpy.ascontiguousarray first."
            )
        if not values.flags.writeable:
            raise ValueError("StorageView does not support read-only arrays. Give a copy.")
        return StorageView(values)

    @property
    def shape(self) -> list[int]:
        return list(self._array.shape)

    @property
    def dtype(self) -> DataType:
        return _STORED_AS[self._array.dtype]

    @property
    def device(self) -> str:
        return "cpu"

    @property
    def device_index(self) -> int:
        return 0

    @property
    def __array_interface__(self) -> dict[str, Any]:
        if self.dtype == DataType.bfloat16:
            raise RuntimeError(
                "Data type bfloat16 is not supported in the array interface. "
                "Call to(DataType.float32) first."
            )
        return self._array.__array_interface__

    def to(self, dtype: DataType) -> StorageView:
        """Convert from one float type to another."""
        if not isinstance(dtype, DataType):
            raise TypeError(f"dtype must be a DataType, not {dtype!r}")
        if dtype == self.dtype:
            return StorageView(self._array.copy())
        if dtype not in _FLOATS or self.dtype not in _FLOATS:
            raise ValueError(
                f"Conversion from {self.dtype.name} to {dtype.name} is not yet implemented: "
                "only float types convert"
            )
        if dtype == DataType.bfloat16:
            return StorageView(_bfloat16_bits(self._values().astype(np.float32)))
        return StorageView(self._values().astype(dtype.name))

    def to_device(self, device: Device) -> StorageView:
        if not isinstance(device, Device):
            raise TypeError(f"device must be a Device, not {device!r}")
        if device != Device.cpu:
            raise ValueError(
                f"unsupported device {device.name}: a StorageView stays in the CPU's memory, "
                "and models copy it to their device themselves"
            )
        return StorageView(self._array.copy())

    def _values(self) -> NDArray[Any]:
        if self.dtype == DataType.bfloat16:
            return (self._array.astype(np.uint32) << 16).view(np.float32)
        return self._array

    def __repr__(self) -> str:
        flat = self._values().ravel()
        ends = [flat] if flat.size <= 6 else [flat[:3], flat[-3:]]
        style = "g" if self.dtype in _FLOATS else "d"
        values = " ...".join("".join(f" {v:{style}}" for v in end.tolist()) for end in ends)
        shape = "x".join(map(str, self.shape)) or "scalar"
        return f"{values}\n[cpu:0 {self.dtype.name} storage viewed as {shape}]"


def _bfloat16_bits(values: NDArray[np.float32]) -> NDArray[np.uint16]:
    """Round to the nearest, and to even on a tie."""
    bits = values.view(np.uint32)
    rounded = (bits + np.uint32(0x7FFF) + ((bits >> 16) & 1)) >> 16
    return np.where(np.isnan(values), 0x7FC0, rounded).astype(np.uint16)
