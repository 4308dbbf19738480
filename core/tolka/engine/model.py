"""The constructor and properties that all model classes share."""

from __future__ import annotations

import logging
import operator
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO, NoReturn

from tolka.checkpoint import Checkpoint
from tolka.checks import FilePath, SignedInt, checked, is_list, is_list_of
from tolka.engine.engine import Engine, Placement
from tolka.engine.loading import read_checkpoint
from tolka.plugin import registry

_log = logging.getLogger("tolka")


class _ComputeTypeError(TypeError, ValueError):
    """Programs written for CTranslate2 catch the first, and those for Tolka the second."""


class Model(ABC):
    @checked
    def __init__(
        self,
        model_path: str | os.PathLike[str] | Checkpoint,
        device: str = "cpu",
        *,
        device_index: int | Sequence[int] = 0,
        compute_type: str | Mapping[str, str] = "default",
        inter_threads: int = 1,
        intra_threads: int = 0,
        max_queued_batches: SignedInt = 0,
        flash_attention: bool = False,
        tensor_parallel: bool = False,
        files: Mapping[str, bytes | BinaryIO] | None = None,
        backend: str | None = None,
        draft_model: FilePath | None = None,
    ) -> None:
        """Load a model folder or a Hugging Face `owner/name`.

        `inter_threads` workers share one copy of the weights, and each has `intra_threads` threads.
        Attention is always tiled, so `flash_attention` changes nothing.
        With `tensor_parallel`, each process that `mpirun` started holds a shard of the model.
        `draft_model` is a smaller model with the same vocabulary, for speculative decoding.
        """
        names: list[object] = [compute_type]
        if isinstance(compute_type, Mapping):
            names = [*compute_type, *compute_type.values()]
        if not is_list_of(str, names):
            raise _ComputeTypeError(
                f"incompatible constructor arguments. Invalid compute type: {compute_type!r}. "
                "compute_type must be a string, or a dictionary of them by device."
            )
        given: Any = device_index
        indices = [operator.index(index) for index in (given if is_list(given) else [given])]
        if not indices or not 1 <= inter_threads <= 1024 or intra_threads > 1024:
            raise ValueError("A model needs a device index, and from 1 to 1024 workers and threads")
        self._tensor_parallel = tensor_parallel
        engine_type = Engine
        if tensor_parallel:
            engine_type = registry().exports["engines.tensor_parallel"].get()
        checkpoint = (
            model_path if isinstance(model_path, Checkpoint) else read_checkpoint(model_path, files)
        )
        self.check_checkpoint(checkpoint)
        device = device.lower()
        placement = Placement(
            device, indices, compute_type, inter_threads, intra_threads, max_queued_batches, backend
        )
        draft = None if draft_model is None else read_checkpoint(draft_model)
        self.engine = engine_type(checkpoint, placement, draft)
        _log.info(
            "Loaded model %s on device %s: backend %s (%s), compute type %s, %d x %d threads",
            checkpoint.files.label,
            self.device,
            self.backend,
            self.engine.choice.capabilities.instruction_set,
            self.compute_type,
            self.engine.worker_count,
            self.engine.threads,
        )

    def __getstate__(self) -> NoReturn:
        raise TypeError(
            "A loaded model cannot be pickled or copied. Threads may share it; to use it in "
            "another process, pass its path and load it there."
        )

    @abstractmethod
    def check_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Raise if the checkpoint is not of this class's kind."""

    @property
    def device(self) -> str:
        return self.engine.device

    @property
    def device_index(self) -> list[int]:
        return list(self.engine.placement.device_indices)

    @property
    def compute_type(self) -> str:
        """The compute type that really runs."""
        return self.engine.compute_type

    @property
    def backend(self) -> str:
        return self.engine.choice.name

    @property
    def tensor_parallel(self) -> bool:
        return self._tensor_parallel

    @property
    def model_is_loaded(self) -> bool:
        return self.engine.is_loaded

    @property
    def num_queued_batches(self) -> int:
        return self.engine.queued_batches

    @property
    def num_active_batches(self) -> int:
        """Queued batches and running ones."""
        return self.engine.active_batches

    def unload_model(self, to_cpu: bool = False) -> None:
        """Free the model's memory. Nothing happens while it is busy.

        With `to_cpu`, a GPU's weights wait in the host's memory, and `load_model` reads no file.
        """
        if not (to_cpu and self.device == "cpu"):
            self.engine.unload(to_host=to_cpu)

    def load_model(self, keep_cache: bool = False) -> None:
        """Read the model again after `unload_model`. Its weights may have been replaced."""
        self.engine.load()
