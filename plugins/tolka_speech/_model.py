"""What the speech model classes share."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tolka import StorageView
from tolka.checkpoint import Checkpoint
from tolka.engine import Model, wait
from tolka_speech._audio import Floats
from tolka_speech._encoder import Encoder


class SpeechModel(Model):
    _family: str

    def check_checkpoint(self, checkpoint: Checkpoint) -> None:
        if checkpoint.family.name != self._family:
            raise ValueError(
                f"The model '{checkpoint.files.label}' is not a {type(self).__name__} model: "
                f"its family is '{checkpoint.family.name}'"
            )

    @property
    def num_workers(self) -> int:
        return self.engine.worker_count

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self.engine.checkpoint, self.device)

    def _encode(self, batch: Floats) -> StorageView:
        """From [batch, time, channels]. Each recording is a job of its own."""
        spec = self.engine.checkpoint.spec
        width = spec.head.size if spec.head and not spec.decoder else self._encoder.spec.width
        length = self._encoder.spec.output_length(batch.shape[1])
        if not (len(batch) and length):
            return StorageView(np.zeros((len(batch), length, width), np.float32))
        jobs = [partial(self._encoder.encode, frames) for frames in batch]
        results = wait(self.engine.submit(jobs, [length] * len(jobs)))
        return StorageView(np.stack(results) if len(results) > 1 else results[0][None])


def as_batch(features: Any) -> Floats:
    """A float32 array with three dimensions, from a `StorageView` or an array."""
    array = np.asarray(features)
    if array.dtype.kind != "f":
        kind = array.dtype if hasattr(features, "shape") else type(features).__name__
        raise TypeError(f"features must be a StorageView or an array of floats, not {kind}")
    if array.ndim != 3:
        raise ValueError(
            f"Expected input features to have 3 dimensions, but got {array.ndim} instead"
        )
    array = array.astype(np.float32, copy=False)
    if not np.isfinite(array).all():
        raise ValueError("The features hold NaN or infinity. Check the audio and their extraction.")
    return array


def invalid_shape(shape: Sequence[int], expected: str) -> ValueError:
    return ValueError(f"Invalid input features shape: expected {expected}, but got {list(shape)}")


def softmax(logits: Floats) -> NDArray[np.float64]:
    weights = np.exp(logits - logits.max(), dtype=np.float64)
    return np.asarray(weights / weights.sum())
