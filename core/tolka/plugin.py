"""The hooks through which backends, families and readers join Tolka, built-in ones included.

A plugin is a module named by an entry point in `tolka.backends`, `tolka.families`,
`tolka.readers` or `tolka.plugins`. Each hook gets a function `register(name, factory)`. A factory
is called once, when its product is first needed, so keep heavy imports inside it.
"""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar

import pluggy

if TYPE_CHECKING:
    from tolka.backend import Backend
    from tolka.checkpoint import Family, Reader

__all__ = ["Entry", "Register", "Registry", "hookimpl", "register_family", "registry"]

T = TypeVar("T")
Register: TypeAlias = Callable[[str, Callable[[], T]], None]

hookimpl = pluggy.HookimplMarker("tolka")
_hookspec = pluggy.HookspecMarker("tolka")
_GROUPS = ("tolka.backends", "tolka.families", "tolka.readers", "tolka.plugins")
_log = logging.getLogger("tolka")


class _Hooks:
    @_hookspec
    def tolka_backends(self, register: Register[Backend]) -> None:
        """Register backends, under the names that `backend=` takes."""

    @_hookspec
    def tolka_families(self, register: Register[Family]) -> None:
        """Register families, under their Hugging Face `model_type`."""

    @_hookspec
    def tolka_readers(self, register: Register[Reader]) -> None:
        """Register checkpoint formats."""

    @_hookspec
    def tolka_exports(self, register: Register[Any]) -> None:
        """Register names for Tolka's lazy modules, such as `models.Name`."""

    @_hookspec
    def tolka_logits_processors(self, register: Register[Any]) -> None:
        """Register functions, under the names that `logits_processors=` takes."""

    @_hookspec
    def tolka_commands(self, register: Register[Any]) -> None:
        """Register click commands as subcommands of `tolka`."""


@dataclass(frozen=True)
class Entry(Generic[T]):
    name: str
    package: str
    get: Callable[[], T]


class Registry:
    def __init__(self) -> None:
        self.backends: dict[str, Entry[Backend]] = {}
        self.families: dict[str, Entry[Family]] = {}
        self.readers: dict[str, Entry[Reader]] = {}
        self.exports: dict[str, Entry[Any]] = {}
        self.logits_processors: dict[str, Entry[Any]] = {}
        self.commands: dict[str, Entry[Any]] = {}
        self.failures: dict[str, str] = {}
        """The plugins that were skipped, and why."""

    def add_plugin(self, plugin: object, package: str) -> None:
        """Call a plugin's hooks. If any fails, nothing of the plugin is kept."""
        manager = pluggy.PluginManager("tolka")
        manager.add_hookspecs(_Hooks)
        manager.register(plugin)
        manager.check_pending()
        found: list[tuple[str, Entry[Any]]] = []

        def register(kind: str, name: str, factory: Callable[[], Any]) -> None:
            found.append((kind, Entry(name, package, cache(factory))))

        for hook in vars(_Hooks):
            if hook.startswith("tolka_"):
                getattr(manager.hook, hook)(register=partial(register, hook.removeprefix("tolka_")))
        for kind, entry in found:
            getattr(self, kind)[entry.name] = entry

    def load_entry_points(self) -> None:
        installed = entry_points()
        points = {
            point.value: (point.dist.name if point.dist else point.value, point)
            for group in _GROUPS
            for point in installed.select(group=group)
        }
        # Built-ins go first, so that another package can take over one of their names.
        for package, point in sorted(points.values(), key=lambda p: (p[0] != "tolka", p[0])):
            try:
                self.add_plugin(point.load(), package)
            except Exception as error:
                self.failures[point.value] = f"{type(error).__name__}: {error}"
                _log.warning("Skipping the plugin %s of %s: %s", point.value, package, error)


_lock = threading.RLock()
_registry: Registry | None = None


def registry() -> Registry:
    """Everything that is installed. Plugins load on the first call."""
    global _registry
    with _lock:
        if _registry is None:
            _registry = Registry()
            _registry.load_entry_points()
        return _registry


def register_family(family: Family) -> None:
    """Add a family to this process, under `family.name`, as installing a plugin would."""
    registry().families[family.name] = Entry(family.name, "register_family", lambda: family)
