"""The `tolka` command, and its subcommands for text models."""

import pkgutil
from functools import partial
from typing import Any

from tolka.plugin import Register, hookimpl

_COMMANDS = {
    "cache": ["cache"],
    "chat": ["chat"],
    "encoders": ["answer", "classify", "embed", "rerank"],
    "generate": ["generate"],
    "info": ["info"],
    "score": ["score"],
    "speed": ["bench", "profile"],
    "translate": ["translate"],
}


@hookimpl
def tolka_exports(register: Register[Any]) -> None:
    register("tolka.commands", partial(pkgutil.resolve_name, f"{__name__}._public:"))
    register("tolka.__main__", partial(pkgutil.resolve_name, f"{__name__}.main:"))


@hookimpl
def tolka_commands(register: Register[Any]) -> None:
    for module, names in _COMMANDS.items():
        for name in names:
            register(name, partial(pkgutil.resolve_name, f"{__name__}.{module}:{name}"))
