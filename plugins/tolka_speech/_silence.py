"""Find the parts of a recording that cannot hold speech, for which models invent text."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tolka_speech._audio import SAMPLE_RATE, Floats

_SILENCE = 10 ** (-70 / 20)
"""The level below which 20 ms count as silent: about ten steps of 16-bit sound."""
_SYLLABLE = SAMPLE_RATE // 5
_BAND_EDGES_HZ = np.arange(150, 4200, 800)
_STEADY_RATIO = 2.2
"""Chance keeps the energy of hiss within this. Speech exceeds it even under louder noise."""


def audible(samples: Floats) -> range:
    """From the first sound to the last. It is empty for silence, and for mere hiss or hum."""
    size = SAMPLE_RATE // 50
    levels = np.pad(samples, (0, -len(samples) % size), "edge").reshape(-1, size).std(axis=1)
    loud = np.flatnonzero(levels > _SILENCE) * size
    if not len(loud) or _is_steady(samples[loud[0] : loud[-1]]):
        return range(0)
    return range(loud[0], min(len(samples), loud[-1] + size))


def _is_steady(samples: Floats) -> bool:
    """Whether no band's energy ever rises much above its usual level."""
    if len(samples) < 8 * _SYLLABLE:
        return False
    blocks = sliding_window_view(samples, _SYLLABLE)[:: _SYLLABLE // 2] * np.hanning(_SYLLABLE)
    power = np.abs(np.fft.rfft(blocks)) ** 2
    bands = np.add.reduceat(power, _BAND_EDGES_HZ * _SYLLABLE // SAMPLE_RATE, axis=1)[:, :-1]
    return bool((bands.max(axis=0) <= _STEADY_RATIO * np.percentile(bands, 20, axis=0)).all())
