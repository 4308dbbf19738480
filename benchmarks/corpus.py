"""The user's texts and recording, and the engines' inputs that are made of them."""

from __future__ import annotations

import wave
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import click
import numpy as np

from benchmarks.calls import Tokens
from benchmarks.models import Model
from tolka.commands import LineReader


@dataclass(frozen=True)
class Corpus:
    source: Path | None
    reference: Path | None = None
    language: str = "German"
    audio: Path | None = None
    window_length: int | None = None
    """In place of each workload's own."""

    @cached_property
    def lines(self) -> list[str]:
        if not (self.source and (lines := list(LineReader(self.source)))):
            raise click.UsageError("Name a file of English sentences with --source.")
        return lines

    @cached_property
    def references(self) -> list[str] | None:
        references = list(LineReader(self.reference)) if self.reference else None
        if references is not None and len(references) != len(self.lines):
            raise click.UsageError("--source and --reference must have the same number of lines.")
        return references

    def sentences(self, model: Model, count: int | None = None) -> list[Tokens]:
        task = f"translate English to {self.language}: "
        return [model.tokenizer.tokenize(task + line) for line in self.lines[:count]]

    def windows(self, model: Model, count: int | None, length: int) -> list[Tokens]:
        tokens = model.tokenizer.tokenize(" ".join(self.lines), add_special_tokens=False)
        length = self.window_length or length
        return [tokens[start : start + length] for start in range(0, len(tokens), length)][:count]

    def sorted_ids(self, model: Model) -> list[list[int]]:
        return sorted(map(model.tokenizer.encode, self.lines[:512]), key=len)

    def spectrogram(self, model: Model) -> bytes:
        from transformers import WhisperFeatureExtractor

        if not self.audio:
            raise click.UsageError("Name a recording of English speech with --audio.")
        with wave.open(str(self.audio)) as file:
            if file.getparams()[:3] != (1, 2, 16000):
                raise click.UsageError("--audio must be a mono WAV file of 16 bits and 16 kHz.")
            samples = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 2**15
        extract = WhisperFeatureExtractor.from_pretrained(model.original)
        return np.asarray(extract(samples, sampling_rate=16000).input_features, "f4").tobytes()
