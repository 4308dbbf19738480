"""Weights that stay in their files until a backend asks for them, a block of rows at a time."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tolka.errors import MissingWeightError, ModelError

__all__ = [
    "INT4_GROUP",
    "ROTATION_BLOCK",
    "Block",
    "Computed",
    "Encoding",
    "Weight",
    "WeightSet",
    "concatenate",
    "constant",
    "non_finite_error",
    "rotate",
]

Encoding = Literal["float32", "float16", "bfloat16", "int16", "int8", "int4"]
ROTATION_BLOCK = 64
INT4_GROUP = 32


@dataclass(frozen=True)
class Block:
    """Consecutive rows of a weight, as stored. A value is `data * scales[row]`.

    numpy has no bfloat16, so such data is held as uint16. int4 data is uint8, with the even column
    in the low four bits; its `scales` and `offsets` are [row, group of `INT4_GROUP` columns], and a
    value is `data * scale + offset`.
    """

    data: NDArray[Any]
    encoding: Encoding = "float32"
    scales: NDArray[np.float32] | None = None
    offsets: NDArray[np.float32] | None = None
    rotated_from: int = 0
    """If not 0, the values are `rotate` of rows that have this many columns."""

    def stored_values(self) -> NDArray[np.float32]:
        """As floats, but still rotated."""
        values: NDArray[np.float32]
        if self.encoding == "int4":
            assert self.scales is not None
            assert self.offsets is not None
            levels = np.stack([self.data & 15, self.data >> 4], axis=-1).astype(np.float32)
            groups = levels.reshape(*self.scales.shape, INT4_GROUP)
            values = groups * self.scales[..., None] + self.offsets[..., None]
            return values.reshape(len(values), -1)
        if self.encoding == "bfloat16":
            values = np.left_shift(self.data, 16, dtype=np.uint32).view(np.float32)
        else:
            values = self.data.astype(np.float32, copy=False)
        if self.scales is not None:
            values = values * self.scales.reshape(-1, *[1] * (values.ndim - 1))
        return values

    def decode(self) -> NDArray[np.float32]:
        values = self.stored_values()
        return rotate(values)[:, : self.rotated_from] if self.rotated_from else values


@cache
def _hadamard() -> NDArray[np.float64]:
    matrix = np.ones((1, 1))
    while len(matrix) < ROTATION_BLOCK:
        matrix = np.block([[matrix, matrix], [matrix, -matrix]])
    return np.asarray(matrix / math.sqrt(ROTATION_BLOCK))


def rotate(rows: NDArray[Any]) -> NDArray[np.float32]:
    """Pad rows with zeros to whole blocks, and multiply each block by a Hadamard matrix.

    That spreads outliers before rounding. It is orthonormal and its own inverse, so the product of
    two rotated rows is that of the rows themselves.
    """
    padded = np.pad(rows, ((0, 0), (0, -rows.shape[1] % ROTATION_BLOCK)))
    rotated = padded.reshape(-1, ROTATION_BLOCK) @ _hadamard()
    return np.asarray(rotated, np.float32).reshape(padded.shape)


class Weight(ABC):
    """A tensor that is read on demand. Matrices are [outputs, inputs].

    `encoding` is the type that the values came in. Where it is a 16-bit float, that type holds
    them exactly, and a backend may keep them so. Using one `Weight` twice ties the two uses.
    """

    fingerprint: str | None = None
    """Set only if equal fingerprints mean equal values. Such weights are cached once packed."""

    def __init__(self, name: str, shape: Sequence[int], encoding: Encoding = "float32") -> None:
        self.name = name
        self.shape = tuple(shape)
        self.encoding = encoding

    def __repr__(self) -> str:
        return f"Weight({self.name!r}, {list(self.shape)}, {self.encoding})"

    @abstractmethod
    def blocks(self) -> Iterator[Block]:
        """All rows, in order."""

    @property
    def parts(self) -> Sequence[Weight]:
        """The weights that `concatenate` joined into this one, or else this one alone."""
        return (self,)

    def array(self) -> NDArray[np.float32]:
        parts = [block.decode() for block in self.blocks()]
        return (parts[0] if len(parts) == 1 else np.concatenate(parts)).reshape(self.shape)

    def rows(self, start: int, stop: int) -> Weight:
        part = self.rearranged((stop - start, *self.shape[1:]), lambda values: values[start:stop])
        return _derived(part, f"rows {start} {stop}", [self])

    def transposed(self) -> Weight:
        return _derived(self.rearranged(self.shape[::-1], np.transpose), "transposed", [self])

    def reshaped(self, *shape: int) -> Weight:
        if math.prod(shape) != math.prod(self.shape):
            raise ModelError(f"{self} does not have the {math.prod(shape)} values of {list(shape)}")
        return _derived(self.rearranged(shape, lambda x: x.reshape(shape)), "reshaped", [self])

    def rearranged(
        self, shape: Sequence[int], rearrange: Callable[[NDArray[np.float32]], ArrayLike]
    ) -> Weight:
        """The same values in other places. For new values, use `Computed`."""
        # The groups of int4 do not survive a rearrangement.
        encoding = "int8" if self.encoding == "int4" else self.encoding
        return Computed(self.name, shape, lambda: rearrange(self.array()), encoding)


def _derived(weight: Weight, operation: str, sources: Sequence[Weight]) -> Weight:
    if all(fingerprints := [source.fingerprint for source in sources]):
        weight.fingerprint = f"{operation} {weight.shape} of {fingerprints}"
    return weight


class Computed(Weight):
    """A weight that a function makes each time it is read."""

    def __init__(
        self,
        name: str,
        shape: Sequence[int],
        compute: Callable[[], ArrayLike],
        encoding: Encoding = "float32",
    ) -> None:
        super().__init__(name, shape, encoding)
        self._compute = compute

    def blocks(self) -> Iterator[Block]:
        values = np.ascontiguousarray(self._compute(), np.float32)
        if values.shape != (self.shape or (1,)):
            raise ModelError(f"{self} was computed with the shape {list(values.shape)}")
        yield Block(values)


def constant(name: str, values: ArrayLike) -> Weight:
    array = np.asarray(values, np.float32)
    return Computed(name, array.shape, lambda: array)


class _Concatenation(Weight):
    def __init__(self, parts: Sequence[Weight]) -> None:
        if len({part.shape[1:] for part in parts}) != 1:
            raise ModelError(f"These weights cannot be stacked: {parts}")
        encodings = {part.encoding for part in parts}
        super().__init__(
            " + ".join(dict.fromkeys(part.name for part in parts)),
            (sum(part.shape[0] for part in parts), *parts[0].shape[1:]),
            encodings.pop() if len(encodings) == 1 else "float32",
        )
        self._parts = parts

    @property
    def parts(self) -> Sequence[Weight]:
        return [piece for part in self._parts for piece in part.parts]

    def blocks(self) -> Iterator[Block]:
        for part in self._parts:
            yield from part.blocks()


def concatenate(parts: Sequence[Weight]) -> Weight:
    """The rows of all `parts`, one after another."""
    return parts[0] if len(parts) == 1 else _derived(_Concatenation(parts), "stacked", parts)


def non_finite_error(weight: Weight) -> ModelError:
    return ModelError(
        f"The weight '{weight.name}' holds NaN, infinity, or values too large for the compute "
        "type. If compute_type='float32' fails too, the file is damaged: fetch the model again."
    )


class WeightSet:
    """A model's weights under their canonical names, with an account of which were used."""

    _stay_exact = False
    """Products will be in float32, so a family need not guard them against rounding."""

    def __init__(
        self, weights: Mapping[str, Weight], origin: Callable[[str], str | None] = lambda _: None
    ) -> None:
        """`origin` gives the checkpoint's own name for a canonical one, for error messages."""
        self._weights = dict(weights)
        self._origin = origin
        self._taken: set[str] = set()

    def __contains__(self, name: str) -> bool:
        return name in self._weights

    def items(self) -> Iterator[tuple[str, Weight]]:
        return iter(self._weights.items())

    def take(self, name: str, *shape: int) -> Weight:
        """The weight `name`, which must have this shape."""
        weight = self._weights.get(name)
        if weight is None:
            raise MissingWeightError(
                f"The model is incomplete: it lacks the weight '{self._origin(name) or name}', "
                "which its configuration calls for. Check that both come from the same model."
            )
        if weight.shape != shape:
            raise ModelError(
                f"The weight '{weight.name}' has the shape {list(weight.shape)}, but the "
                f"configuration calls for {list(shape)} ({name}). "
                "Check that both come from the same model."
            )
        self._taken.add(name)
        return weight

    def check_all_taken(self) -> None:
        left = sorted({w.name for name, w in self._weights.items() if name not in self._taken})
        if left:
            more = f" and {len(left) - 5} more" if len(left) > 5 else ""
            raise ModelError(
                f"The model has weights that its configuration has no place for: "
                f"{', '.join(left[:5])}{more}. Running without them could give wrong results. "
                "Check that the configuration and the weights come from the same model."
            )
