"""What a sequence keeps between steps, and the pools that it lies in. No tensors."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from heapq import heappop, heappush
from typing import Protocol, Self

SLOT_BYTES = 4
"""Of a slot's number in a table."""


class SequenceState(Protocol):
    """One request's part of one cache, for each of its hypotheses."""

    length: int
    """The tokens that it stands for."""
    tables: list[bytes]
    """For each hypothesis, the int32 slots that a run reads and writes, after `append`."""

    @property
    def pages(self) -> Collection[int]: ...

    @property
    def shortest(self) -> int:
        """The least length to which it can be truncated."""

    def can_append(self, count: int, later: int = 0, revocable: int = 0) -> bool:
        """Whether the pool has room for `count` tokens now, and for `later` ones after them."""

    def append(self, count: int, revocable: int = 0) -> None:
        """Make room for `count` tokens in each hypothesis. The newest `revocable` may be undone."""

    def can_lend(self, slots: int) -> bool: ...

    def lend(self, steps: int, width: int) -> bytes:
        """The new slots of `width` hypotheses in so many steps, whose tables someone else keeps."""

    def take_back(self, tables: list[bytes], length: int, unused: int) -> None:
        """The last `unused` slots that were lent are free again."""

    def trim(self, revocable: int = 0) -> None:
        """Return what no later step reads. Only between runs: a free page is written at once."""

    def fork(self, parents: Sequence[int]) -> None:
        """Hypothesis `i` now continues hypothesis `parents[i]`."""

    def truncate(self, length: int) -> None: ...

    def snapshot(self) -> Self:
        """A state that starts as this one, and that neither's later steps change."""

    def release(self) -> None:
        """Return all pages, and start again with one empty hypothesis."""


class PagePool:
    """At most `limit` pages, with reference counts. `grow(count)` has the backend provide them."""

    def __init__(self, limit: int, grow: Callable[[int], None], capacity: str = "") -> None:
        """`capacity` says what the pages hold in all, for the error."""
        self._limit = limit
        self._grow = grow
        self._capacity = capacity
        self._references: list[int] = []
        self._free: list[int] = []

    @property
    def in_use(self) -> int:
        return len(self._references) - len(self._free)

    @property
    def available(self) -> int:
        return self._limit - self.in_use

    def allocate(self) -> int:
        """The lowest free page, so that a sequence's pages tend to be neighbours."""
        if self._free:
            page = heappop(self._free)
            self._references[page] = 1
            return page
        page = len(self._references)
        if page >= self._limit:
            raise MemoryError(
                f"The cache is full, at {self._capacity}. "
                "Lower the beam size or the lengths, or raise TOLKA_KV_CACHE_MB."
            )
        self._grow(page + 1)
        self._references.append(1)
        return page

    def is_shared(self, page: int) -> bool:
        return self._references[page] > 1

    def retain(self, pages: Iterable[int]) -> None:
        for page in pages:
            self._references[page] += 1

    def release(self, pages: Iterable[int]) -> None:
        for page in pages:
            self._references[page] -= 1
            if not self._references[page]:
                heappush(self._free, page)
