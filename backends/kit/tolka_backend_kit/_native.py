"""Drive any C library that implements `tolka_backend.h`, with one call per step."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tolka.backend.interface import (
    Arrays,
    Backend,
    Capabilities,
    Group,
    LoadedModel,
    LoadOptions,
    Session,
    Step,
)
from tolka.lazy import cached_property
from tolka.program import Cache, Matrix, Program, ops
from tolka.weights import Weight
from tolka_backend_kit.abi import Library, constant, ffi
from tolka_backend_kit.fusion import fuse
from tolka_backend_kit.lowering import LoweredProgram, c_name
from tolka_backend_kit.packing import Packer

__all__ = ["NativeBackend"]


class NativeBackend(Backend):
    """A backend package subclasses this, and gives it the path of its library."""

    compute_types: frozenset[str]
    _adds_in_place = False
    """Its products may overwrite their residuals, which the ABI does not ask of a library."""

    def __init__(self, library: Path) -> None:
        self.library_path = library

    @cached_property
    def _library(self) -> Library:
        return Library(self.library_path)

    def probe(self) -> Capabilities:
        found = ffi.new("tolka_capabilities *")
        self._library.check(self._library.table.probe(found))
        name, reason = (ffi.string(text).decode() for text in (found.instruction_set, found.reason))
        return Capabilities(self.compute_types, name, reason, found.device_count)

    def supports(self, op: ops.Op) -> bool:
        if (ask := self._supports) is None:
            return super().supports(op)
        if isinstance(op, ops.Custom):
            return ask("kernel" if op.kernel else op.name)
        return ask(c_name(type(op).__name__))

    @cached_property
    def _supports(self) -> Callable[[str], bool] | None:
        function = self._library.extension("supports")
        return function and cache(lambda name: bool(function(name.encode())))

    def load(self, programs: Sequence[Program], options: LoadOptions) -> LoadedModel:
        return self.load_delegating(programs, options, ffi.NULL, {})

    def load_delegating(
        self,
        programs: Sequence[Program],
        options: LoadOptions,
        product: Any,
        delegated: Mapping[Matrix, bool],
    ) -> LoadedModel:
        """A vendor's `product` multiplies these matrices. Each maps to whether it is looked up."""
        model = self._create_model(programs, options)
        model.adds_in_place = self._adds_in_place
        loader = NativeSession(model, options.threads)
        try:
            packer = Packer(
                self._library,
                loader.handle,
                options.compute_type,
                self.probe().instruction_set,
                options.label,
                options.threads,
            )
            items = dict.fromkeys(item for program in programs for item in program.weights)
            model.weights, model.mapped = packer.load(list(items)), packer.mapped
            delegate = self._library.table.delegate_weight
            for matrix, is_looked_up in delegated.items():
                handle = model.weights[matrix]
                self._library.check(delegate(loader.handle, handle, product, is_looked_up))
        except BaseException:
            # The traceback would hold on to the memory, whose lack may be the very error.
            loader.close()
            model.close()
            raise
        loader.close()
        return model

    def _create_model(self, programs: Sequence[Program], options: LoadOptions) -> NativeModel:
        return NativeModel(
            self._library, programs, options, self.cache_encoding(options.compute_type)
        )


def library_of(backend: NativeBackend) -> Library:
    return backend._library


class _Lifetime:
    """Frees a C object once: after all that was made from it, and at the latest with `owner`.

    The garbage collector alone would keep no order within a cycle.
    """

    def __init__(
        self, owner: object, destroy: Callable[[], None], parent: _Lifetime | None = None
    ) -> None:
        self._destroy = destroy
        self._parent = parent
        self._children: set[_Lifetime] = set()
        self.end = weakref.finalize(owner, self._free)
        self.end.atexit = False
        if parent:
            parent._children.add(self)

    def check(self) -> None:
        if not self.end.alive:
            raise RuntimeError("The model was unloaded")

    def _free(self) -> None:
        for child in list(self._children):
            child.end()
        self._destroy()
        if self._parent:
            self._parent._children.discard(self)


def _destroyer(library: Library, name: str, handle: Any) -> Callable[[], None]:
    process = os.getpid()

    def destroy() -> None:
        # A forked child has none of a session's threads to stop.
        if name != "session" or process == os.getpid():
            getattr(library.table, f"destroy_{name}")(handle)

    return destroy


