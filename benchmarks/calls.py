"""The calls that are timed. They take either engine's module, and import only numpy."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

Tokens = list[str]


@dataclass(frozen=True)
class Work:
    units: int
    output: list[Any]


Call = Callable[[Any, Any, Any], Work]
"""Takes the engine's module, the loaded model and the inputs."""


def translate(engine: Any, model: Any, sources: list[Tokens]) -> Work:
    results = model.translate_batch(sources, beam_size=4, max_batch_size=32)
    return _counted([result.hypotheses[0] for result in results])


def translate_singly(engine: Any, model: Any, sources: list[Tokens]) -> Work:
    return _counted([translate(engine, model, [source]).output[0] for source in sources])


def decode(engine: Any, model: Any, prompts: list[Tokens]) -> Work:
    return _counted(_continue(model, prompts, 128 if len(prompts) == 1 else 64))


def prefill(engine: Any, model: Any, prompts: list[Tokens]) -> Work:
    first_tokens = [_continue(model, [prompt], 1)[0] for prompt in prompts]
    return Work(sum(len(prompt) for prompt in prompts), first_tokens)


def score(engine: Any, model: Any, windows: list[Tokens]) -> Work:
    return _counted([result.log_probs for result in model.score_batch(windows, max_batch_size=1)])


def transcribe(engine: Any, model: Any, spectrogram: bytes) -> Work:
    window = np.frombuffer(spectrogram, np.float32).reshape(1, -1, 3000).copy()
    task = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    results = model.generate(engine.StorageView.from_array(window), [task], beam_size=5)
    return Work(1, results[0].sequences_ids)


def embed(engine: Any, model: Any, sentences: list[list[int]]) -> Work:
    means = []
    for batch in (sentences[first : first + 32] for first in range(0, len(sentences), 32)):
        hidden = np.asarray(model.forward_batch(batch).last_hidden_state)
        means += [hidden[row, : len(ids)].mean(axis=0) for row, ids in enumerate(batch)]
    return Work(len(sentences), np.array(means).tolist())


def _continue(model: Any, prompts: list[Tokens], count: int) -> list[list[int]]:
    lengths = {"min_length": count, "max_length": count}
    results = model.generate_batch(prompts, include_prompt_in_result=False, **lengths)
    return [result.sequences_ids[0] for result in results]


def _counted(sequences: list[Any]) -> Work:
    return Work(sum(len(sequence) for sequence in sequences), sequences)
