"""The ABI's C headers and those beside this file, compiled to the tables that cffi works from.

Parsing them takes longer than all the rest of a cached load, so the package's build does it. That
runs this file by itself, which therefore imports nothing of Tolka.
"""

from __future__ import annotations

import pickle
from pathlib import Path
from typing import Any

PRECOMPILED = Path(__file__).with_name("_declarations.bin")


def declarations(abi_folder: Path) -> str:
    folders = abi_folder, Path(__file__).parent
    headers = [header for folder in folders for header in sorted(folder.glob("tolka_*.h"))]
    lines = (line for header in headers for line in header.read_text("utf-8").splitlines())
    return "\n".join(line for line in lines if not line.startswith("#"))


def compile_tables(text: str) -> dict[str, Any]:
    """The arguments that cffi's out-of-line module for these declarations would give its `FFI`."""
    import ast
    import tempfile

    import cffi

    parser: Any = cffi.FFI()
    parser.cdef(text)
    parser.set_source("tables", None)
    with tempfile.TemporaryDirectory() as folder:
        module = ast.parse(Path(parser.compile(folder)).read_bytes())
    call = next(node for node in ast.walk(module) if isinstance(node, ast.Call))
    return {str(argument.arg): ast.literal_eval(argument.value) for argument in call.keywords}


def precompile(abi_folder: Path, path: Path = PRECOMPILED) -> None:
    text = declarations(abi_folder)
    path.write_bytes(pickle.dumps({text: compile_tables(text)}, protocol=4))


def precompiled_tables(text: str) -> dict[str, Any] | None:
    """None if the headers have changed since the build, as they may in an editable install."""
    try:
        tables: dict[str, dict[str, Any]] = pickle.loads(PRECOMPILED.read_bytes())
    except (OSError, EOFError, pickle.UnpicklingError):
        return None
    return tables.get(text)
