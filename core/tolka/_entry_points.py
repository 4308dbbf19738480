"""Find the entry points of installed plugins.

`importlib.metadata` takes as long to import and to search as a cached model takes to load. So the
usual case, metadata in plain folders, is read here, and every other case is left to it.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Collection, Iterator
from importlib.machinery import PathFinder
from typing import NamedTuple


class EntryPoint(NamedTuple):
    package: str
    target: str
    """`module`, or `module:attribute`."""


def entry_points(groups: Collection[str]) -> list[EntryPoint]:
    """In the order of `groups`."""
    found = list(_from_folders(groups) if _are_plain_folders() else _from_anywhere(groups))
    return [
        EntryPoint(package, value.partition("[")[0].replace(" ", ""))
        for wanted in groups
        for group, package, value in found
        if group == wanted
    ]


def _are_plain_folders() -> bool:
    finders = [finder for finder in sys.meta_path if hasattr(finder, "find_distributions")]
    return finders == [PathFinder] and not any(
        os.path.isfile(entry) or str(entry).lower().endswith(".egg") for entry in sys.path
    )


def _from_anywhere(groups: Collection[str]) -> Iterator[tuple[str, str, str]]:
    from importlib import metadata

    installed = metadata.entry_points()
    for group in groups:
        for point in installed.select(group=group):
            yield group, point.dist.name if point.dist else point.value, point.value


def _from_folders(groups: Collection[str]) -> Iterator[tuple[str, str, str]]:
    for folder in _distributions():
        text = _read(folder, "entry_points.txt")
        if not any(group in text for group in groups):
            continue
        group, package = "", _package_name(folder)
        for line in map(str.strip, text.splitlines()):
            if line.startswith("["):
                group = line.strip("[]")
            elif group in groups and "=" in line and not line.startswith("#"):
                yield group, package, line.partition("=")[2].strip()


def _distributions() -> Iterator[str]:
    """Their metadata folders. One that comes earlier on the path hides its namesakes."""
    seen = set()
    for entry in sys.path:
        try:
            children = os.listdir(entry or ".")
        except OSError:
            continue
        for child in children:
            stem, _, kind = child.lower().rpartition(".")
            if kind in ("dist-info", "egg-info"):
                name = stem.partition("-")[0].replace(".", "_")
                if name not in seen:
                    seen.add(name)
                    yield os.path.join(entry, child)


def _package_name(folder: str) -> str:
    for line in (_read(folder, "METADATA") or _read(folder, "PKG-INFO")).splitlines():
        if line.lower().startswith("name:"):
            return line.partition(":")[2].strip()
    return os.path.basename(folder).partition("-")[0]


def _read(folder: str, name: str) -> str:
    try:
        with open(f"{folder}/{name}", "rb", buffering=0) as file:
            return file.read().decode(errors="replace")
    except OSError:
        return ""
