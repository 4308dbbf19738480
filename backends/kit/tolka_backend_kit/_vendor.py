"""A backend that gives another one's executor a vendor's matrix products (`tolka_vendor.h`)."""

from __future__ import annotations

import copy
import os
from collections.abc import Sequence
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

from tolka.backend.interface import Backend, Capabilities, LoadedModel, LoadOptions, Offer
from tolka.errors import BackendUnavailableError
from tolka.lazy import cached_property
from tolka.memo import can_remember, remembered
from tolka.plugin import registry
from tolka.program import Matrix, Program, ops
from tolka_backend_kit import contest
from tolka_backend_kit._native import NativeBackend
from tolka_backend_kit.abi import file_facts
from tolka_backend_kit.vendor_library import VendorLibrary

__all__ = ["VendorBackend", "VendorLibrary"]

_PRODUCT_KINDS = {"float32": "float32", "int8_float32": "int8"}
"""The member of a vendor's table that serves each compute type."""


class VendorBackend(Backend):
    """A vendor's package subclasses this, sets `extends`, and gives it the path of its library."""

    extends: str
    distribution: str | None = None
    """The package that installs the vendor's own library."""
    needs: Sequence[str] = ()
    """The names of its files that are loaded first, so that no search path is needed."""
    settings: Sequence[str] = ()
    """The environment variables that change the vendor's speed."""

    def __init__(self, library: Path) -> None:
        self._path = library
        self._winners: frozenset[str] | None = None

    def open_library(self) -> VendorLibrary:
        """Override this to prepare for loading. Raise `BackendUnavailableError` if it cannot."""
        return VendorLibrary(self._path, self._needed_files())

    def _needed_files(self) -> list[Path]:
        if not (self.distribution and self.needs):
            return []
        try:
            files = {file.name: file for file in metadata.files(self.distribution) or ()}
            return [Path(files[name].locate()) for name in self.needs]
        except (metadata.PackageNotFoundError, KeyError):
            raise BackendUnavailableError(
                f"it needs {', '.join(self.needs)} from the package {self.distribution}; "
                "reinstall the backend with its dependencies"
            ) from None

    @cached_property
    def _library(self) -> VendorLibrary:
        return self.open_library()

    @property
    def _executor(self) -> NativeBackend:
        executor = registry().backends[self.extends].get()
        if not isinstance(executor, NativeBackend):
            raise BackendUnavailableError(f"the backend '{self.extends}' cannot be extended")
        return executor

    def _objection(self, kind: str) -> str | None:
        slower = self._winners is not None and kind not in self._winners
        return self._library.faults.get(kind) or ("they measured no slower" if slower else None)

    def probe(self) -> Capabilities:
        found, name = self._executor.probe(), self._library.name
        details = {
            f"{kind} products": f"Tolka's kernels ({why})"
            if (why := self._objection(kind))
            else name
            for kind in _PRODUCT_KINDS.values()
        }
        return replace(found, details=details | {"everything else": "Tolka's kernels"})

    def supports(self, op: ops.Op) -> bool:
        return self._executor.supports(op)

    def cache_encoding(self, compute_type: str) -> str:
        return self._executor.cache_encoding(compute_type)

    def load(self, programs: Sequence[Program], options: LoadOptions) -> LoadedModel:
        kind = _PRODUCT_KINDS.get(options.compute_type)
        if not kind or self._objection(kind):
            return self._executor.load(programs, options)
        multiplied, looked_up = _matrices_by_use(programs)
        if kind == "int8":
            multiplied = [matrix for matrix in multiplied if matrix.quantize]
        elif self._winners and any(
            m.weight.encoding in ("float16", "bfloat16") for m in multiplied
        ):
            # The executor reads these at half the size, which the vendor was not timed against.
            multiplied = []
        product: Any = getattr(self._library.table, kind)
        delegated = {matrix: matrix in looked_up for matrix in multiplied}
        return self._executor.load_delegating(programs, options, product, delegated)

    def offer(self) -> Offer | None:
        executor = self._executor
        facts = [
            *(file_facts(path) for path in (self._path, executor.library_path)),
            _version(self.distribution),
            executor.probe().instruction_set,
            *(os.environ.get(name) for name in self.settings),
        ]
        gains = remembered(self._measure, facts=(contest.machine(), facts), code=[contest.__file__])
        if not gains:
            return None
        chosen = copy.copy(self)
        chosen._winners = frozenset(gains)
        wins = " and ".join(f"{gain:.2f} times as fast in {kind}" for kind, gain in gains.items())
        caveat = "; its float32 results vary with the batch in the last bits" * ("float32" in gains)
        reason = f"its products measured {wins} as those of '{self.extends}'{caveat}"
        return Offer(chosen, sum(gain - 1 for gain in gains.values()), reason)

    def _measure(self) -> dict[str, float]:
        if not can_remember():  # Every start would pay for it.
            return {}
        gains = {
            kind: contest.clear_gain(self, self._executor, compute_type)
            for compute_type, kind in _PRODUCT_KINDS.items()
            if not self._objection(kind)
        }
        return {kind: gain for kind, gain in gains.items() if gain}


def _version(distribution: str | None) -> str | None:
    try:
        return distribution and metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def _matrices_by_use(programs: Sequence[Program]) -> tuple[list[Matrix], set[Matrix]]:
    """The matrices that are multiplied, and those whose rows are looked up."""
    all_ops = [op for program in programs for op in program.ops]
    operands = (item for op in all_ops if not isinstance(op, ops.Embed) for item in op.operands())
    multiplied = dict.fromkeys(item for item in operands if isinstance(item, Matrix))
    return list(multiplied), {op.table for op in all_ops if isinstance(op, ops.Embed)}
