"""AWQ's packed matrices as Tolka's int4, with the very same values."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tolka.errors import ModelError
from tolka.files import ModelFiles
from tolka.weights import INT4_GROUP, Block, Weight
from tolka_converters.quantization.rounding import pack_int4
from tolka_converters.raw import RawTensor
from tolka_converters.stored import BLOCK_BYTES

_GEMM_NIBBLES = (0, 4, 1, 5, 2, 6, 3, 7)


@dataclass(frozen=True)
class AwqLayout:
    is_gemm: bool
    """GEMM packs eight outputs into a word, and GEMV eight inputs."""
    group: int
    """Inputs that share a scale and a zero; -1 is all of them."""


def awq_layout(files: ModelFiles, kind: object, bits: object, group: object) -> AwqLayout:
    if kind in ("gemm", "gemv") and bits == 4 and type(group) is int:  # noqa: SIM102
        if group == -1 or (group > 0 and group % INT4_GROUP == 0):
            return AwqLayout(kind == "gemm", group)
    raise ModelError(
        f"Unsupported model: '{files.label}' has AWQ weights of the layout {kind!r}, with {bits} "
        f"bits in groups of {group}. Tolka reads 'gemm' and 'gemv', with 4 bits in groups of a "
        f"multiple of {INT4_GROUP}. Use the model's float checkpoint."
    )


class AwqWeight(Weight):
    """A value is `(level - zero) * scale`."""

    def __init__(
        self, name: str, layout: AwqLayout, levels: Weight, zeros: Weight, scales: Weight
    ) -> None:
        misfit = ModelError(
            f"The AWQ tensors of '{name}' do not fit the configuration's layout and group size. "
            "Check that both come from the same model."
        )
        if not (
            isinstance(levels, RawTensor)
            and isinstance(zeros, RawTensor)
            and levels.dtype == zeros.dtype == "I32"
            and len(levels.shape) == len(zeros.shape) == 2
        ):
            raise misfit
        unpacked = (levels.shape[0], 8 * levels.shape[1])
        rows, depth = unpacked[::-1] if layout.is_gemm else unpacked
        group = depth if layout.group == -1 else layout.group
        if not (rows and depth) or depth % group or group % INT4_GROUP:
            raise misfit
        # GEMV pads its groups to whole words, or to an even number of them.
        words = -(-depth // group // 8)
        allowed = [(rows, 8 * (words + -words % n)) for n in (1, 2, 4)]
        if layout.is_gemm:
            allowed = [(depth // group, rows)]
        if scales.shape not in allowed or scales.shape != (zeros.shape[0], 8 * zeros.shape[1]):
            raise misfit
        super().__init__(name, (rows, depth), "int4")
        self._is_gemm, self._group, self._first = layout.is_gemm, group, 0
        self._levels, self._zeros, self._scales = levels, zeros, scales
        if all(marks := [tensor.fingerprint for tensor in (levels, zeros, scales)]):
            self.fingerprint = f"{layout} of {marks}"

    def rows(self, start: int, stop: int) -> Weight:
        part = copy.copy(self)
        part._first, part.shape = self._first + start, (stop - start, self.shape[1])
        part.fingerprint = self.fingerprint and f"rows {start} {stop} of {self.fingerprint}"
        return part

    def blocks(self) -> Iterator[Block]:
        count, depth = self.shape
        words, zero_words = (t.integers(0, t.shape[0]) for t in (self._levels, self._zeros))
        all_scales = self._scales.array().T if self._is_gemm else self._scales.array()
        group_of = np.arange(0, depth, INT4_GROUP) // self._group
        step, end = max(8, BLOCK_BYTES // depth), self._first + count
        for start in range(self._first, end, step):
            rows = slice(start, min(start + step, end))
            scales = np.take(all_scales[rows], group_of, axis=1)
            zeros = np.take(self._unpack(zero_words, rows), group_of, axis=1)
            data = np.ascontiguousarray(pack_int4(self._unpack(words, rows)))
            yield Block(data, "int4", scales, -scales * zeros)

    def _unpack(self, words: NDArray[Any], rows: slice) -> NDArray[np.uint8]:
        """The numbers of these outputs, as [outputs, inputs or groups]."""
        if not self._is_gemm:
            return _nibbles(words[rows], tuple(range(8)))
        covering = _nibbles(words[:, rows.start // 8 : -(-rows.stop // 8)], _GEMM_NIBBLES)
        return covering.T[rows.start % 8 :][: rows.stop - rows.start]


def _nibbles(words: NDArray[Any], order: tuple[int, ...]) -> NDArray[np.uint8]:
    parts = [(words >> 4 * nibble & 15).astype(np.uint8) for nibble in order]
    return np.stack(parts, axis=-1).reshape(len(words), -1)


def with_awq_weights(
    tensors: Mapping[str, Weight], settings: Any, files: ModelFiles
) -> dict[str, Weight]:
    """A Hugging Face checkpoint's tensors, given its `quantization_config`."""
    if not isinstance(settings, dict) or str(settings.get("quant_method")).lower() != "awq":
        raise ModelError(
            f"The model '{files.label}' is already quantized (quantization_config), in a form "
            "that Tolka does not read. Use its AWQ checkpoint, or its float one, which Tolka "
            "quantizes at load."
        )
    kind = str(settings.get("format") or settings.get("version", "gemm")).lower()
    if settings.get("backend") == "llm-awq":
        kind = "llm-awq"
    layout = awq_layout(files, kind, settings.get("bits", 4), settings.get("group_size", 128))
    merged = dict(tensors)
    for stem in [name.removesuffix(".qweight") for name in tensors if name.endswith(".qweight")]:
        names = [f"{stem}.{part}" for part in ("qweight", "qzeros", "scales")]
        if missing := [name for name in names if name not in merged]:
            raise ModelError(f"The AWQ model '{files.label}' is incomplete: it lacks {missing[0]}")
        merged[f"{stem}.weight"] = AwqWeight(f"{stem}.weight", layout, *map(merged.pop, names))
    return merged
