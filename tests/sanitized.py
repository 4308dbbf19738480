"""Run native tests under ASan and UBSan: `python sanitized.py FOLDER [PYTEST_ARGUMENT...]`."""

import os
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

from tolka.plugin import registry

TESTS = Path(__file__).parent
SELECTION = [
    "backends/cpu/test_conformance.py",
    "backends/cpu/test_attention.py",
    "backends/cpu/test_boundary.py",
    "backends/cpu/test_chains.py",
    "backends/cpu/test_select.py",
    "backends/cpu/test_head.py",
    "core/test_native_steps.py",
    "core/test_scheduler.py",
    "models/test_t5.py",
]


def runtime(name):
    compiler = shlex.split(os.environ.get("CC") or "cc")
    return subprocess.check_output([*compiler, f"-print-file-name={name}"], text=True).strip()


def main(folder, *arguments):
    library = Path(folder, "libtolka_cpu.so")
    script = runpy.run_path(str(TESTS.parent / "backends" / "cpu" / "compile_library.py"))
    flags = ["-O1", "-g1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-w"]
    # Emulated instruction sets are in a library of their own, without sanitizers.
    # Each that is left out has its name in the tests beside it.
    left_out = {"avx_vnni": "AVX_VNNI", "avx512": "AVX512_NO_VNNI", "amx": "AMX"}
    if registry().backends["cpu"].get().probe().instruction_set not in ("AVX512_VNNI", "AMX"):
        left_out["avx512_vnni"] = "AVX512"
    built = [isa for isa in script["INSTRUCTION_SETS"] if isa.name not in left_out]
    script["compile_library"](library, flags, built)
    environment = os.environ | {
        "TOLKA_CPU_LIBRARY": str(library),
        # The C++ runtime must be there from the start, or ASan cannot follow torch's exceptions.
        "LD_PRELOAD": f"{runtime('libasan.so')} {runtime('libstdc++.so')}",
        # Python never frees much of its own memory.
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1",
    }
    files = [str(TESTS / name) for name in SELECTION]
    chosen = f"not ({' or '.join(left_out.values())})"
    command = [sys.executable, "-m", "pytest", "--capture=sys", "-k", chosen, *files]
    return subprocess.call([*command, *arguments], env=environment)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
