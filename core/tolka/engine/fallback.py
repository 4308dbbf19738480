"""Run the ops that a backend lacks on another, which the first calls in mid-step."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tolka.backend import Backend, Group, LoadedModel, LoadOptions, Session, Step
from tolka.engine.choice import choose_fallback
from tolka.errors import BackendUnavailableError
from tolka.program import Cache, CacheLayer, Program, Value, ops


def op_name(op: ops.Op) -> str:
    return op.name if isinstance(op, ops.Custom) else type(op).__name__


def fallbacks(backend: Backend, programs: Sequence[Program]) -> dict[ops.Op, tuple[str, Backend]]:
    """The ops that `backend` lacks, each with the backend that runs it, and that one's name."""
    lacking = [op for program in programs for op in program.ops if not backend.supports(op)]
    for op in lacking:
        shares_cache = any(isinstance(x, Cache) and not x.is_recurrent for x in op.operands())
        if shares_cache or isinstance(op, ops.Select | ops.Callback | ops.AllReduce):
            raise BackendUnavailableError(f"The backend lacks {op_name(op)}, which has no fallback")
    return {op: choose_fallback(op) for op in lacking}


def load(backend: Backend, programs: Sequence[Program], options: LoadOptions) -> LoadedModel:
    if helpers := fallbacks(backend, programs):
        return _Model(backend, {op: found for op, (_, found) in helpers.items()}, programs, options)
    return backend.load(programs, options)


class _Detached:
    """An op as a program of its own, whose inputs are the `arguments` that it had."""

    def __init__(self, op: ops.Op) -> None:
        (self._output,) = op.writes
        values = dict.fromkeys(item for item in op.operands() if isinstance(item, Value))
        # A callback's result has the rows of its first argument.
        self._arguments = tuple(sorted(values, key=lambda value: value.rows != self._output.rows))
        inputs = {v: Value(v.rows, v.width, v.dtype, str(i)) for i, v in enumerate(self._arguments)}
        output = Value(self._output.rows, self._output.width)
        self.program = Program((_renamed(op, inputs | {self._output: output}),), {"y": output})
        self._name = op_name(op)

    def callback(self, step: Step | None) -> ops.Op:
        return ops.Callback(self._output, self._name, partial(self._run, step), self._arguments)

    def _run(self, step: Step | None, *arrays: NDArray[Any]) -> NDArray[np.float32]:
        assert step, "Only a session's own programs run"
        result = np.empty((len(arrays[0]), self._output.width), np.float32)
        step.run({str(index): array for index, array in enumerate(arrays)}, {"y": result})
        return result


def _renamed(item: Any, values: Mapping[Value, Value]) -> Any:
    if isinstance(item, ops.Op | CacheLayer):
        fields = item.__dataclass_fields__.keys() & vars(item).keys()
        return replace(item, **{name: _renamed(getattr(item, name), values) for name in fields})
    if isinstance(item, tuple):
        return tuple(_renamed(each, values) for each in item)
    return values[item] if isinstance(item, Value) else item


def _replaced(program: Program, change: Callable[[ops.Op], ops.Op]) -> Program:
    return Program(tuple(map(change, program.ops)), program.outputs)


class _Model(LoadedModel):
    def __init__(
        self,
        backend: Backend,
        helpers: Mapping[ops.Op, Backend],
        programs: Sequence[Program],
        options: LoadOptions,
    ) -> None:
        self.helpers: Mapping[ops.Op, Backend | None] = helpers
        self.detached = detached = {op: _Detached(op) for op in helpers}
        own = [
            _replaced(program, lambda op: detached[op].callback(None) if op in detached else op)
            for program in programs
        ]
        self.programs: dict[Backend | None, list[Program]] = {None: own}
        """By the helper that runs them. None stands for the backend itself."""
        for op, helper in helpers.items():
            self.programs.setdefault(helper, []).append(detached[op].program)
        on_host = (
            "int8_float32" if options.compute_type.startswith("int8") else options.compute_type
        )
        with ExitStack() as loaded:
            self.models: dict[Backend | None, LoadedModel] = {}
            for key, parts in self.programs.items():
                how = replace(options, compute_type=on_host, device_index=0) if key else options
                self.models[key] = (key or backend).load(parts, how)
                loaded.callback(self.models[key].close)
            self._close = loaded.pop_all().close

    def open_session(self, threads: int) -> Session:
        return HelpedSession(self, threads)

    def close(self) -> None:
        self._close()

    def offload(self) -> bool:
        return self.models[None].offload()

    def restore(self) -> None:
        self.models[None].restore()


class HelpedSession(Session):
    def __init__(self, model: _Model, threads: int) -> None:
        self._model = model
        self._sessions = {key: each.open_session(threads) for key, each in model.models.items()}

    def compile(self, program: Program) -> Step:
        return self._sessions[None].compile(_replaced(program, self._bound))

    def _bound(self, op: ops.Op) -> ops.Op:
        if (detached := self._model.detached.get(op)) is None:
            return op
        return detached.callback(self._sessions[self._model.helpers[op]].compile(detached.program))

    def reserve(self, cache: Cache, pages: int) -> None:
        for key, programs in self._model.programs.items():
            if any(cache in program.caches for program in programs):
                self._sessions[key].reserve(cache, pages)

    def join(self, group: Group) -> None:
        self._sessions[None].join(group)

    def close(self) -> None:
        for session in self._sessions.values():
            session.close()
