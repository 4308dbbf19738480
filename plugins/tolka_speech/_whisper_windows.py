"""Decode a recording with Whisper, one window after another."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tolka import StorageView
from tolka_speech._audio import SAMPLE_RATE, Recording
from tolka_speech._features import HOP, log_mel
from tolka_speech._silence import audible
from tolka_speech._spacing import UNSPACED_LANGUAGES
from tolka_speech._whisper_text import Run, split_runs, token_texts, word_spans
from tolka_speech._whisper_tokens import TIMESTAMP_SECONDS, WhisperTokens
from tolka_speech.transcript import Segment, Word
from tolka_speech.whisper import Whisper

# The thresholds of Radford et al., "Robust Speech Recognition via Large-Scale Weak Supervision".
_MAX_COMPRESSION = 2.4
_MIN_LOG_PROB = -1.0
_NO_SPEECH = 0.6
_MAX_CONTEXT_TEMPERATURE = 0.5

_LEAD_IN = SAMPLE_RATE // 5
"""The silence that is kept before a window's first sound."""


@dataclass(frozen=True)
class Options:
    translate: bool
    word_timestamps: bool
    beam_size: int
    temperatures: Sequence[float]
    use_context: bool
    hint: list[int]


@dataclass(frozen=True)
class _Attempt:
    tokens: list[int]
    temperature: float
    mean_log_prob: float
    repeats_itself: bool
    no_speech_prob: float

    @property
    def is_not_speech(self) -> bool:
        return self.no_speech_prob > _NO_SPEECH and self.mean_log_prob < _MIN_LOG_PROB

    @property
    def is_sound(self) -> bool:
        return not self.repeats_itself and self.mean_log_prob >= _MIN_LOG_PROB