class NativeModel(LoadedModel):
    def __init__(
        self, library: Library, programs: Sequence[Program], options: LoadOptions, caches_in: str
    ) -> None:
        self.library = library
        self.handle = library.create("create_model", "tolka_model", options.device_index)
        self.caches_in = caches_in
        self.cache_encoding = constant("tolka_encoding", f"TOLKA_{caches_in}")
        self.weights: dict[Weight | Matrix, Any] = {}
        self.mapped: list[Any] = []
        self.adds_in_place = False
        caches = dict.fromkeys(cache for program in programs for cache in program.caches)
        self.caches = {cache: number for number, cache in enumerate(caches, 1)}
        self.lifetime = _Lifetime(self, _destroyer(library, "model", self.handle))

    def open_session(self, threads: int) -> Session:
        return NativeSession(self, threads)

    def close(self) -> None:
        self.lifetime.end()
        self.mapped = []


class NativeSession(Session):
    def __init__(self, model: NativeModel, threads: int) -> None:
        model.lifetime.check()
        self.model = model
        self.library = library = model.library
        self.handle = library.create("create_session", "tolka_session", model.handle, threads)
        self.lifetime = _Lifetime(self, _destroyer(library, "session", self.handle), model.lifetime)
        self.host_group: Group | None = None

    def compile(self, program: Program) -> Step:
        self.lifetime.check()
        return NativeStep(self, fuse(program))

    def reserve(self, cache: Cache, pages: int) -> None:
        self.lifetime.check()
        model = self.model
        if cache.is_recurrent:
            reserve = self.library.extension("reserve_states")
            self.library.check(reserve(self.handle, model.caches[cache], cache.width, pages))
            return
        slots = model.caches[cache], cache.stored_width(model.caches_in), model.cache_encoding
        self.library.check(self.library.table.reserve(self.handle, *slots, pages))

    def rehearse(self, threads: int) -> Any:
        """Start a `tolka_rehearsal` and return it, or None if the library has none. 0 ends it."""
        self.lifetime.check()
        if (rehearse := self.library.optional("tolka_rehearse")) is None:
            return None
        totals = ffi.new("tolka_rehearsal *", [threads]) if threads else ffi.NULL
        self.library.check(rehearse(self.handle, totals))
        self._rehearsal = totals  # The library writes to it.
        return totals

    def join(self, group: Group) -> None:
        self.lifetime.check()
        table = self.library.table
        if table.join_group == ffi.NULL:
            self.host_group = group
            return
        group_id = ffi.new("tolka_group_id *")
        if group.rank == 0:
            self.library.check(table.create_group_id(group_id))
        ffi.buffer(group_id)[:] = group.broadcast(bytes(ffi.buffer(group_id)))
        self.library.check(table.join_group(self.handle, group_id, group.rank, group.size))

    def close(self) -> None:
        self.lifetime.end()


class NativeStep(Step):
    def __init__(self, session: NativeSession, program: Program) -> None:
        library, model = session.library, session.model
        self.program = program
        self._session = session
        self._lowered = LoweredProgram(
            program,
            model.weights,
            model.caches,
            model.cache_encoding,
            session.host_group,
            model.adds_in_place,
        )
        handle, struct = ffi.new("tolka_step **"), self._lowered.struct
        if customs := self._lowered.customs:
            library.check(library.extension("compile")(session.handle, struct, customs, handle))
        else:
            library.check(library.table.compile(session.handle, struct, handle))
        self._handle = handle[0]
        _Lifetime(self, _destroyer(library, "step", self._handle), session.lifetime)
        self._inputs = [(name, v.width, np.dtype(v.dtype)) for name, v in program.inputs.items()]
        self._outputs = [(name, np.dtype(v.dtype)) for name, v in program.outputs.items()]

    def run(self, inputs: Arrays, outputs: Arrays, seconds: NDArray[Any] | None = None) -> None:
        buffers = [_buffer(inputs[name], width, dtype) for name, width, dtype in self._inputs]
        buffers += [_buffer(outputs[n], outputs[n].shape[1], dtype) for n, dtype in self._outputs]
        timings = ffi.NULL
        if seconds is not None:
            timings = ffi.from_buffer(f"double[{len(self.program.ops)}]", seconds)
        self.lend(lambda table, session, step: table.run(session, step, buffers, timings))

    def lend(self, run: Callable[[Any, Any, Any], int]) -> None:
        """`run` gets the library's table, the session and the step, and returns a status."""
        session = self._session
        session.lifetime.check()
        status = run(session.library.table, session.handle, self._handle)
        if self._lowered.callback_errors:
            raise self._lowered.callback_errors.pop()
        session.library.check(status)


def _buffer(array: Any, width: int, dtype: np.dtype[Any]) -> tuple[Any, int, int, int]:
    rows = array.size // width if width else len(array)
    if array.dtype != dtype or rows * width != array.size or not array.flags.aligned:
        raise ValueError(f"A step needs aligned {dtype} in rows of {width}, not {array.dtype}")
    return ffi.from_buffer(array), rows, width, width
