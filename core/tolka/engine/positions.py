"""What a decoder's position encoding means for its cache entries."""

from __future__ import annotations

import sys
from bisect import bisect_left

from tolka.program import Program, ops


class Positions:
    """Some encodings take other angles once a sequence grows past a threshold.

    With the input `lengths`, all its positions then change, so its entries are computed again.
    With `lengths_so_far`, only the new ones do.
    """

    def __init__(self, decoder: Program | None) -> None:
        steps, inputs = (decoder.ops, decoder.inputs) if decoder else ((), {})
        self._thresholds = sorted(
            {step.long_above for step in steps if isinstance(step, ops.Sinusoid) and step.lengths}
        )
        self.recomputed_at = [] if "lengths_so_far" in inputs else self._thresholds
        self.limit = ("positions" in inputs and inputs["positions"].limit) or sys.maxsize

    def scaling(self, length: int) -> int:
        """Which rotary scaling is in force. Sequences with the same one encode positions alike."""
        return bisect_left(self._thresholds, length)

    def room_after(self, length: int) -> int:
        """By how much a sequence can grow within its scaling and the position table."""
        return min([self.limit, *self._thresholds[self.scaling(length) :]]) - length
