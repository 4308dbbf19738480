"""Compile a vendor backend's `libproducts.so` into its wheel. CC, CXX and CFLAGS are honoured.

The hook's table in pyproject.toml may hold:
- `platform`: the only `sys.platform` that it builds on;
- `flags`: for the compiler;
- `headers`: the package that has the vendor's headers, and one file of its include folder;
- `needs`: the vendor's libraries, which the backend preloads or finds by its rpath.
A folder with a CMakeLists.txt is built by that.
"""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from importlib import metadata
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

HERE = Path(__file__).resolve().parent
INCLUDES = [str(HERE), str(HERE.parents[1] / "core" / "tolka" / "backend")]
FLAGS = ["-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-Wall", "-Wextra"]
LIBRARY = "libproducts.so"


def _run(*command: str | Path) -> None:
    if not shutil.which(command[0]):
        raise RuntimeError(f"Building this backend needs '{command[0]}', which was not found.")
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        raise RuntimeError(f"{shlex.join(map(str, command))} failed:\n{done.stdout}")


def _compile(root: Path, config: dict[str, Any], folder: Path, extra: list[str]) -> None:
    (source,) = root.glob("products.c*")
    variable, default = ("CC", "cc") if source.suffix == ".c" else ("CXX", "c++")
    compiler = [*shlex.split(os.environ.get(variable) or default), *FLAGS]
    flags = [*(f"-I{path}" for path in INCLUDES), *config.get("flags", []), *extra]
    if "headers" in config:
        package, name = config["headers"]
        found = (file for file in metadata.files(package) or () if file.name == name)
        flags += ["-isystem", str(Path(min(found, key=lambda f: len(f.parts)).locate()).parent)]
    # Empty stand-ins record the names, so that building needs no copy of a library of 700 MB.
    for name in config.get("needs", []):
        _run(*compiler, "-x", "c", os.devnull, f"-Wl,-soname,{name}", "-o", folder / name)
        flags += ["-Wl,--no-as-needed", str(folder / name)]
    _run(
        *compiler,
        source,
        *flags,
        *shlex.split(os.environ.get("CFLAGS", "")),
        "-o",
        folder / LIBRARY,
    )


class CompileHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        if (wanted := self.config.get("platform", sys.platform)) != sys.platform:
            raise RuntimeError(f"The {root.name} backend is for {wanted}, not {sys.platform}.")
        self._folder = tempfile.TemporaryDirectory()
        folder = Path(self._folder.name)
        if (root / "CMakeLists.txt").exists():
            settings = ["-DCMAKE_BUILD_TYPE=Release", f"-DTOLKA_INCLUDE_DIRS={';'.join(INCLUDES)}"]
            _run("cmake", "-S", root, "-B", folder, *settings)
            _run("cmake", "--build", folder)
        else:
            # An editable package lies outside the environment that its rpath leads through.
            outside = [f"-Wl,-rpath,{sys.prefix}/lib"] if version == "editable" else []
            _compile(root, self.config, folder, outside)
        target = f"{self.metadata.name.replace('-', '_')}/{LIBRARY}"
        if version == "editable":
            (root / target).unlink(missing_ok=True)  # Writing over it would crash its users.
            shutil.copy(folder / LIBRARY, root / target)
        else:
            build_data["force_include"][str(folder / LIBRARY)] = target
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")
