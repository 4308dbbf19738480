"""Ranks that `mpirun` started, through mpi4py."""

from __future__ import annotations

import atexit
import importlib
import itertools
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np
from numpy.typing import NDArray

from tolka_parallel.ranks import Ranks

T = TypeVar("T")

_log = logging.getLogger("tolka")

ABORT_PATIENCE = 60.0
"""Seconds that a rank which failed in a run waits for the others to notice. A GPU never does."""
_SPIN_SECONDS = 0.001
_LONGEST_NAP = 0.005
_ALARM_BYTES = 2048

# As Open MPI, MPICH and Intel MPI, and MVAPICH set them.
_SIZE = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE")
_RANK = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "MV2_COMM_WORLD_RANK", "PMIX_RANK")
_LOCAL_RANK = ("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "MV2_COMM_WORLD_LOCAL_RANK")

_world: _MpiRanks | None = None
_starting = threading.Lock()
_unfinished: list[object] = []
"""Transfers that were given up. MPI may still touch their buffers."""


class MpiInfo:
    """This process's place among those that `mpirun` started. Without it, there is one rank."""

    @staticmethod
    def getNRanks() -> int:  # noqa: N802
        return _world.size if _world else _announced(_SIZE) or 1

    @staticmethod
    def getCurRank() -> int:  # noqa: N802
        return _world.rank if _world else _announced(_RANK) or 0

    @staticmethod
    def getLocalRank() -> int:  # noqa: N802
        return _world.local_rank if _world else _announced(_LOCAL_RANK) or 0


def _announced(names: tuple[str, ...]) -> int | None:
    settings = (os.environ.get(name, "") for name in names)
    return next((int(setting) for setting in settings if setting.isdecimal()), None)


def world() -> Ranks:
    """All ranks. The first call waits for them."""
    global _world
    with _starting:
        if _world is None:
            mpi = _start_mpi()
            _world = _MpiRanks(mpi, mpi.COMM_WORLD.Dup(), itertools.count(step=2))
            machine = mpi.COMM_WORLD.Split_type(mpi.COMM_TYPE_SHARED)
            _world.local_rank, _world.local_size = machine.rank, machine.size
            machine.Free()
            atexit.register(_world.exit)
        return _world


def _start_mpi() -> Any:
    if _announced(_RANK) is None:
        raise ValueError(
            "tensor_parallel=True needs one process for each shard. Install Tolka with its extra "
            "'mpi', and start the program with `mpirun -np 2 python program.py`."
        )
    try:
        mpi = importlib.import_module("mpi4py.MPI")
    except (ImportError, RuntimeError) as error:
        raise ValueError(
            f"tensor_parallel=True needs mpi4py and an MPI library ({error}). "
            "Install Tolka with its extra 'mpi'."
        ) from None
    if (size := _announced(_SIZE)) not in (None, mpi.COMM_WORLD.size):
        raise ValueError(
            f"{size} ranks were started, but mpi4py sees {mpi.COMM_WORLD.size}. Use the mpirun of "
            "the library that `python -m mpi4py --mpi-lib-version` names."
        )
    if mpi.Query_thread() < mpi.THREAD_MULTIPLE:
        raise ValueError("tensor_parallel=True needs MPI started with the thread level 'multiple'")
    return mpi


def abort_at_exit() -> None:
    """End all ranks when this one exits. An orderly exit would wait for them."""
    if _world:
        importlib.import_module("mpi4py.run").set_abort_status(1)


class _Farewell(NamedTuple):
    reason: str


class _MpiRanks(Ranks):
    """Exchanges are messages from each rank to each, so a farewell can take the place of any.

    Conversations differ by tags, which are never used again: a message may stay unread.
    """

    def __init__(self, mpi: Any, messages: Any, tags: Iterator[int]) -> None:
        super().__init__(messages.rank, messages.size)
        self._mpi = mpi
        self._messages = messages
        self._sums = messages.Dup()
        self._tags = tags
        self._tag = next(tags)
        self._process = os.getpid()
        self._peers = [rank for rank in range(self.size) if rank != self.rank]
        self._departed: set[int] = set()
        self._alarm_text = bytearray(_ALARM_BYTES)
        self._alarm = messages.Irecv(self._alarm_text, mpi.ANY_SOURCE, self._tag + 1)
        self._terms = np.empty(0, np.float32)
        self._sums_are_complete = True

    def check(self) -> None:
        if self._process != os.getpid():
            raise RuntimeError("A tensor_parallel model cannot be used in a forked process")
        super().check()

    def branch(self) -> Ranks:
        self.gather("branch", None)
        return _MpiRanks(self._mpi, self._messages, self._tags)

    def sum(self, x: NDArray[Any], output: NDArray[Any]) -> None:
        if self._terms.size < x.size:
            self._terms = np.empty(x.size, np.float32)
        terms = self._terms[: x.size].reshape(x.shape)
        terms[:] = x
        request = self._sums.Iallreduce(self._mpi.IN_PLACE, terms)
        if self._mpi.Request.Waitany([request, self._alarm]):
            _unfinished.append((request, terms))
            self._sums_are_complete = False
            self._end(self._alarm_text.rstrip(b"\0").decode(errors="replace"))
        output[:] = terms

    def _exchange(self, item: T, gives_up: Callable[[], bool]) -> list[T]:
        sends = {peer: self._messages.isend(item, peer, self._tag) for peer in self._peers}
        items = {self.rank: item}
        try:
            for _ in _polling():
                for peer in self._peers:
                    if peer not in items and (message := self._messages.improbe(peer, self._tag)):
                        items[peer] = reply = message.recv()
                        if isinstance(reply, _Farewell):
                            self._departed.add(peer)
                            self._end(reply.reason)
                # A peer whose next message is here has read this one, or never will.
                if len(items) == self.size and all(
                    send.Test() or self._messages.iprobe(peer, self._tag)
                    for peer, send in sends.items()
                ):
                    break
                if gives_up():
                    self._end(self.unloaded)
        except BaseException as error:
            self.leave(self.blame(error))
            raise
        finally:
            _unfinished.extend(send for send in sends.values() if not send.Test())
        return [items[rank] for rank in range(self.size)]

    def _end(self, reason: str) -> NoReturn:
        self.leave(reason)
        raise RuntimeError(reason)

    def leave(self, reason: str) -> None:
        if self.ending:
            return
        self.ending = reason
        self._send_all(self._messages.isend, _Farewell(reason), self._tag)
        if self._alarm:
            self._alarm.Cancel()
            self._alarm.Wait()
        if self._sums_are_complete:
            self._sums.Free()

    def abandon(self, reason: str) -> None:
        if not self.ending:
            self._sums_are_complete = False
            self._send_all(self._messages.Isend, reason.encode()[:_ALARM_BYTES], self._tag + 1)
            self.leave(reason)
        for seconds in _polling():
            for peer in self._peers:
                message = self._messages.improbe(peer, self._tag)
                if message and isinstance(message.recv(), _Farewell):
                    self._departed.add(peer)
            if len(self._departed) == len(self._peers):
                return
            if seconds > ABORT_PATIENCE:
                _log.critical("%s The other ranks still wait for it, so all are ended.", reason)
                self._messages.Abort(1)

    def exit(self) -> None:
        if self._process == os.getpid() and not self._mpi.Is_finalized():
            self.leave(f"Rank {self.rank} has exited.")
            if hasattr(sys, "last_value"):  # An exception ended the program.
                abort_at_exit()

    def _send_all(self, send: Callable[..., Any], item: object, tag: int) -> None:
        requests = [send(item, peer, tag) for peer in self._peers]
        _unfinished.extend(request for request in requests if not request.Test())


def _polling() -> Iterator[float]:
    """The seconds waited so far. MPI's own waits would keep a core busy throughout."""
    started = time.monotonic()
    while True:
        yield (seconds := time.monotonic() - started)
        if seconds > _SPIN_SECONDS:
            time.sleep(min(seconds / 20, _LONGEST_NAP))
