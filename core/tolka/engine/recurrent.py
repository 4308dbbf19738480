"""Recurrent state: a slot of fixed size for each hypothesis, whatever its length."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from itertools import chain

from tolka.engine.state import PagePool


class RecurrentState:
    """A `SequenceState` whose hypotheses each hold their states after their newest few tokens.

    A step updates a slot in place unless another hypothesis or a snapshot shares it, or the step
    may be undone. Then it reads that slot and writes a new one, so a fork copies nothing.
    """

    def __init__(self, pool: PagePool) -> None:
        self.length = 0
        self.tables = [b""]
        self._pool = pool
        self._slots: list[list[int]] = [[]]
        """For each hypothesis, oldest first."""
        self._retired: list[int] = []
        """The coming run still reads them."""

    @property
    def pages(self) -> set[int]:
        return {slot for slots in self._slots for slot in slots}

    @property
    def shortest(self) -> int:
        return self.length - max(0, len(self._slots[0]) - 1)

    def can_append(self, count: int, later: int = 0, revocable: int = 0) -> bool:
        in_place = sum(self._is_reusable(slots, count, revocable) for slots in self._slots)
        return min(count, 1 + revocable) * len(self._slots) - in_place <= self._pool.available

    def append(self, count: int, revocable: int = 0) -> None:
        written, self.tables = min(count, 1 + revocable), []
        for slots in self._slots:
            source, reused = slots[-1] if slots else -1, self._is_reusable(slots, count, revocable)
            stale = max(0, len(slots) - (1 + revocable - written) - reused)
            self._retired += slots[:stale]
            del slots[:stale]
            for _ in range(written - reused):
                slots.append(self._pool.allocate())
            self.tables.append(array("i", [source, *slots[-written:]]).tobytes())
        self.length += count

    def can_lend(self, slots: int) -> bool:
        """Only a lone hypothesis that shares its slot with no one keeps one table for all steps."""
        return list(map(len, self._slots)) == [1] and self._is_reusable(self._slots[0], 1, 0)

    def lend(self, steps: int, width: int) -> bytes:
        self.tables = [array("i", self._slots[0] * 2).tobytes()]
        return b""

    def take_back(self, tables: list[bytes], length: int, unused: int) -> None:
        self.length = length

    def _is_reusable(self, slots: Sequence[int], count: int, revocable: int) -> bool:
        return bool(slots) and count > revocable and not self._pool.is_shared(slots[-1])

    def trim(self, revocable: int = 0) -> None:
        for slots in self._slots:
            while len(slots) > 1 + revocable:
                self._retired.append(slots.pop(0))
        self._pool.release(self._retired)
        self._retired = []

    def fork(self, parents: Sequence[int]) -> None:
        self._hold([self._slots[parent] for parent in parents])

    def truncate(self, length: int) -> None:
        assert self.shortest <= length <= self.length
        self._hold([slots[: len(slots) - (self.length - length)] for slots in self._slots])
        self.length = length

    def snapshot(self) -> RecurrentState:
        copy = RecurrentState(self._pool)
        copy.length = self.length
        copy._hold(self._slots)
        return copy

    def release(self) -> None:
        self._hold([[]])
        self.trim()
        self.length, self.tables = 0, [b""]

    def _hold(self, wanted: Sequence[Sequence[int]]) -> None:
        earlier, self._slots = self._slots, [list(slots) for slots in wanted]
        self._pool.retain(chain(*self._slots))
        self._pool.release(chain(*earlier))
