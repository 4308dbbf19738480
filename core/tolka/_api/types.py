"""The names of argument types. `checked` knows the first four."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from tolka.decoding import LogitsProcessor

Tokens = Sequence[str]
Batch = Sequence[Tokens]
Prefixes = Sequence[Tokens | None]
FilePath = str | os.PathLike[str]

EndToken = str | Sequence[str] | Sequence[int]
LogitBias = Mapping[str, float] | Mapping[int, float]
Processors = Sequence[LogitsProcessor | str]
Arguments = Mapping[str, Any]
"""A method's arguments, by name."""
