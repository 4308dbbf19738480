"""The built-in model families, and the parts that other families can build on."""

from functools import partial
from pathlib import Path

import tolka_specs
from tolka.checkpoint import Family
from tolka.plugin import Register, hookimpl


def _from_yaml(path: Path) -> Family:
    from tolka_models.family import load_family

    return load_family(path)


def _transformer() -> Family:
    from tolka_models.family import TransformerFamily

    return TransformerFamily()


@hookimpl
def tolka_families(register: Register[Family]) -> None:
    # For formats that describe a model fully by themselves.
    register("transformer", _transformer)
    for path in sorted(tolka_specs.FOLDER.glob("[!_]*.yaml")):
        register(path.stem, partial(_from_yaml, path))
