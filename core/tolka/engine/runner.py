"""Run a model's programs by name on one backend session."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from itertools import accumulate, chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tolka.backend import Arrays, Session, Step
from tolka.engine.fallback import HelpedSession
from tolka.program import Program

tracer: Callable[[str, Step, Arrays, Arrays], None] | None = None
"""While a profile is taken, this runs each step, and gets its program's name too."""


class Runner:
    def __init__(self, programs: Mapping[str, Program], session: Session) -> None:
        self.programs = programs
        self.session = session
        self._compiled = lru_cache(maxsize=64)(self._compile)
        self._joined = cache(self._join)

    def _join(self, encoder: str) -> Program | None:
        """The encoder and `memory` as one. Helpers would not know the ops that this changes."""
        first, memory = self.programs[encoder], self.programs["memory"]
        made, taken = first.outputs["hidden"], memory.inputs["hidden"]
        moved: dict[str, Any] = {"x": made}
        later = (replace(op, **moved) if vars(op).get("x") is taken else op for op in memory.ops)
        both = Program((*first.ops, *later), {})
        fits = taken.rows == made.rows and "hidden" not in both.inputs
        return both if fits and not isinstance(self.session, HelpedSession) else None

    def _compile(self, name: str, outputs: frozenset[str]) -> tuple[Program, Step]:
        joined = name.endswith("+memory") and self._joined(name.removesuffix("+memory"))
        program = (joined or self.programs[name]).computing(sorted(outputs))
        return program, self.session.compile(program)

    def run(
        self,
        name: str,
        inputs: Mapping[str, Any],
        outputs: Collection[str],
        widths: Mapping[str, int] | None = None,
    ) -> dict[str, NDArray[Any]]:
        """Compute only `outputs`. Inputs are arrays or lists; those not needed are ignored.

        `widths` has the outputs whose width the program leaves open.
        """
        program, step = self._compiled(name, frozenset(outputs))
        arrays, rows = {}, {}
        for key, value in program.inputs.items():
            arrays[key] = array = np.ascontiguousarray(inputs[key], value.dtype)
            rows[value.rows] = array.size // value.width
        results = {
            key: np.empty((rows[value.rows], value.width or (widths or {})[key]), value.dtype)
            for key, value in program.outputs.items()
        }
        self._execute(name, step, arrays, results)
        return results

    def _execute(self, name: str, step: Step, inputs: Arrays, outputs: Arrays) -> None:
        if (trace := tracer) is None:
            step.run(inputs, outputs)
        else:
            trace(name, step, inputs, outputs)

    def close(self) -> None:
        self._compiled.cache_clear()
        self.session.close()


def plain_step(runner: Runner, name: str, outputs: frozenset[str]) -> Step | None:
    """The compiled step, for a caller that runs it itself. None if runs must go through here."""
    is_plain = type(runner) is Runner and tracer is None
    return runner._compiled(name, outputs)[1] if is_plain else None


def offsets_of(lengths: Sequence[int]) -> NDArray[np.int32]:
    return np.array([0, *accumulate(lengths)], np.int32)


def pack_sequences(sequences: Sequence[Mapping[str, Sequence[int]]]) -> Arrays:
    """An encoder's inputs, from each sequence's `ids` and features: rows without padding."""
    lengths = [len(sequence["ids"]) for sequence in sequences]
    offsets = offsets_of(lengths)
    inputs = {
        name: np.fromiter(chain.from_iterable(sequence[name] for sequence in sequences), np.int32)
        for name in sequences[0]
    }
    positions = np.arange(offsets[-1], dtype=np.int32) - np.repeat(offsets[:-1], lengths)
    return {
        **inputs,
        "positions": positions,
        "lengths": np.repeat(lengths, lengths),
        "offsets": offsets,
        "starts": offsets[:-1],
    }


def check_sequence(program: Program, inputs: Mapping[str, Sequence[int]], length: int) -> None:
    """Refuse ids and lengths that the program's tables lack, before they share a run."""
    for name, ids in inputs.items():
        limit = program.inputs[name].limit
        if limit and ids and not 0 <= min(ids) <= max(ids) < limit:
            bad = next(i for i in ids if not 0 <= i < limit)
            kind = "Token" if name == "ids" else "Token type or feature"
            raise ValueError(f"{kind} id {bad} is out of range: the model has {limit} such ids")
    positions = program.inputs.get("positions")
    if positions and positions.limit and length > positions.limit:
        raise RuntimeError(
            f"No position encodings are defined for positions >= {positions.limit}, but got "
            f"position {length - 1}. Shorten the input, or lower the maximum length."
        )
