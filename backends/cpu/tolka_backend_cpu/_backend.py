from __future__ import annotations

import logging
import os
from pathlib import Path

from tolka.backend.native import NativeBackend
from tolka.plugin import registry


class CpuBackend(NativeBackend):
    priority = 10
    _adds_in_place = True
    compute_types = frozenset({"float32", "float16", "bfloat16", "int16", "int8_float32", "int4"})

    def __init__(self) -> None:
        # The variable selects another build, such as one with sanitizers.
        built_in = Path(__file__).with_name("libtolka_cpu.so")
        super().__init__(Path(os.environ.get("TOLKA_CPU_LIBRARY") or built_in))
        wants_mkl = os.environ.get("CT2_USE_MKL", "").lower() in ("1", "true")
        if wants_mkl and "mkl" not in registry().backends:
            logging.getLogger("tolka").warning(
                "CT2_USE_MKL has no effect until Tolka is installed with its extra 'mkl'"
            )

    def cache_encoding(self, compute_type: str) -> str:
        """Beside int8 activations, int16 loses nothing. It halves attention's reads and work."""
        return "int16" if compute_type.startswith(("int8", "int4")) else "float32"
