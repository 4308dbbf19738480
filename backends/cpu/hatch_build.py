"""Compile the C library into the wheel, or beside its package for an editable install."""

from __future__ import annotations

import runpy
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging.tags import platform_tags


class CompileHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        script = runpy.run_path(str(Path(__file__).with_name("compile_library.py")))
        library = script["LIBRARY"]
        if version != "editable":
            self._folder = tempfile.TemporaryDirectory()
            library = Path(self._folder.name, library.name)
            build_data["force_include"][str(library)] = f"tolka_backend_cpu/{library.name}"
        script["compile_library"](library)
        # cffi loads the library as plain C, so one wheel serves every Python. Only auditwheel can
        # vouch for a manylinux tag.
        platform = next(t for t in platform_tags() if not t.startswith(("many", "musl")))
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")
