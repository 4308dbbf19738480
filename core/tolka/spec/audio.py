"""Encoders that read sound."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class AudioEncoder:
    width: int
