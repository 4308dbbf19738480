"""Compile the cpu backend's library: `python compile_library.py [OUTPUT] [FLAG...]`.

CC and CFLAGS are honoured. The kernels are compiled once for each instruction set, and all else
with baseline flags, so that the library loads on any CPU of its architecture. CC may be a
cross-compiler.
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
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
SOURCES = HERE / "src"
LIBRARY = HERE / "tolka_backend_cpu" / "libtolka_cpu.so"

FLAGS = [
    *("-std=gnu11", "-O3", "-fvisibility=hidden", "-fno-math-errno"),
    # Results must not depend on which copy of a loop the compiler chose to contract.
    "-ffp-contract=off",
    *("-Wall", "-Wextra", "-Wshadow", "-Wno-psabi"),
    f"-I{HERE.parents[1] / 'core' / 'tolka' / 'backend'}",
]
POSIX_FLAGS = ["-fPIC", "-pthread"]
GCC_FLAGS = ["-fno-tree-ter"]
"""Keeps the steps of independent vectors interleaved, as the kernels have them."""


class InstructionSet(NamedTuple):
    name: str
    architecture: str
    """A macro that the compiler defines when it builds for this architecture."""
    header: str
    lanes: int
    flags: Sequence[str] = ()
    defines: Sequence[str] = ()
    sample: str = ""
    """Assembly that an older compiler may lack. If it does, the set is left out."""
    extends: str = ""
    """The set whose kernels it borrows. Its own are then in `kernels/NAME*.c`."""


_X86, _ARM = "__x86_64__", "__aarch64__"
AVX2 = ["-mavx2", "-mfma", "-mf16c"]
_AVX512 = [*AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"]
_AVX512_VNNI = [*_AVX512, "-mavx512vnni"]
INSTRUCTION_SETS = [
    InstructionSet("generic", "__STDC__", "generic", 4),
    InstructionSet("avx2", _X86, "avx2", 8, AVX2, ["WITH_VNNI=0"]),
    InstructionSet(
        *("avx_vnni", _X86, "avx2", 8, [*AVX2, "-mavxvnni"], ["WITH_VNNI"]),
        sample="{vex} vpdpbusd %ymm0, %ymm1, %ymm2",
    ),
    InstructionSet("avx512", _X86, "avx512", 16, _AVX512, ["WITH_VNNI=0"]),
    InstructionSet(
        *("avx512_vnni", _X86, "avx512", 16, _AVX512_VNNI, ["WITH_VNNI"]),
        sample="vpdpbusd %zmm0, %zmm1, %zmm2",
    ),
    InstructionSet(
        *("amx", _X86, "avx512", 16, _AVX512_VNNI, ["WITH_VNNI"]),
        sample="tdpbf16ps %tmm0, %tmm1, %tmm2",
        extends="avx512_vnni",
    ),
    InstructionSet("neon", _ARM, "neon", 4, [], ["WITH_DOTPROD=0"]),
    InstructionSet(
        *("neon_dotprod", _ARM, "neon", 4, [], ["WITH_DOTPROD"]),
        sample=r".arch armv8.2-a+dotprod\n sdot v0.4s, v1.16b, v2.16b",
    ),
    InstructionSet(
        *("neon_i8mm", _ARM, "neon", 4, [], ["WITH_DOTPROD", "WITH_I8MM"]),
        sample=r".arch armv8.2-a+dotprod+i8mm\n smmla v0.4s, v1.16b, v2.16b",
    ),
]


def _run(command: Sequence[str]) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{shlex.join(command)} failed:\n{done.stderr}")
    sys.stderr.write(done.stderr)
    return done.stdout


def _find_compiler() -> list[str]:
    compiler = shlex.split(os.environ.get("CC") or "cc", posix=os.name == "posix")
    if not shutil.which(compiler[0]):
        raise RuntimeError(
            f"Tolka needs a C compiler, and '{compiler[0]}' was not found. "
            "Install gcc or clang, or set CC."
        )
    return compiler


def _target_macros(compiler: Sequence[str]) -> set[str]:
    listing = _run([*compiler, "-E", "-dM", str(SOURCES / "common.h")])
    macros = {line.split()[1] for line in listing.splitlines() if line.startswith("#define ")}
    if "_WIN32" in macros and "__clang__" not in macros:
        raise RuntimeError(
            "On Windows, gcc does not align vectors on the stack, so the kernels would crash. "
            "Set CC to clang for MinGW, or to 'python -m ziglang cc -target x86_64-windows-gnu'."
        )
    return macros


def _can_build(compiler: Sequence[str], isa: InstructionSet, folder: str) -> bool:
    if not isa.sample:
        return True
    source = Path(folder, f"{isa.name}.c")
    source.write_text(f'__asm__("{isa.sample}");\n', "utf-8")
    try:
        _run([*compiler, *isa.flags, "-c", str(source), "-o", str(source.with_suffix(".o"))])
    except RuntimeError:
        print(f"Leaving out the {isa.name} kernels: the compiler is too old.", file=sys.stderr)
        return False
    return True


def _units(chosen: Sequence[InstructionSet]) -> list[list[str]]:
    """Each source file with its own flags, the slowest to compile first."""
    kernels, units = SOURCES / "kernels", []
    for isa in chosen:
        defines = [f"KERNELS=kernels_{isa.name}", f"LANES={isa.lanes}", *isa.defines]
        own = [*isa.flags, f'-DSIMD="simd_{isa.header}.h"', *(f"-D{d}" for d in defines)]
        sources = kernels.glob(f"{isa.name}*.c" if isa.extends else "kernels.c")
        units += [[str(path), *own] for path in sorted(sources)]
    names = {isa.name for isa in chosen}
    built = [f"-DBUILT_{isa.name}={int(isa.name in names)}" for isa in INSTRUCTION_SETS]
    rest = sorted(path for path in SOURCES.rglob("*.c") if path.parent != kernels)
    return units + [[str(path), *built] for path in rest]


def compile_library(
    output: Path = LIBRARY,
    extra_flags: Sequence[str] = (),
    instruction_sets: Sequence[InstructionSet] = INSTRUCTION_SETS,
) -> None:
    compiler = [*_find_compiler(), *FLAGS, *shlex.split(os.environ.get("CFLAGS", "")), *extra_flags]
    macros = _target_macros(compiler)
    if "_WIN32" not in macros:
        compiler += POSIX_FLAGS
    if "__clang__" not in macros:
        compiler += GCC_FLAGS
    with tempfile.TemporaryDirectory(dir=output.parent) as folder:
        chosen: dict[str, InstructionSet] = {}
        for isa in instruction_sets:
            fits = isa.architecture in macros and (not isa.extends or isa.extends in chosen)
            if fits and _can_build(compiler, isa, folder):
                chosen[isa.name] = isa
        units = {f"{folder}/{i}.o": unit for i, unit in enumerate(_units([*chosen.values()]))}
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(_run, ([*compiler, "-c", *u, "-o", path] for path, u in units.items())))
        linked = Path(folder, output.name)
        _run([*compiler, "-shared", *units, "-lm", "-o", str(linked)])
        # Writing over a library in place would crash any process that has it loaded.
        linked.replace(output)


if __name__ == "__main__":
    paths = [Path(word) for word in sys.argv[1:] if not word.startswith("-")]
    compile_library(paths[0] if paths else LIBRARY, [w for w in sys.argv[1:] if w.startswith("-")])
