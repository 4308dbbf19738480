"""A checkpoint on a device, with its workers."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, TypeVar

from tolka.backend import LoadedModel, LoadOptions
from tolka.checkpoint import Checkpoint
from tolka.engine import fallback
from tolka.engine.caches import Caches
from tolka.engine.cancellation import watch
from tolka.engine.choice import (
    HOST,
    choose_backend_and_type,
    choose_cache_bounds,
    choose_compute_type,
    choose_threads,
)
from tolka.engine.drafting import DraftModel, check_draft
from tolka.engine.host import core_groups
from tolka.engine.jobs import Job
from tolka.engine.loading import build_programs, read_again
from tolka.engine.lookup import PromptLookup
from tolka.engine.prefixes import choose_prefix_bytes
from tolka.engine.queue import MAX_HYPOTHESES, Batch
from tolka.engine.resources import Resources
from tolka.engine.runner import Runner
from tolka.engine.scheduler import Drafter, Scheduler
from tolka.engine.workers import Workers, unloaded
from tolka.program import Program

T = TypeVar("T")
CALLER: ContextVar[Hashable] = ContextVar("caller", default=None)
"""The `caller` of calls that name none."""

_ACCELERATOR_ROW_FACTOR = 8
"""It takes this many times more rows to fill a device that has memory of its own."""


@dataclass(frozen=True)
class Placement:
    """Where and how a model runs. The fields mean what the model classes' arguments do."""

    device: str = "cpu"
    device_indices: Sequence[int] = (0,)
    compute_type: str | Mapping[str, str] = "default"
    inter_threads: int = 1
    intra_threads: int = 0
    max_queued_batches: int = 0
    backend: str | None = None


