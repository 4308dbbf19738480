"""OLMo 2 for Tolka."""

from pathlib import Path

from tolka.checkpoint import Family
from tolka.plugin import Register, hookimpl


def _load() -> Family:
    # Every start of Tolka imports this module, so the rest waits until an OLMo 2 is loaded.
    from tolka_models.family import load_family

    return load_family(Path(__file__).with_name("olmo2.yaml"))


@hookimpl
def tolka_families(register: Register[Family]) -> None:
    register("olmo2", _load)
