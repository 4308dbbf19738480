"""Settings that come from environment variables."""

from __future__ import annotations

import math
import os
from contextlib import suppress


def cache_bytes(variable: str, default: int, *, can_be_off: bool = True) -> int:
    """The bound that `variable` gives in megabytes, or else `default`, which is in bytes."""
    if not (setting := os.environ.get(variable)):
        return default
    with suppress(ValueError):
        size = float(setting) * 2**20
        if 0 < size < math.inf or (size == 0 and can_be_off):
            return int(size)
    expected = "a positive number of megabytes" + ", or 0 for no cache" * can_be_off
    raise ValueError(f"{variable} must be {expected}, not {setting!r}")
