"""Decode a recording's windows with Whisper."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tolka_speech._audio import Floats
from tolka_speech._clips import CHUNK, Clip
from tolka_speech._features import HOP, log_mel
from tolka_speech._model import softmax
from tolka_speech._phrases import Phrase, Piece, compression_ratio, crosses_long_pause, snapped
from tolka_speech._recognizer import Pass, Recognizer
from tolka_speech._spacing import UNSPACED_LANGUAGES
from tolka_speech._whisper_text import Run, split_runs, token_texts, word_spans
from tolka_speech._whisper_tokens import TIMESTAMP_SECONDS, WhisperTokens
from tolka_speech.transcript import Segment
from tolka_speech.whisper import Whisper, WhisperGenerationResult

# The thresholds of Radford et al., "Robust Speech Recognition via Large-Scale Weak Supervision".
_MAX_COMPRESSION = 2.4
_MIN_LOG_PROB = -1.0
_NO_SPEECH = 0.6
_MAX_CONTEXT_TEMPERATURE = 0.5

_FILL = 0.94
"""Of a window. Whisper leaves out a last sentence that the window's end may have cut."""
_BATCH_SIZE = 16
_LIKELY, _SURE = 0.5, 0.9
"""Probabilities of a language."""
_TELLING_SECONDS = 3
"""Less speech than this cannot settle the language."""
_log = logging.getLogger("tolka")


@dataclass(frozen=True)
class Options:
    language: str | None
    multilingual: bool
    translate: bool
    beam_size: int
    temperatures: Sequence[float]
    use_context: bool
    hint: list[int]


@dataclass(frozen=True)
class _Attempt:
    runs: list[Run]
    details: Segment

    @property
    def is_not_speech(self) -> bool:
        return self.details.no_speech_prob > _NO_SPEECH and self.details.avg_logprob < _MIN_LOG_PROB


@dataclass
class _Window:
    clip: Clip
    encoded: Floats
    language: str | None
    attempts: list[_Attempt] = field(default_factory=list)


def _merit(details: Segment) -> tuple[bool, float]:
    """Text that does not loop comes first, and then the likelier."""
    return details.compression_ratio <= _MAX_COMPRESSION, details.avg_logprob


def _is_sound(details: Segment) -> bool:
    return _merit(details) >= (True, _MIN_LOG_PROB)


