"""The states of earlier tasks, kept for later ones that begin with the same tokens."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from tolka._environment import cache_bytes
from tolka.engine.state import SequenceState
from tolka.program import PAGE_SLOTS, Cache

CAPACITY = 32
DEFAULT_MEGABYTES = 64
SHORTEST = PAGE_SLOTS
"""Fewer tokens save too little to be worth a page."""


def choose_prefix_bytes() -> int:
    return cache_bytes("TOLKA_PREFIX_CACHE_MB", DEFAULT_MEGABYTES << 20)


class _Prefix:
    def __init__(
        self,
        tokens: Sequence[int],
        scaling: int,
        states: Mapping[Cache, SequenceState],
        static: bool,
    ) -> None:
        self.head = _head(tokens, scaling)
        self.tokens = np.array(tokens, np.int32)
        self.states = _snapshots(states)
        self.is_static = static
        self.size = 0
        """In bytes."""
        self.shortest = max([SHORTEST, *(state.shortest for state in states.values())])

    def usable_length(self, tokens: NDArray[np.int32]) -> int:
        length = min(len(tokens), len(self.tokens))
        differences = np.flatnonzero(tokens[:length] != self.tokens[:length])
        length = int(differences[0]) if len(differences) else length
        return length if length >= self.shortest else 0

    def covers(self, other: _Prefix) -> bool:
        return (
            self.is_static >= other.is_static
            and self.shortest <= other.shortest
            and self.usable_length(other.tokens) == len(other.tokens)
        )


class PrefixCache:
    """At most `CAPACITY` prefixes in `limit` bytes. The least recently used goes first.

    Static prompts do not count towards the bytes, because the caller asked for them. Nor does the
    newest prefix, until a task has no use for it: a chat may well outgrow the limit, and its
    pages were in use a moment ago anyway.

    Prefixes match only under the same `scaling` of positions.
    """

    def __init__(self, limit: int, page_bytes: Mapping[Cache, int]) -> None:
        self._limit = limit
        self._page_bytes = page_bytes
        self._prefixes: list[_Prefix] = []

    def share(self, tokens: Sequence[int], scaling: int) -> tuple[int, dict[Cache, SequenceState]]:
        """How many leading tokens have a state here, and a snapshot of just those."""
        head, length, best = _head(tokens, scaling), 0, None
        if candidates := [prefix for prefix in self._prefixes if prefix.head == head]:
            wanted = np.array(tokens, np.int32)
            lengths = {prefix: prefix.usable_length(wanted) for prefix in candidates}
            best = max(candidates, key=lengths.__getitem__)
            length = lengths[best]
        if not (best and length):
            self._trim(spare_newest=False)
            return 0, {}
        self._touch(best)
        states = _snapshots(best.states)
        for state in states.values():
            state.truncate(length)
        return length, states

    def keep(
        self,
        tokens: Sequence[int],
        scaling: int,
        states: Mapping[Cache, SequenceState],
        static: bool,
    ) -> None:
        if len(tokens) < SHORTEST or not (self._limit or static):
            return
        new = _Prefix(tokens, scaling, states, static)
        new.size = sum(len(s.pages) * self._page_bytes[cache] for cache, s in states.items())
        related = [old for old in self._prefixes if old.head == new.head]
        self._prefixes.append(new)
        if equal := next((old for old in related if old.covers(new)), None):
            self._drop(new)
            self._touch(equal)
            return
        for old in filter(new.covers, related):
            self._drop(old)
        if len(self._prefixes) > CAPACITY:
            self.evict()
        self._trim(spare_newest=True)

    def evict(self) -> bool:
        if not self._prefixes:
            return False
        self._drop(self._prefixes[0])
        return True

    def _trim(self, spare_newest: bool) -> None:
        counted = [prefix for prefix in reversed(self._prefixes) if not prefix.is_static]
        if sum([prefix.size for prefix in counted]) <= self._limit:
            return
        # Prefixes share pages, so each is charged only for those that no newer one holds.
        seen: dict[Cache, set[int]] = {cache: set() for cache in counted[0].states}
        room = self._limit + (counted[0].size if spare_newest else 0)
        for prefix in counted:
            own = {cache: set(s.pages) - seen[cache] for cache, s in prefix.states.items()}
            size = sum(len(pages) * self._page_bytes[cache] for cache, pages in own.items())
            if size > room:
                self._drop(prefix)
                continue
            room -= size
            for cache, pages in own.items():
                seen[cache] |= pages

    def _touch(self, prefix: _Prefix) -> None:
        self._prefixes.remove(prefix)
        self._prefixes.append(prefix)

    def _drop(self, prefix: _Prefix) -> None:
        self._prefixes.remove(prefix)
        for state in prefix.states.values():
            state.release()


def _head(tokens: Sequence[int], scaling: int) -> tuple[int, ...]:
    return (scaling, *tokens[:SHORTEST])


def _snapshots(states: Mapping[Cache, SequenceState]) -> dict[Cache, SequenceState]:
    return {cache: state.snapshot() for cache, state in states.items()}