class Transcription:
    """One recording's way through the model, a window at a time."""

    def __init__(
        self, model: Whisper, special: WhisperTokens, options: Options, language: str | None
    ) -> None:
        spec = model.engine.checkpoint.spec
        positions = model.engine.programs["decoder"].inputs["positions"].limit
        assert spec.audio
        assert positions
        self.language = language
        self.language_probability: float | None = None
        self._model, self._special, self._options = model, special, options
        self._frames = 2 * spec.audio.position_count
        self._positions = positions
        self._context: list[int] = []

    @property
    def _is_spaced(self) -> bool:
        return self._options.translate or self.language not in UNSPACED_LANGUAGES

    def windows(self, recording: Recording) -> Iterator[list[Segment]]:
        while len(samples := recording.peek(self._frames * HOP)):
            # Whisper invents text for silence, and must begin within a window's first second.
            sound = audible(samples)
            if not sound or sound.start > SAMPLE_RATE:
                recording.advance(sound.start - _LEAD_IN if sound else len(samples))
                yield []
                continue
            encoded = self._model.encode(log_mel(samples, self._model.n_mels, self._frames)[None])
            segments, done = self._segments(encoded, len(samples), sound.stop, recording.position)
            recording.advance(done)
            yield segments

    def _segments(
        self, encoded: StorageView, length: int, sound_stop: int, position: int
    ) -> tuple[list[Segment], int]:
        """A window's segments, and the number of samples that they account for."""
        is_guess = self.language is None
        if is_guess:
            token, self.language_probability = self._model.detect_language(encoded)[0][0]
            self.language = token.strip("<|>")
        attempt = self._decode(encoded)
        if attempt.is_not_speech:
            if is_guess:
                self.language = self.language_probability = None
            return [], length
        runs, done = split_runs(self._special, attempt.tokens, length / SAMPLE_RATE)
        runs = [
            run for run in runs if run.start * SAMPLE_RATE < sound_stop and self._text(run.tokens)
        ]
        self._remember(runs, attempt)
        offset, done_samples = position / SAMPLE_RATE, round(done * SAMPLE_RATE)
        words: list[tuple[Word, ...]] = [()] * len(runs)
        if self._options.word_timestamps and runs:
            words = self._words(encoded, runs, min(done_samples, sound_stop) // HOP, offset)
        segments = [
            Segment(_time(offset + run.start), _time(offset + run.end), self._text(run.tokens))
            for run in runs
        ]
        return list(map(_with_words, segments, words)), done_samples

    def _task(self) -> list[int]:
        special = self._special
        if not special.is_multilingual:
            return [special.start]
        names = [self.language, "translate" if self._options.translate else "transcribe"]
        return [special.start, *(special.vocabulary.id(f"<|{name}|>") for name in names)]

    def _text(self, tokens: Sequence[int]) -> str:
        return " ".join("".join(token_texts(self._special, tokens)).split())

    def _remember(self, runs: list[Run], attempt: _Attempt) -> None:
        if not self._options.use_context or attempt.temperature > _MAX_CONTEXT_TEMPERATURE:
            self._context = []
            return
        for run in runs:
            start, end = (self._special.timestamps[round(t / TIMESTAMP_SECONDS)] for t in run[:2])
            self._context += [start, *run.tokens, end]
        del self._context[: -self._positions]

    def _prompt(self) -> list[int]:
        """Earlier text may take half of the positions. The user's hint takes precedence."""
        room = self._positions // 2 - 1
        hint = self._options.hint[-room:]
        earlier = hint + self._context[max(0, len(self._context) - (room - len(hint))) :]
        if not earlier:
            return self._task()
        return [self._special.vocabulary.id("<|startofprev|>"), *earlier, *self._task()]

    def _decode(self, encoded: StorageView) -> _Attempt:
        """Raise the temperature until the text is likely and does not loop, or take the best."""
        attempts = []
        for temperature in self._options.temperatures:
            attempts.append(attempt := self._attempt(encoded, temperature))
            if attempt.is_sound or attempt.is_not_speech:
                return attempt
        best = max(
            attempts, key=lambda attempt: (not attempt.repeats_itself, attempt.mean_log_prob)
        )
        # Text that failed every test must not lead the next window astray.
        return replace(best, temperature=math.inf)

    def _attempt(self, encoded: StorageView, temperature: float) -> _Attempt:
        width = self._options.beam_size
        search: dict[str, Any] = {"beam_size": width}
        if temperature:
            # A fixed seed makes a recording's transcript repeatable.
            search = {"beam_size": 1, "num_hypotheses": width, "sampling_topk": 0, "seed": 0}
        [result] = self._model.generate(
            encoded,
            [self._prompt()],
            max_length=self._positions,
            return_scores=True,
            return_no_speech_prob=True,
            sampling_temperature=temperature,
            **search,
        )
        tokens = result.sequences_ids[0]
        text = self._text([token for token in tokens if token < self._special.end]).encode()
        return _Attempt(
            tokens,
            temperature,
            result.scores[0] * max(1, len(tokens)) / (len(tokens) + 1),
            len(text) > _MAX_COMPRESSION * len(zlib.compress(text)),
            result.no_speech_prob,
        )

    def _words(
        self, encoded: StorageView, runs: list[Run], frames: int, offset: float
    ) -> list[tuple[Word, ...]]:
        tokens = [token for run in runs for token in run.tokens]
        [aligned] = self._model.align(encoded, self._task(), [tokens], max(2, frames))
        entered = dict(reversed(aligned.alignments))
        times = [_time(offset + entered[i] * TIMESTAMP_SECONDS) for i in range(len(tokens) + 1)]
        words, first = [], 0
        for run in runs:
            texts, own = token_texts(self._special, run.tokens), []
            for span in word_spans(texts, spaced=self._is_spaced):
                start, stop = first + span.start, first + span.stop
                # The pause after a word falls to its punctuation.
                spoken = [i for i in span if not texts[i] or any(map(str.isalnum, texts[i]))]
                end = times[first + spoken[-1] + 1 if spoken else stop]
                text = "".join(texts[span.start : span.stop]).strip()
                probability = float(np.mean(aligned.text_token_probs[start:stop]))
                own.append(Word(times[start], end, text, probability))
            words.append(tuple(own))
            first += len(run.tokens)
        return words


def _time(value: float) -> float:
    return round(value, 3)


def _with_words(segment: Segment, words: tuple[Word, ...]) -> Segment:
    """The words' times are the finer ones, except that the first absorbs the pause before it."""
    if not words:
        return segment
    first = words[0]
    if first.start < segment.start < first.end:
        first = replace(first, start=segment.start)
    return Segment(first.start, words[-1].end, segment.text, (first, *words[1:]))
