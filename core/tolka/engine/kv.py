"""The bookkeeping of key-value caches: which pages are in use, and by whom. No tensors."""

from __future__ import annotations

from array import array
from collections import deque
from collections.abc import Callable, Sequence

from tolka.program import PAGE_SLOTS, Cache

SLOT_BYTES = 4
NUMBER_BYTES = {"float32": 4, "float16": 2, "bfloat16": 2, "int16": 2}


def page_bytes(cache: Cache, encoding: str) -> int:
    return NUMBER_BYTES[encoding] * PAGE_SLOTS * cache.stored_width(encoding)


class PagePool:
    """At most `limit` pages, with reference counts. `grow(count)` has the backend provide them."""

    def __init__(self, limit: int, grow: Callable[[int], None]) -> None:
        self._limit = limit
        self._grow = grow
        self._references: list[int] = []
        self._free: list[int] = []

    @property
    def in_use(self) -> int:
        return len(self._references) - len(self._free)

    @property
    def available(self) -> int:
        return self._limit - self.in_use

    def allocate(self) -> int:
        if self._free:
            page = self._free.pop()
            self._references[page] = 1
            return page
        page = len(self._references)
        if page >= self._limit:
            raise MemoryError(
                f"The key-value cache is full, at {page * PAGE_SLOTS} tokens. "
                "Lower the beam size or the lengths, or raise TOLKA_KV_CACHE_MB."
            )
        self._grow(page + 1)
        self._references.append(1)
        return page

    def is_shared(self, page: int) -> bool:
        return self._references[page] > 1

    def retain(self, page: int) -> None:
        self._references[page] += 1

    def release(self, page: int) -> None:
        self._references[page] -= 1
        if self._references[page] == 0:
            self._free.append(page)


class History:
    """One request's entries in one cache: a table of slots for each of its hypotheses.

    The request owns the pages, and its hypotheses write side by side in them. An entry is written
    once and never moves, so beams fork by sharing a table. Tables are immutable int32 bytes.
    """

    def __init__(self, pool: PagePool) -> None:
        self.tables = [b""]
        self.length = 0
        """Entries ever appended to each table, dropped ones included."""
        self.pages: deque[int] = deque()
        self._pool = pool
        self._lengths: deque[int] = deque()
        """For each page, `length` as it was after the last write there."""
        self._spare = range(0)

    @property
    def dropped(self) -> int:
        return self.length - len(self.tables[0]) // SLOT_BYTES

    def can_append(self, count: int) -> bool:
        lacking = count * len(self.tables) - len(self._spare)
        return lacking <= 0 or lacking <= self._pool.available * PAGE_SLOTS

    def append(self, count: int) -> None:
        """Give every hypothesis `count` new slots."""
        self.length += count
        if len(self.tables) == 1:
            self.tables = [self.tables[0] + self._take(count)]
            return
        slots, size = self._take(count * len(self.tables)), count * SLOT_BYTES
        self.tables = [t + slots[i * size : (i + 1) * size] for i, t in enumerate(self.tables)]

    def _take(self, count: int) -> bytes:
        slots = array("i")
        while count:
            if not self._spare:
                page = self._pool.allocate()
                self.pages.append(page)
                self._lengths.append(0)
                self._spare = range(page * PAGE_SLOTS, (page + 1) * PAGE_SLOTS)
            taken, self._spare = self._spare[:count], self._spare[count:]
            self._lengths[-1] = self.length
            slots.extend(taken)
            count -= len(taken)
        return slots.tobytes()

    def reorder(self, parents: Sequence[int]) -> None:
        """Hypothesis `i` now continues hypothesis `parents[i]`."""
        self.tables = list(map(self.tables.__getitem__, parents))

    def keep_newest(self, count: int) -> None:
        """Drop older entries, and return the pages that held only those."""
        self.tables = [table[max(0, len(table) - count * SLOT_BYTES) :] for table in self.tables]
        while len(self.pages) > 1 and self._lengths[0] <= self.length - count:
            self._lengths.popleft()
            self._pool.release(self.pages.popleft())

    def cut_newest(self, count: int) -> None:
        """Take back the last entries. A lone hypothesis uses their slots again."""
        self.length -= count
        self.tables = [table[: len(table) - count * SLOT_BYTES] for table in self.tables]
        if not count or len(self.tables) > 1:
            return
        # A table's slots are in the order of their writing, so all after its last one are dead.
        [last] = array("i", self.tables[0][-SLOT_BYTES:]) or [-1]
        page = last // PAGE_SLOTS
        while self.pages and self.pages[-1] != page:
            self._lengths.pop()
            self._pool.release(self.pages.pop())
            self._spare = range(0)
        if self.pages and not self._pool.is_shared(page):
            self._spare = range(last + 1, (page + 1) * PAGE_SLOTS)

    def share(self) -> History:
        """A history that starts with the same entries, and writes to pages of its own."""
        copy = History(self._pool)
        copy.tables, copy.length = list(self.tables), self.length
        copy.pages, copy._lengths = self.pages.copy(), self._lengths.copy()
        for page in self.pages:
            self._pool.retain(page)
        return copy

    def release(self) -> None:
        """Return all pages, and start again with one empty table."""
        while self.pages:
            self._pool.release(self.pages.pop())
        self._lengths.clear()
        self.tables, self.length, self._spare = [b""], 0, range(0)
