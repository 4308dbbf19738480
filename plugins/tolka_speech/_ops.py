"""The LSTM, an op that only speech needs, with its definition. The cpu backend has its kernel."""

from __future__ import annotations

import numpy as np

from tolka.program import Builder, Value
from tolka.weights import Weight
from tolka_speech._audio import Floats


def lstm(builder: Builder, gates: Value, weight: Weight) -> Value:
    """`gates` has the input's part of the four gates. `weight` is [width, 4 * width]."""
    width = weight.shape[0]
    return builder.custom(
        "tolka.lstm", _lstm_step, gates, weights=[weight], width=width, state_width=2 * width
    )


def _lstm_step(state: Floats, gates: Floats, weight: Floats) -> Floats:
    output, cell = state.reshape(2, -1)
    sums = (gates + output @ weight).reshape(4, -1)
    write, keep, _, read = (1 + np.tanh(sums / 2)) / 2
    cell[:] = keep * cell + write * np.tanh(sums[2])
    output[:] = read * np.tanh(cell)
    return np.array(output)
