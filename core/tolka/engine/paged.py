"""Keys and values in pages: an entry for each token, and a table of slots for each hypothesis."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from functools import cache
from itertools import filterfalse

from tolka.engine.state import SLOT_BYTES, PagePool
from tolka.program import PAGE_SLOTS, Cache

NUMBER_BYTES = {"float32": 4, "float16": 2, "bfloat16": 2, "int16": 2}
_PAGE = PAGE_SLOTS * SLOT_BYTES
"""The bytes that a page's slots take in a table."""


def page_bytes(cache: Cache, encoding: str) -> int:
    return NUMBER_BYTES[encoding] * PAGE_SLOTS * cache.stored_width(encoding)


@cache
def _slots_of(page: int) -> bytes:
    return array("i", range(page * PAGE_SLOTS, (page + 1) * PAGE_SLOTS)).tobytes()


class PagedState:
    """A `SequenceState` that holds all tokens' entries, or only those within a `window`.

    The request owns the pages, and its hypotheses write side by side in them. An entry never
    moves, so beams fork by sharing a table.
    """

    def __init__(self, pool: PagePool, window: int = 0) -> None:
        self.tables = [b""]
        self.length = 0
        self.pages: list[int] = []
        self._pool = pool
        self._window = window
        self._lengths: list[int] = []
        """For each page, `length` as it was after the last write there."""
        self._spare = b""
        """The last page's unused slots."""
        self._newly_lent = 0

    @property
    def shortest(self) -> int:
        dropped = self.length - len(self.tables[0]) // SLOT_BYTES
        return dropped and dropped + self._window - 1

    def can_append(self, count: int, later: int = 0, revocable: int = 0) -> bool:
        if later:
            count += min(later, self._window or later)
        return self.can_lend(count * len(self.tables))

    def append(self, count: int, revocable: int = 0) -> None:
        self.length += count
        if len(self.tables) == 1:
            self.tables = [self.tables[0] + self._take(count)]
            return
        slots, size = self._take(count * len(self.tables)), count * SLOT_BYTES
        self.tables = [t + slots[i * size : (i + 1) * size] for i, t in enumerate(self.tables)]

    def can_lend(self, slots: int) -> bool:
        return slots * SLOT_BYTES <= len(self._spare) + self._pool.available * _PAGE

    def lend(self, steps: int, width: int) -> bytes:
        self.length += steps
        reused = self._dead_slots()[: steps * width * SLOT_BYTES] if width > 1 else b""
        self._newly_lent = steps * width - len(reused) // SLOT_BYTES
        return reused + self._take(self._newly_lent)

    def _dead_slots(self) -> bytes:
        """Those of hypotheses that were dropped. A window's pages must stay in order of age."""
        if self._window or len(self.pages) * _PAGE < len(self.tables[0]) + _PAGE:
            return b""
        kept = set(array("i", b"".join([*self.tables, self._spare])))
        own = b"".join(map(_slots_of, filterfalse(self._pool.is_shared, self.pages)))
        return array("i", filterfalse(kept.__contains__, array("i", own))).tobytes()

    def take_back(self, tables: list[bytes], length: int, unused: int) -> None:
        self.tables, self.length = tables, length
        pages, spare = divmod(min(unused, self._newly_lent) * SLOT_BYTES + len(self._spare), _PAGE)
        self._drop_pages(slice(len(self.pages) - pages, None))
        self._spare = _slots_of(self.pages[-1])[_PAGE - spare :]

    def _take(self, count: int) -> bytes:
        size, parts = count * SLOT_BYTES, [self._spare]
        if self._spare and count:
            self._lengths[-1] = self.length
        for _ in range(len(self._spare), size, _PAGE):
            self.pages.append(page := self._pool.allocate())
            self._lengths.append(self.length)
            parts.append(_slots_of(page))
        slots = b"".join(parts)
        self._spare = slots[size:]
        return slots[:size]

    def _drop_pages(self, part: slice) -> None:
        self._pool.release(self.pages[part])
        del self.pages[part], self._lengths[part]

    def fork(self, parents: Sequence[int]) -> None:
        self.tables = list(map(self.tables.__getitem__, parents))

    def trim(self, revocable: int = 0) -> None:
        if not self._window:
            return
        count = self._window - 1 + revocable
        self.tables = [table[max(0, len(table) - count * SLOT_BYTES) :] for table in self.tables]
        old = 0
        while old < len(self.pages) - 1 and self._lengths[old] <= self.length - count:
            old += 1
        self._drop_pages(slice(old))

    def truncate(self, length: int) -> None:
        """A lone hypothesis uses the slots again."""
        count, self.length = self.length - length, length
        self.tables = [table[: len(table) - count * SLOT_BYTES] for table in self.tables]
        if not count or len(self.tables) > 1:
            return
        # A table's slots are in the order of their writing, so all after its last one are dead.
        [last] = array("i", self.tables[0][-SLOT_BYTES:]) or [-1]
        page, place = divmod(last, PAGE_SLOTS)
        while self.pages and self.pages[-1] != page:
            self._drop_pages(slice(-1, None))
            self._spare = b""
        if self.pages and not self._pool.is_shared(page):
            self._spare = _slots_of(page)[(place + 1) * SLOT_BYTES :]

    def snapshot(self) -> PagedState:
        copy = PagedState(self._pool, self._window)
        copy.tables, copy.length = list(self.tables), self.length
        copy.pages, copy._lengths = self.pages.copy(), self._lengths.copy()
        self._pool.retain(self.pages)
        return copy

    def release(self) -> None:
        self._pool.release(self.pages)
        self.pages, self._lengths = [], []
        self.tables, self.length, self._spare = [b""], 0, b""
