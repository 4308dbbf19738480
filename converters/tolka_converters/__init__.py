"""One reader for each checkpoint format, and the converter to Tolka's own."""

import pkgutil
from functools import partial
from typing import Any

from tolka.checkpoint import Reader
from tolka.plugin import Register, hookimpl


def _native() -> Reader:
    from tolka_converters.native.reader import NativeReader

    return NativeReader()


def _ctranslate2() -> Reader:
    from tolka_converters.ctranslate2.reader import CTranslate2Reader

    return CTranslate2Reader()


def _huggingface() -> Reader:
    from tolka_converters.huggingface.reader import HuggingFaceReader

    return HuggingFaceReader()


@hookimpl
def tolka_readers(register: Register[Reader]) -> None:
    # These two go first, because converted folders may keep their source's `model_type`.
    register("tolka", _native)
    register("ctranslate2", _ctranslate2)
    register("huggingface", _huggingface)


@hookimpl
def tolka_exports(register: Register[Any]) -> None:
    for name in ("Converter", "TransformersConverter"):
        register(
            f"converters.{name}", partial(pkgutil.resolve_name, f"{__name__}.converter:{name}")
        )
    reader = f"{__name__}.vocabulary_map:vocabulary_map"
    register("engines.vmap", partial(pkgutil.resolve_name, reader))


@hookimpl
def tolka_commands(register: Register[Any]) -> None:
    for name in ("convert", "verify"):
        register(name, partial(pkgutil.resolve_name, f"{__name__}.commands:{name}"))
