"""Searches whose steps native code takes, while the scheduler keeps all else."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, Protocol

from numpy.typing import NDArray

from tolka.engine.query import Query
from tolka.engine.sequence import SequenceGroup


class NativeSteps(Protocol):
    """A plugin exports its factory, which takes a `Runner`, as `engines.native_steps`."""

    @property
    def groups(self) -> Collection[SequenceGroup]:
        """Their tasks, tokens and tables are out of date until they are handed back."""

    def adopt(self, group: SequenceGroup) -> None:
        """Take on a group that has one token to feed, unless it needs Python or lacks room."""

    def hand_back(self, group: SequenceGroup) -> None: ...

    def forget(self, group: SequenceGroup) -> None: ...

    def choose(self, resting: Collection[SequenceGroup], drafts: int) -> Collection[SequenceGroup]:
        """Those that take the next step: all the others. Each may check so many `drafts`."""

    def run(self) -> None:
        """Take steps with no other rows, until a group stops or a few milliseconds have passed."""

    def ask(self, query: Query) -> None:
        """To share one step with other rows, this comes first, then `join`, and then `read`."""

    def join(self, inputs: Mapping[str, Any]) -> dict[str, Any]: ...

    def read(self, outputs: Mapping[str, NDArray[Any]], first_row: int) -> None: ...

    def stopped(self) -> list[SequenceGroup]:
        """Those that need `settle`: at their end, out of room, or with news for a listener."""

    def settle(self, group: SequenceGroup) -> bool:
        """Let a group that has stopped go on, here or in Python. True if it has ended instead."""
