"""Lower a program to the structs of `tolka_backend.h`."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tolka.backend.interface import Group
from tolka.program import Cache, CacheLayer, Matrix, Program, Value, ops
from tolka.weights import Weight
from tolka_backend_kit.abi import constant, ffi
from tolka_backend_kit.arena import last_uses, plan_regions


@cache
def c_name(class_name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", class_name).lower()


@cache
def _field_names(dataclass: type) -> list[str]:
    return [field.name for field in fields(dataclass)]


def _as_array(buffer: Any, dtype: str) -> NDArray[Any]:
    size = 4 * ((buffer.rows - 1) * buffer.stride + buffer.width) if buffer.rows else 0
    shape, strides = (buffer.rows, buffer.width), (4 * buffer.stride, 4)
    return np.ndarray(shape, dtype, ffi.buffer(buffer.data, size), strides=strides)


class LoweredProgram:
    """Owns `struct`, a `tolka_program *`, and all that it points to."""

    def __init__(
        self,
        program: Program,
        weights: Mapping[Weight | Matrix, Any],
        caches: Mapping[Cache, int],
        cache_encoding: int,
        group: Group | None = None,
        adds_in_place: bool = False,
    ) -> None:
        """`group` sums on the host, for a backend that does not sum by itself."""
        self._group = group
        self.callback_errors: list[BaseException] = []
        self._weights = weights
        self._caches = caches
        self._cache_encoding = cache_encoding
        self._owned: list[Any] = []
        bound = [*program.inputs.values(), *program.outputs.values()]
        regions, last_ops = plan_regions(program, adds_in_place), last_uses(program)
        values = [*bound, *regions]
        self._numbers = {value: number for number, value in enumerate(values, 1)}
        row_sets = {rows: i for i, rows in enumerate(dict.fromkeys(v.rows for v in values))}
        declarations = [
            (row_sets[v.rows], v.width, v.dtype == "int32", regions.get(v, -1), last_ops.get(v, -1))
            for v in values
        ]
        self.struct = ffi.new(
            "tolka_program *",
            {
                "values": self._array("tolka_value", declarations),
                "ops": self._array("tolka_op", [self._op(op) for op in program.ops]),
                "value_count": len(values),
                "bound_count": len(bound),
                "op_count": len(program.ops),
                "row_set_count": len(row_sets),
                "region_count": max(regions.values(), default=-1) + 1,
            },
        )
        self.customs = None
        """For `tolka_extension`'s `compile`, if the program needs that."""
        if any(isinstance(op, ops.Custom) for op in program.ops):
            each = [
                self._custom(op) if isinstance(op, ops.Custom) else ffi.NULL for op in program.ops
            ]
            self.customs = self._array("tolka_custom *", each)

    def _array(self, item_type: str, items: list[Any] | bytes) -> Any:
        self._owned.append(ffi.new(f"{item_type}[]", items))
        return self._owned[-1]

    def _op(self, op: ops.Op) -> dict[str, Any]:
        if isinstance(op, ops.Custom):
            body = {"output": self._lower(op.output), "arguments": self._lower(op.arguments)}
            return {"kind": constant("tolka_op_kind", "TOLKA_OP_CALLBACK"), "callback": body}
        name = c_name(type(op).__name__)
        body = self._callback(op) if isinstance(op, ops.Callback) else self._fields(op)
        if isinstance(op, ops.Attention):
            body["encoding"] = self._cache_encoding
        if isinstance(op, ops.AllReduce) and self._group:
            body["function"] = self._host_function(self._group.sum, (op.x, op.output))
        return {"kind": constant("tolka_op_kind", f"TOLKA_OP_{name}"), name: body}

    def _custom(self, op: ops.Custom) -> Any:
        fields = {
            "size": ffi.sizeof("tolka_custom"),
            "name": self._array("char", op.name.encode()),
            "kernel": ffi.cast("tolka_kernel", op.kernel),
            "weights": self._lower(op.weights) if op.weights else (),
            "setting_count": len(op.settings),
            "settings": self._array("float", list(op.settings)),
            "state": self._lower(op.state) if op.state else (),
        }
        return self._array("tolka_custom", [fields])

    def _fields(self, item: object) -> dict[str, Any]:
        dataclass: type = type(item)
        present = ((name, getattr(item, name)) for name in _field_names(dataclass))
        return {name: self._lower(field) for name, field in present if field is not None}

    def _lower(self, field: Any) -> Any:
        if isinstance(field, int | float):
            return field
        if isinstance(field, Value):
            return self._numbers[field.storage], field.column, field.width
        if isinstance(field, Cache):
            return self._caches[field]
        if isinstance(field, CacheLayer | ops.Normalization):
            return self._fields(field)
        if isinstance(field, tuple):
            item_type = "tolka_operand" if isinstance(field[0], Value) else "tolka_weight *"
            return len(field), self._array(item_type, [self._lower(item) for item in field])
        return field.item() if isinstance(field, np.generic) else self._weights[field]

    def _callback(self, op: ops.Callback) -> dict[str, Any]:
        def fill(*arrays: NDArray[Any]) -> None:
            arrays[-1][:] = op.call(arrays[:-1])

        function = self._host_function(fill, (*op.arguments, op.output))
        arguments = self._lower(op.arguments)
        return {"output": self._lower(op.output), "arguments": arguments, "function": function}

    def _host_function(self, function: Callable[..., None], values: Sequence[Value]) -> Any:
        errors = self.callback_errors

        def call(buffers: Any) -> int:
            try:
                function(*[_as_array(buffers[i], value.dtype) for i, value in enumerate(values)])
            except BaseException as error:  # It cannot cross C, so the step raises it afterwards.
                errors.append(error)
                return 1
            return 0

        self._owned.append(ffi.callback("int32_t (*)(const tolka_buffer *)", call))
        return self._owned[-1]
