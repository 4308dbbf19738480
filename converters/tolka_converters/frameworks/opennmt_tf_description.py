"""The settings in an OpenNMT-tf `model_description.py`, which is parsed and never run."""

from __future__ import annotations

import ast
import re
from typing import Any

from tolka.files import ModelFiles
from tolka_converters.frameworks.settings import Settings

_CATALOG = re.compile(r"Transformer(Base|Big|Tiny)?(Relative|SharedEmbeddings)?|GPT2Small")
_HEADS = {"Big": 16, "Tiny": 2}
_GENERIC = ("LanguageModel", "SequenceToSequence")
_KEYWORDS = (
    "num_heads",
    "ffn_activation",
    "position_encoder_class",
    "attention_reduction",
    "reducer",
)
_HARMLESS_METHODS = ("__init__", "auto_config")


def catalog_settings(name: str) -> dict[str, Any] | None:
    """How a Transformer of OpenNMT-tf's catalog differs from the defaults."""
    if not (match := _CATALOG.fullmatch(name)):
        return None
    if name == "GPT2Small":
        return {"num_heads": 12, "ffn_activation": "gelu"}
    positions = {"position_encoder_class": "None"} if match[2] == "Relative" else {}
    return {"num_heads": _HEADS.get(match[1], 8), **positions}


def read_description(files: ModelFiles, name: str) -> Settings:
    try:
        nodes = list(ast.walk(ast.parse(files.read(name))))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise files.damaged(name, f"it is not Python ({error})") from None
    refuse = Settings(files.label, {}).unsupported
    words = {_last_name(node) for node in nodes}
    bases = [found for word in words if (found := catalog_settings(str(word))) is not None]
    if len(bases) > 1 or not (bases or words.intersection(_GENERIC)):
        raise refuse(f"a {name} that is not built on one kind of Transformer")
    assigned = {
        target.id: _last_name(node.value)
        for node in nodes
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant)
        for target in node.targets
        if isinstance(target, ast.Name)
    }
    given: dict[str, Any] = {}
    for node in nodes:
        if isinstance(node, ast.keyword) and node.arg in _KEYWORDS:
            value = _last_name(node.value)
            value = assigned.get(value, value)
            if given.setdefault(node.arg, value) != value:
                raise refuse(f"several values of {node.arg} in {name}")
        elif _hides_settings(node):
            raise refuse(f"settings in {name} that only running it would show (line {node.lineno})")  # type: ignore[attr-defined]
    return Settings(files.label, (bases[0] if bases else {}) | given)


def _last_name(node: ast.AST) -> Any:
    """A constant's value, or the `c` of `a.b.c` and `a.b.c()`."""
    if isinstance(node, ast.Call):
        return _last_name(node.func)
    if isinstance(node, ast.Constant):
        return "None" if node.value is None else node.value
    return getattr(node, "attr", None) or getattr(node, "id", None) or type(node).__name__


def _hides_settings(node: ast.AST) -> bool:
    if isinstance(node, ast.ClassDef):
        methods = [item.name for item in node.body if isinstance(item, ast.FunctionDef)]
        return any(method not in _HARMLESS_METHODS for method in methods)
    if isinstance(node, ast.Call):
        # No setting that matters here is among a constructor's first two arguments.
        unpacked = any(isinstance(item, ast.Starred) for item in node.args)
        return unpacked or len(node.args) > 2 or any(not item.arg for item in node.keywords)
    return False
