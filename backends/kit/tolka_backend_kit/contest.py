"""Time two backends' products against each other, once for each machine."""

from __future__ import annotations

import math
import platform
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial

import numpy as np

from tolka.backend.interface import Backend, LoadOptions
from tolka.program import Builder, Program
from tolka.weights import constant

# One sequence, a batch and a prompt, through more weights than a core's own caches hold.
_ROWS = (1, 16, 128)
_WIDTH, _INNER_WIDTH, _LAYERS = 512, 2048, 4
_ROUNDS = 5
_CLEAR_GAIN = 1.15
# A thread's own clock leaves out the time that a busy machine gives to others. Windows's is too
# coarse, and Accelerate may work on other threads.
_clock = time.thread_time if sys.platform == "linux" else time.perf_counter


def clear_gain(challenger: Backend, incumbent: Backend, compute_type: str) -> float | None:
    """The mean ratio of speeds, if it is clear and the challenger loses at no number of rows."""
    program, gains = _feed_forward_layers(), []
    with ExitStack() as stack:
        steps = []
        for backend in (challenger, incumbent):
            model = backend.load([program], LoadOptions(compute_type))
            stack.callback(model.close)
            session = model.open_session(1)
            stack.callback(session.close)
            steps.append(session.compile(program))
        for rows in _ROWS:
            x = np.ones((rows, _WIDTH), np.float32)
            calls = [partial(step.run, {"x": x}, {"y": np.empty_like(x)}) for step in steps]
            # They take turns, and the best time is the one that other work disturbed least.
            new, old = np.min([[_seconds(call) for call in calls] for _ in range(_ROUNDS)], axis=0)
            if new > old:
                return None
            gains.append(float(old / new))
    gain: float = math.prod(gains) ** (1 / len(gains))
    return gain if gain >= _CLEAR_GAIN else None


def _seconds(call: Callable[[], None]) -> float:
    start = _clock()
    call()
    return _clock() - start


def _feed_forward_layers() -> Program:
    values = np.random.default_rng(0).standard_normal(_WIDTH * _INNER_WIDTH, np.float32) / 32
    builder = Builder()
    x = builder.input("x", width=_WIDTH, dtype="float32")
    for width in (_INNER_WIDTH, _WIDTH) * _LAYERS:
        x = builder.linear(x, constant("random", values.reshape(width, -1)))
    builder.output("y", x)
    return builder.build()


def machine() -> str:
    """Machines may share a cache folder. Those with the same processor share their results."""
    with suppress(OSError), open("/proc/cpuinfo") as file:
        first = file.read(8192).partition("\n\n")[0].splitlines()
        return str([line for line in first if line.startswith(("model", "cpu family", "CPU "))])
    return platform.platform()