class WhisperRecognizer(Recognizer):
    def __init__(
        self, model: Whisper, special: WhisperTokens, options: Options, word_timestamps: bool
    ) -> None:
        super().__init__(word_timestamps)
        spec = model.engine.checkpoint.spec
        positions = model.engine.programs["decoder"].inputs["positions"].limit
        assert spec.audio
        assert positions
        self._model, self._special, self._options = model, special, options
        self._frames, self._positions = 2 * spec.audio.position_count, positions
        self._context: list[int] = []
        self._context_language: str | None = None
        self._is_settled = self._has_warned = options.language is not None
        self.language = options.language
        self.longest = max(1, int(_FILL * self._frames * HOP / CHUNK))
        self.batch_size = 1 if options.use_context else _BATCH_SIZE
        self.joins_stretches = not options.multilingual

    def recognize(self, clips: Sequence[Clip], kind: Pass) -> list[list[Phrase]]:
        mels = [log_mel(clip.samples, self._model.n_mels, self._frames) for clip in clips]
        encoded = np.asarray(self._model.encode(np.stack(mels)))
        windows = [
            _Window(clip, rows, self._language_of(clip, rows, kind))
            for clip, rows in zip(clips, encoded, strict=True)
        ]
        # The temperature rises until a window's text is likely and does not loop.
        left = windows
        for temperature in [0.0] if kind is Pass.DRAFT else self._options.temperatures:
            self._attempt(left, temperature, kind)
            left = [
                window
                for window in left
                if not (_is_sound(window.attempts[-1].details) or window.attempts[-1].is_not_speech)
            ]
            if not left:
                break
        return [self._phrases(window, kind) for window in windows]

    def accept(self, phrases: Sequence[Phrase]) -> None:
        for phrase in phrases if self._options.use_context else ():
            details = phrase.details
            if details.language != self._context_language:
                self._context, self._context_language = [], details.language
            times = phrase.pieces[0].start, phrase.pieces[-1].end
            start, end = (self._special.timestamps[round(t / TIMESTAMP_SECONDS)] for t in times)
            self._context += [start, *(t for piece in phrase.pieces for t in piece.tokens), end]
            # Doubtful text must not lead the next window astray.
            if details.temperature > _MAX_CONTEXT_TEMPERATURE or not _is_sound(details):
                self._context = []
        del self._context[: -self._positions]

    def belief(self, details: Segment) -> float:
        return 1 - details.no_speech_prob

    def _language_of(self, clip: Clip, encoded: Floats, kind: Pass) -> str | None:
        """Speech that was missed may be in another language, so it is asked again."""
        options = self._options
        is_open = options.multilingual or kind is Pass.AGAIN
        if options.language or (self._is_settled and not is_open):
            return self.language
        token, probability = self._model.detect_language(encoded[None])[0][0]
        heard, is_telling = token.strip("<|>"), clip.speech_seconds >= _TELLING_SECONDS
        if self._is_settled:
            return heard if probability >= (_LIKELY if is_telling else _SURE) else self.language
        if kind is not Pass.DRAFT:
            self._is_settled = is_telling and probability >= _LIKELY
            if self._is_settled or probability > (self.language_probability or 0):
                self.language, self.language_probability = heard, probability
        return self.language or heard

    def _task(self, window: _Window) -> list[int]:
        special = self._special
        if not special.is_multilingual:
            return [special.start]
        names = [window.language, "translate" if self._options.translate else "transcribe"]
        return [special.start, *(special.vocabulary.id(f"<|{name}|>") for name in names)]

    def _prompt(self, window: _Window, kind: Pass) -> list[int]:
        """Earlier text may take half of the positions. The user's hint takes precedence."""
        room = self._positions // 2 - 1
        earlier = self._options.hint[-room:]
        # Context is a common reason why speech is missed.
        if kind is not Pass.AGAIN and window.language == self._context_language:
            earlier = earlier + self._context[max(0, len(self._context) - room + len(earlier)) :]
        if not earlier:
            return self._task(window)
        return [self._special.vocabulary.id("<|startofprev|>"), *earlier, *self._task(window)]

    def _attempt(self, windows: list[_Window], temperature: float, kind: Pass) -> None:
        width = 1 if kind is Pass.DRAFT else self._options.beam_size
        search: dict[str, Any] = {"beam_size": width}
        if temperature:
            # A fixed seed makes a recording's transcript repeatable.
            search = {"beam_size": 1, "num_hypotheses": width, "sampling_topk": 0, "seed": 0}
        prompts = [self._prompt(window, kind) for window in windows]
        results = self._model.generate(
            np.stack([window.encoded for window in windows]),
            prompts,
            max_length=self._positions,
            return_scores=True,
            return_no_speech_prob=True,
            sampling_temperature=temperature,
            **search,
        )
        for window, prompt, result in zip(windows, prompts, results, strict=True):
            tokens, clip = result.sequences_ids[0], window.clip
            is_complete = len(prompt) + len(tokens) < self._positions
            runs = split_runs(self._special, tokens, clip.duration, is_complete=is_complete)
            details = Segment(
                0,
                0,
                "",
                avg_logprob=result.scores[0] * max(1, len(tokens)) / (len(tokens) + 1),
                no_speech_prob=result.no_speech_prob,
                compression_ratio=compression_ratio("".join(map(self._text, runs)).strip()),
                temperature=float(temperature),
                language=window.language,
            )
            # Text that starts after the last speech is invented.
            runs = [r for r in runs if r.start < clip.spans[-1][1] and self._text(r).strip()]
            window.attempts.append(_Attempt(runs, details))
            if kind is Pass.FIRST and not (self._has_warned or self._options.multilingual):
                self._warn_of_other_language(window, result)

    def _warn_of_other_language(self, window: _Window, result: WhisperGenerationResult) -> None:
        """Whisper would translate such speech without a sign."""
        assert result._language_logits is not None
        shares = softmax(result._language_logits)
        heard = self._special.language_codes[shares.argmax()]
        is_telling = window.clip.speech_seconds >= _TELLING_SECONDS
        if heard != window.language and shares.max() >= _SURE and is_telling:
            self._has_warned = True
            _log.warning(
                "The speech from %.0f s on seems to be in '%s', but is transcribed as '%s'. For a "
                "recording in several languages, use multilingual=True or --multilingual.",
                window.clip.recording_time(0),
                heard,
                window.language,
            )

    def _text(self, run: Run) -> str:
        return "".join(token_texts(self._special, run.tokens))

    def _phrases(self, window: _Window, kind: Pass) -> list[Phrase]:
        if window.attempts[-1].is_not_speech:
            return []
        best, clip = max(window.attempts, key=lambda each: _merit(each.details)), window.clip
        times = snapped(clip, [(run.start, run.end) for run in best.runs])
        runs = [Run(*span, run.tokens) for span, run in zip(times, best.runs, strict=True)]
        # Only the words' times can tell where a pause divides a run.
        needs_words = self.word_timestamps or any(crosses_long_pause(clip, *span) for span in times)
        if runs and needs_words and kind is not Pass.DRAFT:
            return [Phrase(words, True, best.details) for words in self._words(window, runs)]
        pieces = [Piece(run.start, run.end, self._text(run), run.tokens) for run in runs]
        return [Phrase([piece], False, best.details) for piece in pieces]

    def _words(self, window: _Window, runs: list[Run]) -> Iterator[list[Piece]]:
        tokens = [token for run in runs for token in run.tokens]
        frames = max(2, len(window.clip.samples) // HOP)
        [aligned] = self._model.align(window.encoded[None], self._task(window), [tokens], frames)
        entered = dict(reversed(aligned.alignments))
        times = [entered[i] * TIMESTAMP_SECONDS for i in range(len(tokens) + 1)]
        is_spaced = self._options.translate or window.language not in UNSPACED_LANGUAGES
        first = 0
        for run in runs:
            texts, words = token_texts(self._special, run.tokens), []
            for span in word_spans(texts, spaced=is_spaced):
                start, stop = first + span.start, first + span.stop
                # The pause after a word falls to its punctuation.
                spoken = [i for i in span if not texts[i] or any(map(str.isalnum, texts[i]))]
                end = times[first + spoken[-1] + 1 if spoken else stop]
                text = "".join(texts[span.start : span.stop])
                probability = float(np.mean(aligned.text_token_probs[start:stop]))
                words.append(Piece(times[start], end, text, tokens[start:stop], probability))
            # The words' times are the finer ones, but the first absorbs the pause before it.
            if words[0].start < run.start < words[0].end:
                words[0] = words[0]._replace(start=run.start)
            yield words
            first += len(run.tokens)
