from __future__ import annotations

import os
from pathlib import Path

from tolka.backend.native import NativeBackend


class CpuBackend(NativeBackend):
    priority = 10
    compute_types = frozenset({"float32", "float16", "bfloat16", "int16", "int8_float32", "int4"})

    def __init__(self) -> None:
        # The variable selects another build, such as one with sanitizers.
        built_in = Path(__file__).with_name("libtolka_cpu.so")
        super().__init__(Path(os.environ.get("TOLKA_CPU_LIBRARY") or built_in))