class Engine:
    def __init__(
        self, checkpoint: Checkpoint, placement: Placement, draft: Checkpoint | None = None
    ) -> None:
        """`draft` is a smaller model that drafts the next tokens."""
        self.checkpoint = checkpoint
        self.placement = placement
        self.draft = draft
        self._prepare()
        self._resources = Resources()
        self._is_stale = False
        """Its files may have changed since they were read."""
        weakref.finalize(self, self._resources.free).atexit = False
        self.load()

    def _prepare(self) -> None:
        """Make the choices and the programs. No weight is read yet."""
        checkpoint, placement, draft = self.checkpoint, self.placement, self.draft
        if draft:
            check_draft(checkpoint, draft)
        self.choice, self.compute_type = choose_backend_and_type(
            placement.device,
            placement.backend,
            placement.device_indices,
            placement.compute_type,
            checkpoint.saved_type,
        )
        self.device = self.choice.backend.device
        self.worker_count = len(placement.device_indices) * placement.inter_threads
        self.threads, _ = choose_threads(placement.intra_threads, self.worker_count)
        self._prefix_bytes = choose_prefix_bytes() // self.worker_count
        limit = placement.max_queued_batches or 4 * self.worker_count
        self._max_queued_batches = limit if limit > 0 else None
        self._build()

    def _build(self) -> None:
        self.programs = build_programs(self.checkpoint, self.compute_type)
        if draft := self.draft:
            wanted = "auto" if self.compute_type == "int4" else self.placement.compute_type
            self._draft_type = choose_compute_type(wanted, draft.saved_type, self.choice)
            self._draft_programs = build_programs(draft, self._draft_type)

    @property
    def is_loaded(self) -> bool:
        return bool(self._resources.models)

    @property
    def queued_batches(self) -> int:
        return workers.queued_batches if (workers := self._resources.workers) else 0

    @property
    def active_batches(self) -> int:
        return workers.active_batches if (workers := self._resources.workers) else 0

    def load(self) -> None:
        with self._resources.lock:
            self._load_weights()
            self._workers()

    def unload(self, to_host: bool = False) -> None:
        """Free the weights and caches, unless work is in flight. `to_host` keeps a copy there."""
        self._resources.free(unless_busy=True, to_host=to_host)

    def submit(
        self,
        jobs: Sequence[Job],
        lengths: Sequence[int],
        max_batch_size: int = 0,
        batch_type: str = "examples",
        *,
        caller: Hashable = None,
    ) -> list[Future[Any]]:
        """Queue jobs, longest first, and give their futures in the caller's order.

        `max_batch_size` bounds what a worker runs at once. Cancelling a future ends its job.
        Calls take turns, and wait while the queue is full. Calls that name a `caller` share its
        turn and never wait, so that caller must bound its own work.
        """
        workers = self._workers()
        if workers.on_worker_thread:
            raise RuntimeError("A callback cannot call the model that is running it")
        futures: list[Future[Any]] = [workers.future() for _ in jobs]
        watch(futures)
        batches = [
            Batch(deque((jobs[i], futures[i]) for i in group), [futures[i] for i in group], limit)
            for group, limit in _batches(lengths, max_batch_size, batch_type)
        ]
        try:
            if batches:
                workers.submit(batches, CALLER.get() if caller is None else caller)
        except BaseException:
            _cancel(futures)
            raise
        for future in futures:
            # Pending work keeps the engine alive, even if the caller drops the model.
            _keep_alive(self, future)
        return futures

    def call(self, function: Callable[[Runner], T]) -> T:
        """Run `function` on a worker, and wait for its result."""
        result: T = wait(self.submit([function], [0], caller=object()))[0]
        return result

    def _load_weights(self) -> None:
        if self.is_loaded:
            return
        resources = self._resources
        models, drafts = resources.offloaded
        for model in (*models, *drafts):
            model.restore()
        if self._is_stale and not models:
            checkpoint = read_again(self.checkpoint)
            wanted = self.placement.compute_type
            self.compute_type = choose_compute_type(wanted, checkpoint.saved_type, self.choice)
            self.checkpoint, self.draft = checkpoint, self.draft and read_again(self.draft)
            self._build()
        self._is_stale = True
        models = models or self._load(self.checkpoint, self.programs, self.compute_type)
        if self.draft and not drafts:
            drafts = self._load(self.draft, self._draft_programs, self._draft_type)
        resources.models, resources.drafts, resources.offloaded = models, drafts, ([], [])

    def _load(
        self, checkpoint: Checkpoint, programs: Mapping[str, Program], compute_type: str
    ) -> list[LoadedModel]:
        indices, threads = self.placement.device_indices, self.threads * self.worker_count
        models = {
            index: fallback.load(
                self.choice.backend,
                list(programs.values()),
                LoadOptions(compute_type, index, threads, checkpoint.files.label),
            )
            for index in dict.fromkeys(indices)
        }
        return [models[index] for index in indices]

    def _workers(self) -> Workers:
        resources = self._resources
        with resources.lock:
            if not self.is_loaded:
                raise unloaded()
            if resources.workers is None:
                resources.workers = self._start_workers()
            return resources.workers

    def _start_workers(self) -> Workers:
        resources, each = self._resources, self.placement.inter_threads
        bounds = choose_cache_bounds(self.choice.backend, self.placement.device_indices, each)
        schedulers = [
            self._scheduler_factory(*replica)()
            for replica in zip_longest(resources.models, resources.drafts, bounds)
            for _ in range(each)
        ]
        cpus = core_groups(self.worker_count, self.threads) if self.device == HOST else []
        return Workers(schedulers, self._max_queued_batches, cpus)

    def _runner(self, programs: Mapping[str, Program], model: LoadedModel) -> Runner:
        return Runner(programs, model.open_session(self.threads))

    def _scheduler_factory(
        self, model: LoadedModel, draft: LoadedModel | None, cache_bytes: int
    ) -> Callable[[], Scheduler]:
        """Open one worker's sessions. The result does not keep the engine alive."""
        backend, prefix_bytes = self.choice.backend, self._prefix_bytes
        is_host = backend.free_memory(self.placement.device_indices[0]) is None
        factor = 1 if is_host else _ACCELERATOR_ROW_FACTOR
        main = self._runner(self.programs, model), self.compute_type
        small = draft and (self._runner(self._draft_programs, draft), self._draft_type)

        def scheduler(
            runner: Runner, compute_type: str, share: float, drafter: Drafter
        ) -> Scheduler:
            bounds = int(cache_bytes * share), int(prefix_bytes * share)
            caches = Caches(runner, backend.cache_encoding(compute_type), *bounds)
            return Scheduler(runner, caches, drafter, factor)

        if not small:
            return lambda: scheduler(*main, 1, PromptLookup())
        return lambda: scheduler(*main, 0.75, DraftModel(scheduler(*small, 0.25, PromptLookup())))


def wait(futures: Sequence[Future[T]]) -> list[T]:
    """All results. An error or Ctrl-C cancels the rest, which stops them within a step."""
    try:
        return [future.result() for future in futures]
    except BaseException:
        _cancel(futures)
        raise


def _cancel(futures: Sequence[Future[Any]]) -> None:
    for future in futures:
        future.cancel()


def _keep_alive(engine: Engine, future: Future[Any]) -> None:
    held = [engine]
    future.add_done_callback(lambda _: held.clear())


def _batches(
    lengths: Sequence[int], max_batch_size: int, batch_type: str
) -> Iterator[tuple[list[int], int]]:
    """Indices in batches, longest first, each with the number of its examples that fit at once."""
    if batch_type not in ("examples", "tokens"):
        raise ValueError(f"Invalid batch type: {batch_type}. Choose 'examples' or 'tokens'")
    order = sorted(range(len(lengths)), key=lambda i: -lengths[i])
    start = 0
    while start < len(order):
        size = max_batch_size
        if size and batch_type == "tokens":
            size = max(1, size // max(1, lengths[order[start]]))
        yield order[start : start + (size or len(order))], size or MAX_HYPOTHESES
        start += size or len(order)
