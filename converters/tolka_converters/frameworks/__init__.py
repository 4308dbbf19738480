"""Readers for the checkpoints of training frameworks, and their converter classes."""

from functools import partial
from importlib import import_module
from typing import Any

from tolka.checkpoint import Reader
from tolka.plugin import Register, hookimpl

# Each module, and what its two classes are named after. Readers are asked in this order, so those
# that know a folder by a file's exact name come first.
_FRAMEWORKS = {
    "opus_mt": "OpusMT",
    "openai_gpt2": "OpenAIGPT2",
    "eole": "Eole",
    "opennmt_tf": "OpenNMTTF",
    "marian": "Marian",
    "opennmt_py": "OpenNMTPy",
    "fairseq": "Fairseq",
}


def _load(module: str, name: str) -> Any:
    return getattr(import_module(f"{__name__}.{module}"), name)


def _reader(module: str, name: str) -> Reader:
    reader: Reader = _load(module, name)()
    return reader


@hookimpl
def tolka_readers(register: Register[Reader]) -> None:
    for module, name in _FRAMEWORKS.items():
        register(module.replace("_", "-"), partial(_reader, module, f"{name}Reader"))


@hookimpl
def tolka_exports(register: Register[Any]) -> None:
    for module, name in _FRAMEWORKS.items():
        register(f"converters.{name}Converter", partial(_load, module, f"{name}Converter"))
