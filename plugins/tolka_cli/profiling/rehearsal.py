"""The share of a one-thread run that many threads cannot divide, measured on one core."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tolka.engine import Engine

THREADS = 16


@dataclass(frozen=True)
class Rehearsal:
    """The fields after the first are those of `tolka_rehearsal`."""

    seconds: float
    threads: int
    regions: int
    tasks: int
    step_seconds: float
    task_seconds: float
    region_seconds: float

    def serial_shares(self) -> dict[str, float]:
        """Their sum is the serial share for which Amdahl's law gives the same time."""
        idle = self.region_seconds * self.threads - self.task_seconds
        parts = {
            "Python and searches": self.seconds - self.step_seconds,
            "C outside regions": self.step_seconds - self.task_seconds,
            "few or uneven tasks": idle / (self.threads - 1),
        }
        return {name: seconds / self.seconds for name, seconds in parts.items()}

    def __str__(self) -> str:
        shares = self.serial_shares()
        parts = ", ".join(f"{name} {share:.1%}" for name, share in shares.items())
        return (
            f"Not divisible among {self.threads} threads: {sum(shares.values()):.1%} ({parts}), "
            f"with {self.tasks} tasks in {self.regions} regions"
        )


def rehearse(engine: Engine, run: Callable[[], object], threads: int = THREADS) -> Rehearsal | None:
    """Call `run` twice on an engine of one worker. None if its backend cannot rehearse."""

    def start(threads: int) -> Any:
        return engine.call(
            lambda runner: getattr(runner.session, "rehearse", lambda _: None)(threads)
        )

    if start(threads) is None:
        return None
    try:
        run()  # Another division of the work needs other scratch memory.
        totals, started = start(threads), time.process_time()
        run()
        seconds = time.process_time() - started
    finally:
        start(0)
    return Rehearsal(seconds, **{name: getattr(totals, name) for name in dir(totals)})
