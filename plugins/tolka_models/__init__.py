"""The built-in model families, and the parts that other families can build on."""

import os
from functools import partial

import tolka_specs
from tolka.checkpoint import Family
from tolka.plugin import Register, hookimpl


def _from_yaml(file_name: str) -> Family:
    from tolka_models.family import load_family

    return load_family(tolka_specs.FOLDER / file_name)


def _transformer() -> Family:
    from tolka_models.family import TransformerFamily

    return TransformerFamily()


@hookimpl
def tolka_families(register: Register[Family]) -> None:
    # For formats that describe a model fully by themselves.
    register("transformer", _transformer)
    for file_name in sorted(os.listdir(tolka_specs.FOLDER)):
        if file_name.endswith(".yaml") and not file_name.startswith(("_", ".")):
            register(file_name.removesuffix(".yaml"), partial(_from_yaml, file_name))
