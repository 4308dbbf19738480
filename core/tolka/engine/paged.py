"""Keys and values in pages: an entry for each token, and a table of slots for each hypothesis."""

from __future__ import annotations

from array import array
from collections import deque
from collections.abc import Sequence

from tolka.engine.state import SLOT_BYTES, PagePool
from tolka.program import PAGE_SLOTS, Cache

NUMBER_BYTES = {"float32": 4, "float16": 2, "bfloat16": 2, "int16": 2}


def page_bytes(cache: Cache, encoding: str) -> int:
    return NUMBER_BYTES[encoding] * PAGE_SLOTS * cache.stored_width(encoding)


class PagedState:
    """A `SequenceState` that holds all tokens' entries, or only those within a `window`.

    The request owns the pages, and its hypotheses write side by side in them. An entry never
    moves, so beams fork by sharing a table.
    """

    def __init__(self, pool: PagePool, window: int = 0) -> None:
        self.tables = [b""]
        self.length = 0
        self.pages: deque[int] = deque()
        self._pool = pool
        self._window = window
        self._lengths: deque[int] = deque()
        """For each page, `length` as it was after the last write there."""
        self._spare = range(0)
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
        return slots <= len(self._spare) + self._pool.available * PAGE_SLOTS

    def lend(self, steps: int, width: int) -> bytes:
        self.length += steps
        reused = self._dead_slots()[: steps * width] if width > 1 else array("i")
        self._newly_lent = steps * width - len(reused)
        return reused.tobytes() + self._take(self._newly_lent)

    def _dead_slots(self) -> array[int]:
        """Those of hypotheses that were dropped. A window's pages must stay in order of age."""
        if self._window or len(self.tables[0]) < PAGE_SLOTS * SLOT_BYTES:
            return array("i")
        kept = {*array("i", b"".join(self.tables)), *self._spare}
        starts = [page * PAGE_SLOTS for page in self.pages if not self._pool.is_shared(page)]
        return array("i", [n for at in starts for n in range(at, at + PAGE_SLOTS) if n not in kept])

    def take_back(self, tables: list[bytes], length: int, unused: int) -> None:
        self.tables, self.length = tables, length
        pages, spare = divmod(min(unused, self._newly_lent) + len(self._spare), PAGE_SLOTS)
        for _ in range(pages):
            self._lengths.pop()
            self._pool.release(self.pages.pop())
        end = (self.pages[-1] + 1) * PAGE_SLOTS
        self._spare = range(end - spare, end)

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

    def fork(self, parents: Sequence[int]) -> None:
        self.tables = list(map(self.tables.__getitem__, parents))

    def trim(self, revocable: int = 0) -> None:
        if not self._window:
            return
        count = self._window - 1 + revocable
        self.tables = [table[max(0, len(table) - count * SLOT_BYTES) :] for table in self.tables]
        while len(self.pages) > 1 and self._lengths[0] <= self.length - count:
            self._lengths.popleft()
            self._pool.release(self.pages.popleft())

    def truncate(self, length: int) -> None:
        """A lone hypothesis uses the slots again."""
        count, self.length = self.length - length, length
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

    def snapshot(self) -> PagedState:
        copy = PagedState(self._pool, self._window)
        copy.tables, copy.length = list(self.tables), self.length
        copy.pages, copy._lengths = self.pages.copy(), self._lengths.copy()
        for page in self.pages:
            self._pool.retain(page)
        return copy

    def release(self) -> None:
        while self.pages:
            self._pool.release(self.pages.pop())
        self._lengths.clear()
        self.tables, self.length, self._spare = [b""], 0, range(0)
