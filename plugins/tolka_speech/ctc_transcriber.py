"""Recordings of any length to text, with a model that has a CTC head."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from tolka.checkpoint import Checkpoint
from tolka.errors import ModelError
from tolka_speech import _features
from tolka_speech._audio import SAMPLE_RATE, AudioInput, Floats, Recording, open_recording
from tolka_speech._silence import audible
from tolka_speech._spacing import is_unspaced
from tolka_speech._transcriber import OnSegment, collect, seconds, whole_text
from tolka_speech.transcript import Segment, Transcript, Word
from tolka_speech.wav2vec2 import Wav2Vec2, Wav2Vec2Bert

__all__ = ["CtcTranscriber"]

_WINDOW_SECONDS = 20
_CONTEXT_SECONDS = 2
"""At each end of a window. Only the frames between them count."""
_PAUSE_SECONDS = 0.6
_SEGMENT_SECONDS = 7
_BLANKS = ("<pad>", "[PAD]")
_NOT_TEXT = frozenset(("<s>", "</s>", *_BLANKS))
_MEL_BINS = 80


class CtcTranscriber:
    """`model` is the `Wav2Vec2` or `Wav2Vec2Bert` underneath."""

    def __init__(self, checkpoint: Checkpoint, **options: Any) -> None:
        audio, files = checkpoint.spec.audio, checkpoint.files
        assert audio
        self._reads_waves = checkpoint.family.name == "wav2vec2"
        name = "preprocessor_config.json"
        settings = files.read_json(name) if files.has(name) else {}
        problem = None
        if not checkpoint.spec.head:
            problem = "it has no CTC head. Choose a model that was fine-tuned for recognition"
        elif len(checkpoint.vocabulary) != checkpoint.spec.head.size:
            problem = "it has no vocabulary. Copy its vocab.json into its folder"
        elif settings.get("sampling_rate", SAMPLE_RATE) != SAMPLE_RATE:
            problem = "it was not trained on sound at 16 kHz"
        elif audio.channels % (1 if self._reads_waves else _MEL_BINS):
            problem = f"its input is not made of {_MEL_BINS} filter banks"
        if problem:
            raise ModelError(f"The model '{files.label}' cannot transcribe: {problem}.")
        self.model = (Wav2Vec2 if self._reads_waves else Wav2Vec2Bert)(checkpoint, **options)
        self._channels = audio.channels
        self._standardises = settings.get("do_normalize", True)
        self._texts = _token_texts(checkpoint)
        strides = [
            c.stride for c in (*audio.convolutions, *(a.convolution for a in audio.adapters))
        ]
        input_step = 1 if self._reads_waves else _features.HOP * audio.channels // _MEL_BINS
        self._frame_samples = input_step * math.prod(strides)

    def transcribe(
        self,
        audio: AudioInput,
        *,
        sample_rate: int | None = None,
        word_timestamps: bool = False,
        on_segment: OnSegment | None = None,
        progress: bool = False,
    ) -> Transcript:
        """Transcribe a file, or an array of samples. docs/speech.md describes the options."""
        with open_recording(audio, sample_rate) as recording:
            windows = (
                [segment if word_timestamps else replace(segment, words=())]
                for segment in _segments(self._words(recording))
            )
            segments = collect(recording, windows, on_segment, progress)
        return Transcript(whole_text(segments), segments, seconds(recording.position))

    def _words(self, recording: Recording) -> Iterator[Word]:
        letters: list[tuple[str, float]] = []
        start = end = 0
        previous = None
        for position, token, probability in self._frames(recording):
            text = self._texts[token] if token is not None else " "
            # A script without spaces has no mark between words, so its runs end as segments do.
            times = map(seconds, (start, end, position, position + self._frame_samples))
            is_overdue = token != previous and is_unspaced(text) and _is_break(*times)
            if letters and (text.isspace() or is_overdue):
                texts, probabilities = zip(*letters, strict=True)
                mean = sum(probabilities) / len(letters)
                yield Word(seconds(start), seconds(end), "".join(texts), mean)
                letters = []
            if text.strip():
                start, end = start if letters else position, position + self._frame_samples
                if token != previous:
                    letters.append((text, probability))
            previous = token

    def _frames(self, recording: Recording) -> Iterator[tuple[int, int | None, float]]:
        """Each frame's position, best token and its probability. Silence and the end give None."""
        step = self._frame_samples
        size = _WINDOW_SECONDS * SAMPLE_RATE // step
        context, first = _CONTEXT_SECONDS * SAMPLE_RATE // step, 0
        while len(samples := recording.peek(size * step)):
            is_last = len(samples) < size * step
            if audible(samples):
                logits = self._logits(samples)[first : None if is_last else size - context]
                shares = 1 / np.exp(logits - logits.max(axis=1, keepdims=True)).sum(axis=1)
                for index, token in enumerate(logits.argmax(axis=1).tolist()):
                    yield recording.position + (first + index) * step, token, float(shares[index])
            else:
                yield recording.position, None, 1.0
            recording.advance(len(samples) if is_last else (size - 2 * context) * step)
            first = context
        yield recording.position, None, 1.0

    def _logits(self, samples: Floats) -> Floats:
        if self._reads_waves:
            features = (_features.standardised(samples) if self._standardises else samples)[None]
        else:
            features = _features.stacked_filter_banks(samples, self._channels, _MEL_BINS)
        logits: Floats = np.asarray(self.model.encode(features[None]))[0]
        return logits


def _token_texts(checkpoint: Checkpoint) -> list[str]:
    """The blank is empty, and the mark between words is a space."""
    tokens = checkpoint.vocabulary.tokens
    texts = ["" if token in _NOT_TEXT else " " if token == "|" else token for token in tokens]
    blank = checkpoint.config.get("pad_token_id")
    return ["" if index == blank else text for index, text in enumerate(texts)]


def _is_break(start: float, end: float, next_start: float, next_end: float) -> bool:
    """Runs suit a subtitle: they end at a pause, or before they grow too long."""
    return next_start - end > _PAUSE_SECONDS or next_end - start > _SEGMENT_SECONDS


def _segments(words: Iterator[Word]) -> Iterator[Segment]:
    run: list[Word] = []
    for word in words:
        if run and _is_break(run[0].start, run[-1].end, word.start, word.end):
            yield _joined(run)
            run = []
        run.append(word)
    if run:
        yield _joined(run)


def _joined(words: list[Word]) -> Segment:
    return Segment(words[0].start, words[-1].end, " ".join(w.text for w in words), tuple(words))
