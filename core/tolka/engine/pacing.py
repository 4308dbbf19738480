"""Give callers with few hypotheses steps of their own, between those that they share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable
from time import perf_counter

from tolka.engine.sequence import SequenceGroup

LIGHT = 8
"""A light caller has at least this many times fewer hypotheses than the heaviest."""
LEAST_GAIN = 3
"""Unless steps are this many times as fast without the heavy callers, all go on sharing them."""


class Pacer:
    """After each shared step, the heavy callers rest for as long as that took.

    So a sentence beside a corpus gets half of the time, and not one slow step for each token.
    """

    def __init__(self) -> None:
        self.resting: set[SequenceGroup] = set()
        """The groups that sit the current step out."""
        self._started = self._owed = self._shared_seconds = self._light_seconds = 0.0

    def begin(self, running: Collection[SequenceGroup]) -> None:
        self._started = perf_counter()
        is_owed = self._owed > 0 and self._shared_seconds > LEAST_GAIN * self._light_seconds
        if is_owed and len({group.caller for group in running}) > 1:
            widths: Counter[Hashable] = Counter()
            for group in running:
                widths[group.caller] += group.task.width
            most = max(widths.values()) / LIGHT
            if min(widths.values()) <= most:
                self.resting.update(group for group in running if widths[group.caller] > most)

    def end(self, has_run: bool) -> None:
        seconds = perf_counter() - self._started
        if not self.resting:
            self._owed = self._shared_seconds = seconds
            self._light_seconds *= 0.9  # A slow one, such as a prompt's, must not count for good.
        elif has_run:
            self._owed, self._light_seconds = self._owed - seconds, seconds
        else:  # The light ones wait for room.
            self._owed = 0
        self.resting.clear()
