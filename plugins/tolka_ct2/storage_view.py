"""Arrays as the model classes take and return them."""

from __future__ import annotations

import math
from enum import IntEnum
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from tolka_ct2.device_array import DeviceArray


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
    """An array on the CPU or a GPU. `numpy.asarray(view)` copies it only from a GPU."""

    def __init__(self, array: NDArray[Any] | DeviceArray) -> None:
        self._array = array

    @staticmethod
    def from_array(array: Any) -> StorageView:
        """A view of a writable, contiguous array, without a copy.

        It has `__array_interface__`, `__cuda_array_interface__` or `__dlpack__`.
        """
        if isinstance(array, StorageView):
            return StorageView(array._array)
        if hasattr(array, "__array_interface__"):
            values = np.asarray(array)
            _check_layout(values.__array_interface__)
            return StorageView(values)
        if hasattr(array, "__dlpack__"):
            return _from_dlpack(array)
        if interface := getattr(array, "__cuda_array_interface__", None):
            _check_layout(interface)
            return StorageView(_device_array().view(interface, array))
        raise ValueError(
            "Object does not implement the array interface, the CUDA array interface or DLPack. "
            "Give an array of numpy, PyTorch or CuPy."
        )

    @property
    def shape(self) -> list[int]:
        return list(self._array.shape)

    @property
    def dtype(self) -> DataType:
        return _STORED_AS[self._array.dtype]

    @property
    def device(self) -> str:
        return "cpu" if isinstance(self._array, np.ndarray) else "cuda"

    @property
    def device_index(self) -> int:
        return 0 if isinstance(self._array, np.ndarray) else self._array.index

    @property
    def __array_interface__(self) -> dict[str, Any]:
        if not isinstance(self._array, np.ndarray):
            raise AttributeError("A StorageView on a GPU has no __array_interface__")
        self._require_common_type()
        return self._array.__array_interface__

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if isinstance(self._array, np.ndarray):
            raise AttributeError("A StorageView on the CPU has no __cuda_array_interface__")
        self._require_common_type()
        return self._array.interface

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        self._require_common_type()
        if copy is False and self.device != "cpu":
            raise ValueError("A StorageView on a GPU cannot become a numpy array without a copy")
        return np.array(self._in_host(), dtype) if copy else np.asarray(self._in_host(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        if isinstance(self._array, np.ndarray):
            return 1, 0
        return self._array.backend.dlpack_device, self._array.index

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Tolka's own writes are complete, so there is nothing for `stream` to wait for."""
        from tolka_ct2 import dlpack

        device = self.__dlpack_device__()
        if dl_device is not None and tuple(dl_device) != device:
            raise BufferError("A StorageView is exported on its own device. Call to_device first.")
        array = (self.to(self.dtype) if copy else self)._array
        if not isinstance(array, np.ndarray):
            array = dlpack.array_at(array.interface | {"data": (array.pointer or 1, False)}, array)
        return dlpack.export(array, device, self.dtype == DataType.bfloat16)

    def to(self, dtype: DataType) -> StorageView:
        """Convert from one float type to another, on the same device."""
        if not isinstance(dtype, DataType):
            raise TypeError(f"dtype must be a DataType, not {dtype!r}")
        if dtype == self.dtype:
            return self.to_device(Device[self.device])
        if dtype not in _FLOATS or self.dtype not in _FLOATS:
            raise ValueError(
                f"Conversion from {self.dtype.name} to {dtype.name} is not yet implemented: "
                "only float types convert"
            )
        values = self._values()
        # Arithmetic turns an array without dimensions into a scalar.
        converted = np.asarray(
            _bfloat16_bits(values) if dtype == DataType.bfloat16 else values.astype(dtype.name)
        )
        if self.device == "cpu":
            return StorageView(converted)
        return StorageView(_device_array().upload(converted, self.device_index))

    def to_device(self, device: Device) -> StorageView:
        """A copy. From the CPU it goes to GPU 0."""
        if not isinstance(device, Device):
            raise TypeError(f"device must be a Device, not {device!r}")
        if device == Device.cuda:
            return StorageView(_device_array().upload(self._in_host(), self.device_index))
        if device != Device.cpu:
            raise ValueError(f"unsupported device {device.name}: choose cpu or cuda")
        return StorageView(self._in_host().copy() if self.device == "cpu" else self._in_host())

    def _require_common_type(self) -> None:
        if self.dtype == DataType.bfloat16:
            raise RuntimeError(
                "Data type bfloat16 is not supported in the array interface. "
                "Call to(DataType.float32) first, or use DLPack."
            )

    def _in_host(self) -> NDArray[Any]:
        return self._array if isinstance(self._array, np.ndarray) else self._array.download()

    def _values(self) -> NDArray[Any]:
        if self.dtype == DataType.bfloat16:
            return (self._in_host().astype(np.uint32) << 16).view(np.float32)
        return self._in_host()

    def __repr__(self) -> str:
        flat = self._values().ravel()
        ends = [flat] if flat.size <= 6 else [flat[:3], flat[-3:]]
        style = "g" if self.dtype in _FLOATS else "d"
        values = " ...".join("".join(f" {v:{style}}" for v in end.tolist()) for end in ends)
        shape = "x".join(map(str, self.shape)) or "scalar"
        place = f"{self.device}:{self.device_index}"
        return f"{values}\n[{place} {self.dtype.name} storage viewed as {shape}]"


def _device_array() -> type[DeviceArray]:
    from tolka_ct2.device_array import DeviceArray

    return DeviceArray


def _from_dlpack(source: Any) -> StorageView:
    from tolka_ct2 import dlpack

    kind = int(source.__dlpack_device__()[0])
    if kind not in (*dlpack.HOSTS, *dlpack.GPUS):
        raise ValueError(f"unsupported device: DLPack's type {kind} is neither a CPU nor a GPU")
    try:
        found = dlpack.take(source)
    except BufferError as error:
        raise ValueError(f"The array cannot be shared: {error}") from None
    _check_layout(found.interface, found.is_bfloat16)
    if kind in dlpack.HOSTS:
        return StorageView(dlpack.array_at(found.interface, found.keep_alive))
    return StorageView(_device_array().view(found.interface, found.keep_alive))


def _check_layout(interface: dict[str, Any], is_bfloat16: bool = False) -> None:
    dtype, shape = np.dtype(interface["typestr"]), interface["shape"]
    if not is_bfloat16 and _STORED_AS.get(dtype) in (None, DataType.bfloat16):
        raise ValueError(
            f"Unsupported type: {dtype.str}. "
            "Convert the array to float32, float16, int8, int16 or int32."
        )
    strides = enumerate(interface.get("strides") or () if math.prod(shape) else ())
    if any(shape[i] > 1 and s != dtype.itemsize * math.prod(shape[i + 1 :]) for i, s in strides):
        raise ValueError(
            "StorageView does not support arrays with non contiguous memory. "
            "Call numpy.ascontiguousarray, or a tensor's contiguous(), first."
        )
    if interface["data"][1]:
        raise ValueError("StorageView does not support read-only arrays. Give a copy.")
    if interface.get("mask") is not None:
        raise ValueError("StorageView does not support arrays with a mask")


def _bfloat16_bits(values: NDArray[Any]) -> NDArray[np.uint16]:
    from tolka_converters.quantization.rounding import bfloat16_bits

    return bfloat16_bits(values)
