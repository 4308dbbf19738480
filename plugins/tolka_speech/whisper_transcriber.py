"""Recordings of any length to text, with Whisper."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Sequence
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from tolka.checkpoint import Checkpoint
from tolka.decoding import checked
from tolka.text import Tokenizer, load_tokenizer
from tolka_models.languages import choose_language
from tolka_speech._audio import AudioInput
from tolka_speech._transcriber import OnSegment, Transcriber, Vad
from tolka_speech._whisper_tokens import WhisperTokens
from tolka_speech._whisper_windows import Options, WhisperRecognizer
from tolka_speech.transcript import Transcript
from tolka_speech.whisper import Whisper

__all__ = ["WhisperTranscriber"]

_TEMPERATURES = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)


class WhisperTranscriber(Transcriber):
    """`model` is the `Whisper` underneath."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        *,
        tokenizer: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        self.model = Whisper(checkpoint, **options)
        self._checkpoint = checkpoint
        self._special = WhisperTokens(checkpoint)
        self._tokenizer_location = tokenizer

    @cached_property
    def tokenizer(self) -> Tokenizer:
        """Only prompts need it, so a folder without one can still transcribe."""
        return load_tokenizer(self._checkpoint, self._tokenizer_location)

    @property
    def languages(self) -> list[str]:
        return self._special.language_codes if self._special.is_multilingual else ["en"]

    @checked
    def transcribe(
        self,
        audio: AudioInput,
        *,
        sample_rate: int | None = None,
        language: str | None = None,
        translate: bool = False,
        prompt: str | None = None,
        word_timestamps: bool = False,
        beam_size: int = 5,
        temperatures: Sequence[float] | float = _TEMPERATURES,
        use_context: bool = True,
        multilingual: bool = False,
        vad: Vad = True,
        on_segment: OnSegment | None = None,
        progress: bool = False,
    ) -> Transcript:
        """Transcribe a file, or an array of samples. docs/speech.md describes the options."""
        recognizer = self._recognizer(
            word_timestamps,
            language=language,
            translate=translate,
            prompt=prompt,
            beam_size=beam_size,
            temperatures=temperatures,
            use_context=use_context,
            multilingual=multilingual,
        )
        return self._transcribe(recognizer, audio, sample_rate, vad, on_segment, progress)

    @checked
    def _recognizer(
        self,
        word_timestamps: bool,
        *,
        language: str | None = None,
        translate: bool = False,
        prompt: str | None = None,
        beam_size: int = 5,
        temperatures: Sequence[float] | float = _TEMPERATURES,
        use_context: bool = True,
        multilingual: bool = False,
    ) -> WhisperRecognizer:
        label = self._checkpoint.files.label
        if multilingual and (language is not None or not self.model.is_multilingual):
            raise ValueError("multilingual needs a model of many languages, and no given language")
        if language is not None:
            language = choose_language(language, self.languages, label, "spoken")
        if not self.model.is_multilingual:
            if translate:
                raise ValueError(f"The model '{label}' only knows English, so it cannot translate")
            language = "en"
        ladder = np.atleast_1d(np.asarray(temperatures, object)).tolist()
        if not ladder or not all(isinstance(t, Real) and 0 <= float(t) < math.inf for t in ladder):
            raise ValueError("temperatures must be one or more numbers that are not negative")
        if not beam_size:
            raise ValueError("The beam size must be > 0")
        hint = self._hint(prompt.strip()) if prompt and prompt.strip() else []
        options = Options(language, multilingual, translate, beam_size, ladder, use_context, hint)
        return WhisperRecognizer(self.model, self._special, options, word_timestamps)

    def _hint(self, prompt: str) -> list[int]:
        # The tokenizer takes timestamps such as <|0.00|> for ordinary words, unless they are cut.
        parts = re.split(r"(?<=<\|)", f" {prompt}")
        return [i for part in parts for i in self.tokenizer.encode(part, add_special_tokens=False)]
