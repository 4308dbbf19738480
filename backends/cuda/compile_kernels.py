"""Compile the GPU sources: `python compile_kernels.py cuda|rocm OUTPUT [FLAG...]`.

TOLKA_CUDA_ARCHITECTURES and TOLKA_ROCM_ARCHITECTURES narrow or widen the GPUs that are built for.
NVCC and HIPCC name the compilers, and TOLKA_BUILD_JOBS bounds how many of them run at once.
"""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

SOURCES = Path(__file__).resolve().parent / "src"
HEADERS = SOURCES.parents[2] / "core" / "tolka" / "backend"
FLAGS = ["-std=c++17", "-O3", f"-I{SOURCES}", f"-I{HEADERS}"]
HOST_FLAGS = ["-fPIC", "-fvisibility=hidden", "-Wall", "-Wextra"]
# Code for one capability runs on the later ones of its major version too.
CUDA_CAPABILITIES = (75, 80, 90, 100, 120)
ROCM_ARCHITECTURES = ("gfx90a", "gfx1030")
OLDEST_CUDA = 12
# The extras name nvcc's own dependencies, which it leaves unpinned but needs in its own version.
NVCC_FROM_PYPI = "cuda-toolkit[cccl,crt,cudart,nvcc,nvvm]==13.0.*"


class Toolchain(NamedTuple):
    compile: list[str]
    link: list[str]


def _run(command: Sequence[str]) -> str:
    # Without the variable, hipcc prefers any nvcc that it finds.
    environment = os.environ | {"HIP_PLATFORM": "amd"}
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment
    )
    if done.returncode:
        raise RuntimeError(f"{shlex.join(command)} failed:\n{done.stdout}")
    return done.stdout


def _words(variable: str) -> list[str]:
    return re.findall(r"[^\s,;]+", os.environ.get(variable, ""))


def _find(program: str, home_variables: Sequence[str], usual_home: str) -> list[str]:
    """The places of a toolkit's program, best first."""
    if named := os.environ.get(program.upper()):
        if not (path := shutil.which(named)):
            raise RuntimeError(f"{program.upper()} names '{named}', which was not found.")
        return [path]
    homes = [f"{home}/bin/{program}" for name in home_variables if (home := os.environ.get(name))]
    return [p for p in map(shutil.which, [*homes, program, f"{usual_home}/bin/{program}"]) if p]


def _system_nvcc() -> str | None:
    if os.environ.get("NVCC") == "pypi":
        return None
    for nvcc in _find("nvcc", ["CUDA_HOME", "CUDA_PATH"], "/usr/local/cuda"):
        release = re.search(r"release (\d+)", _run([nvcc, "--version"]))
        if release and int(release[1]) >= OLDEST_CUDA:
            return nvcc
    return None


def _packaged_nvcc() -> Path:
    try:
        files = metadata.files("nvidia-cuda-nvcc") or ()
        return next(Path(file.locate()) for file in files if file.name == "nvcc")
    except (metadata.PackageNotFoundError, StopIteration):
        raise RuntimeError(
            f"Building needs nvcc from CUDA {OLDEST_CUDA} or later. Set NVCC or CUDA_HOME, "
            f"or run: pip install '{NVCC_FROM_PYPI}'"
        ) from None


def _capabilities(variable: str) -> list[int]:
    """From `90`, `9.0` or `sm_90`."""
    numbers = [word.removeprefix("sm_").replace(".", "") for word in _words(variable)]
    if not all(number.isdecimal() and int(number) >= CUDA_CAPABILITIES[0] for number in numbers):
        raise RuntimeError(
            f"{variable} must list compute capabilities from 7.5 up, such as '80,90', "
            f"not {os.environ[variable]!r}."
        )
    return sorted(set(map(int, numbers)))


