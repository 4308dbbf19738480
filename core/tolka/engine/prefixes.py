"""Cache entries of the prompts' shared beginnings, kept for later tasks."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable, Mapping

from tolka.engine.kv import History
from tolka.program import Cache

CAPACITY = 8


class PrefixCache:
    """The least recently used prefix goes first."""

    def __init__(self) -> None:
        self._entries: OrderedDict[Hashable, dict[Cache, History]] = OrderedDict()

    def share(self, key: Hashable) -> dict[Cache, History] | None:
        if key not in self._entries:
            return None
        self._entries.move_to_end(key)
        return _shared(self._entries[key])

    def keep(self, key: Hashable, histories: Mapping[Cache, History]) -> None:
        if key not in self._entries:
            self._entries[key] = _shared(histories)
        if len(self._entries) > CAPACITY:
            self.evict()

    def evict(self) -> bool:
        if not self._entries:
            return False
        for history in self._entries.popitem(last=False)[1].values():
            history.release()
        return True


def _shared(histories: Mapping[Cache, History]) -> dict[Cache, History]:
    return {cache: history.share() for cache, history in histories.items()}
