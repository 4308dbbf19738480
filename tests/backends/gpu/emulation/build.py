"""Build the GPU backend's sources against the emulator. As a script, print the library's path."""

from __future__ import annotations

import fcntl
import os
import platform
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[3]
SOURCES = ROOT / "backends" / "cuda" / "src"

_FLAGS = [
    *("-std=c++17", "-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing", "-fcf-protection=none"),
    *("-mavx2", "-mfma", "-mf16c", "-fno-math-errno", "-Wall", "-Wextra", "-Wno-unknown-pragmas"),
    '-DTOLKA_GPU_PLATFORM="emulator.h"',
    *(f"-I{folder}" for folder in (HERE, SOURCES, ROOT / "core" / "tolka" / "backend")),
]
_SANITIZE = ["-g1", "-fsanitize=address,alignment,bounds,shift", "-fno-sanitize-recover=all"]


def obstacle() -> str | None:
    """Why the emulator cannot run here."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        return "the GPU emulator needs Linux on x86-64"
    if "avx2" not in Path("/proc/cpuinfo").read_text():
        return "the GPU emulator needs AVX2"
    return None if shutil.which("g++") else "the GPU emulator needs g++"


def _is_stale(target: Path, inputs: list[Path]) -> bool:
    built = target.stat().st_mtime_ns if target.exists() else 0
    return any(not path.exists() or path.stat().st_mtime_ns > built for path in inputs)


def _compile(source: Path, target: Path, flags: list[str]) -> Path:
    listing = target.with_suffix(".d")
    words = listing.read_text().split() if listing.exists() else []
    headers = [Path(word) for word in words if word.endswith(".h")]
    if _is_stale(target, [source, Path(__file__), *headers]):
        subprocess.run(["g++", *flags, "-MMD", "-c", "-xc++", source, "-o", target], check=True)
    return target


def _link(objects: list[Path], library: Path, flags: list[str]) -> Path:
    if _is_stale(library, objects):
        # Another process may have the old library loaded.
        fresh = library.with_suffix(".new")
        soname = f"-Wl,-soname,{library.name}"
        subprocess.run(
            ["g++", *flags, "-shared", soname, *objects, "-ldl", "-o", fresh], check=True
        )
        fresh.replace(library)
    return library


def build(*, sanitize: bool = False) -> Path:
    """Compile what has changed. The sanitized library needs libasan preloaded."""
    base = Path(os.environ.get("TOLKA_EMULATOR_BUILD") or ROOT / "build" / "gpu-emulation")
    folder = base / ("sanitized" if sanitize else "plain")
    folder.mkdir(parents=True, exist_ok=True)
    flags = [*_FLAGS, *(_SANITIZE if sanitize else [])]
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        units = {HERE / "runtime.cc": "-O0", HERE / "threads.cc": "-O3"}
        units |= dict.fromkeys(sorted(SOURCES.rglob("*.cu")), "-O1")

        def compile_unit(source: Path) -> Path:
            target = folder / f"{source.parent.name}-{source.stem}.o"
            return _compile(source, target, [*flags, units[source]])

        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            objects = list(pool.map(compile_unit, units))
        return _link(objects, folder / "libtolka_emulated.so", flags)


if __name__ == "__main__":
    print(build(sanitize="--sanitize" in sys.argv))
