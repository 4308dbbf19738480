"""Wav2Vec2 and Wav2Vec2-BERT, on arrays."""

from __future__ import annotations

from numpy.typing import ArrayLike

from tolka import StorageView
from tolka_speech._model import SpeechModel, as_batch, invalid_shape


class _FrameModel(SpeechModel):
    def encode(self, features: StorageView | ArrayLike, to_cpu: bool = False) -> StorageView:
        """[batch, frames, tokens] logits where the model has a CTC head, else hidden states.

        The result is always in the host's memory, which is what `to_cpu` asks for.
        """
        array, spec = as_batch(features), self._encoder.spec
        batch = array.transpose(0, 2, 1) if spec.convolutions else array
        if batch.shape[2] != spec.channels:
            axes = f"{spec.channels}, samples" if spec.convolutions else f"frames, {spec.channels}"
            raise invalid_shape(array.shape, f"[batch, {axes}]")
        return self._encode(batch)


class Wav2Vec2(_FrameModel):
    """Reads [batch, 1, samples]: waveforms at 16 kHz, normalised as the model was trained."""

    _family = "wav2vec2"


class Wav2Vec2Bert(_FrameModel):
    """Reads [batch, frames, 160]: pairs of filter-bank frames."""

    _family = "wav2vec2-bert"
