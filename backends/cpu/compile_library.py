"""Compile the cpu backend's library: `python compile_library.py [OUTPUT] [FLAG...]`.

CC and CFLAGS are honoured. The kernels are compiled once for each instruction set, and all else
with baseline flags, so that the library loads on any CPU of its architecture.
"""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
SOURCES = HERE / "src"
LIBRARY = HERE / "tolka_backend_cpu" / "libtolka_cpu.so"

FLAGS = [
    *("-std=gnu11", "-O3", "-fPIC", "-pthread", "-fvisibility=hidden", "-fno-math-errno"),
    # Results must not depend on which copy of a loop the compiler chose to contract.
    "-ffp-contract=off",
    *("-Wall", "-Wextra", "-Wshadow", "-Wno-psabi"),
    f"-I{HERE.parents[1] / 'core' / 'tolka' / 'backend'}",
]
AVX2 = ["-mavx2", "-mfma", "-mf16c"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"]


def _kernel_flags(compiler: Sequence[str], emulate_avx512: bool) -> dict[str, list[str]]:
    def variant(header: str, lanes: int, *flags: str) -> list[str]:
        return [f'-DSIMD="simd_{header}.h"', f"-DLANES={lanes}", *flags]

    variants = {"generic": variant("generic", 4)}
    if _run([*compiler, "-dumpmachine"]).startswith("x86_64"):
        avx512, vnni = (AVX2, []) if emulate_avx512 else (AVX512, ["-mavx512vnni"])
        variants["avx2"] = variant("avx2", 8, *AVX2)
        variants["avx512"] = variant("avx512", 16, *avx512, "-DWITH_VNNI=0")
        variants["avx512_vnni"] = variant("avx512", 16, *avx512, *vnni, "-DWITH_VNNI=1")
    return variants


def _run(command: Sequence[str]) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{shlex.join(command)} failed:\n{done.stderr}")
    sys.stderr.write(done.stderr)
    return done.stdout


def compile_library(output: Path = LIBRARY, extra_flags: Sequence[str] = ()) -> None:
    compiler = shlex.split(os.environ.get("CC") or "cc")
    if not shutil.which(compiler[0]):
        raise RuntimeError(
            f"Tolka needs a C compiler, and '{compiler[0]}' was not found. "
            "Install gcc or clang, or set CC."
        )
    flags = [*FLAGS, *shlex.split(os.environ.get("CFLAGS", "")), *extra_flags]
    emulate_avx512 = any(flag.startswith("-DTOLKA_EMULATE_AVX512") for flag in flags)
    kernels = SOURCES / "kernels" / "kernels.c"
    units = [
        [str(kernels), f"-DKERNELS=kernels_{name}", *own]
        for name, own in _kernel_flags(compiler, emulate_avx512).items()
    ]
    units += [[str(path)] for path in sorted(SOURCES.rglob("*.c")) if path != kernels]
    with tempfile.TemporaryDirectory(dir=output.parent) as folder:
        objects = [f"{folder}/{index}.o" for index in range(len(units))]
        commands = [
            [*compiler, *flags, "-c", *unit, "-o", path]
            for unit, path in zip(units, objects, strict=True)
        ]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(_run, commands))
        linked = Path(folder, output.name)
        _run([*compiler, *flags, "-shared", *objects, "-lm", "-o", str(linked)])
        # Writing over a library in place would crash any process that has it loaded.
        linked.replace(output)


if __name__ == "__main__":
    paths = [Path(word) for word in sys.argv[1:] if not word.startswith("-")]
    compile_library(paths[0] if paths else LIBRARY, [w for w in sys.argv[1:] if w.startswith("-")])