def _nvcc(variable: str) -> Toolchain:
    wanted, libraries = _capabilities(variable), []
    if not (nvcc := _system_nvcc()):
        packaged = _packaged_nvcc()
        nvcc, libraries = str(packaged), [f"-L{packaged.parents[1] / 'lib'}"]
    known = set(map(int, re.findall(r"sm_(\d+)", _run([nvcc, "--list-gpu-code"]))))
    if unknown := [number for number in wanted if number not in known]:
        raise RuntimeError(f"{variable} has {unknown}, but {nvcc} knows only {sorted(known)}.")
    wanted = wanted or [number for number in CUDA_CAPABILITIES if number in known]
    codes = [f"-gencode=arch=compute_{n},code=sm_{n}" for n in wanted]
    # The driver compiles this for GPUs that are newer than all of the above.
    codes.append(f"-gencode=arch=compute_{wanted[-1]},code=compute_{wanted[-1]}")
    host = ["-ccbin", os.environ["CXX"]] if os.environ.get("CXX") else []
    return Toolchain(
        [nvcc, *host, *codes, "-x", "cu", f"-Xcompiler={','.join(HOST_FLAGS)}"],
        # A static, hidden runtime loads without CUDA, and beside any other copy of it.
        [nvcc, *host, *codes, *libraries, "-cudart=static", "-Xlinker=--exclude-libs=ALL"],
    )


def _hipcc() -> Toolchain:
    wanted = _words("TOLKA_ROCM_ARCHITECTURES") or ROCM_ARCHITECTURES
    if not all(re.fullmatch(r"gfx[\w:+-]+", name) for name in wanted):
        raise RuntimeError(
            "TOLKA_ROCM_ARCHITECTURES must list either AMD's architectures, such as 'gfx90a', or "
            f"NVIDIA's, such as 'sm_90', not {os.environ['TOLKA_ROCM_ARCHITECTURES']!r}."
        )
    if not (found := _find("hipcc", ["ROCM_PATH"], "/opt/rocm")):
        raise RuntimeError(
            "Building needs hipcc. Install ROCm (on Debian: hipcc libamdhip64-dev "
            "rocm-device-libs), or set HIPCC or ROCM_PATH."
        )
    hipcc = [found[0], *(f"--offload-arch={name}" for name in wanted)]
    return Toolchain([*hipcc, *HOST_FLAGS, "-x", "hip"], hipcc)


def _is_for_nvidia(backend: str) -> bool:
    words = _words("TOLKA_ROCM_ARCHITECTURES")
    return backend == "cuda" or (bool(words) and all(word.startswith("sm_") for word in words))


def build_requirements(backend: str) -> list[str]:
    return [NVCC_FROM_PYPI] if _is_for_nvidia(backend) and not _system_nvcc() else []


def toolchain(backend: str) -> Toolchain:
    if backend == "cuda":
        return _nvcc("TOLKA_CUDA_ARCHITECTURES")
    if not _is_for_nvidia(backend):
        return _hipcc()
    tools = _nvcc("TOLKA_ROCM_ARCHITECTURES")
    return tools._replace(compile=[*tools.compile, "-DTOLKA_PORTABLE_KERNELS"])


def _jobs() -> int:
    setting = os.environ.get("TOLKA_BUILD_JOBS") or str(len(os.sched_getaffinity(0)))
    if not (setting.isdecimal() and int(setting)):
        raise RuntimeError(f"TOLKA_BUILD_JOBS must be a positive number, not {setting!r}.")
    return int(setting)


def compile_kernels(backend: str, output: Path, extra_flags: Sequence[str] = ()) -> None:
    tools = toolchain(backend)
    compiler = [*tools.compile, *FLAGS, *extra_flags, "-c"]
    sources = sorted(path for path in SOURCES.rglob("*") if path.suffix in (".cu", ".cc", ".cpp"))
    with tempfile.TemporaryDirectory(dir=output.parent) as folder:
        units = {f"{folder}/{index}.o": str(source) for index, source in enumerate(sources)}
        with ThreadPoolExecutor(_jobs()) as pool:
            list(pool.map(_run, ([*compiler, s, "-o", path] for path, s in units.items())))
        linked = Path(folder, output.name)
        _run([*tools.link, "-shared", *units, "-ldl", "-lpthread", "-o", str(linked)])
        # Writing over a library in place would crash any process that has it loaded.
        linked.replace(output)


if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[1] not in ("cuda", "rocm"):
        sys.exit(__doc__)
    compile_kernels(sys.argv[1], Path(sys.argv[2]).resolve(), sys.argv[3:])
