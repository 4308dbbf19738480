"""What one request's options cost the others in its batch, and what more beams cost."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from contextlib import aclosing
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import click

import tolka
from benchmarks import options
from benchmarks.corpus import Corpus
from benchmarks.workloads import WORKLOADS
from tolka.text import TextGenerator

_REQUESTS, _TOKENS = 16, 64
_OPTIONS: dict[str, dict[str, Any]] = {
    "none": {},
    "log-probabilities": {"top_log_probs": 5},
    "a penalty": {"frequency_penalty": 0.5},
    "both": {"top_log_probs": 5, "frequency_penalty": 0.5},
    # It does not end before the others do.
    "a schema": {"schema": {"type": "array", "items": {"type": "string"}, "minItems": _TOKENS}},
}


async def _others_seconds(
    model: TextGenerator, prompts: Sequence[list[str]], first: dict[str, Any]
) -> float:
    usual = {"max_tokens": _TOKENS, "cache_static_prompt": False}
    requests = [{"prompt": prompts[0], **usual, **first}]
    requests += [{"prompt": prompt, "min_tokens": _TOKENS, **usual} for prompt in prompts[1:]]
    started, unfinished = perf_counter(), len(prompts) - 1
    async with aclosing(model.interleaved_deltas(requests, interval=0.05)) as deltas:
        async for index, delta in deltas:
            if not (unfinished := unfinished - bool(index and delta.finish)):
                break
    return perf_counter() - started


@click.command(context_settings={"show_default": True})
@options.source
@options.threads
@click.option("--rounds", type=options.COUNT, default=7)
def neighbours(source: Path | None, threads: int, rounds: int) -> None:
    """The speed that 15 streams keep when a 16th has costly options."""
    model = tolka.load(WORKLOADS["decode"].model, "cpu", compute_type="int8", intra_threads=threads)
    prompts = [model.prompt_tokens(line)[:8] for line in Corpus(source).lines[:_REQUESTS]]
    timed = [
        [asyncio.run(_others_seconds(model, prompts, first)) for first in _OPTIONS.values()]
        for _ in range(rounds)
    ]
    for index, name in list(enumerate(_OPTIONS))[1:]:
        click.echo(f"{name}: {median(row[0] / row[index] for row in timed):.0%}")


@click.command(context_settings={"show_default": True})
@options.source
@options.threads
def beams(source: Path | None, threads: int) -> None:
    """The time for 16 tokens of one translation, by the size of its beam."""
    name = WORKLOADS["translate"].model
    text = tolka.load(name, "cpu", compute_type="int8", intra_threads=threads)
    tokens = text.tokenizer.tokenize(Corpus(source).lines[0])
    exactly = {"min_decoding_length": 16, "max_decoding_length": 16}

    def seconds(size: int) -> float:
        started = perf_counter()
        text.model.translate_batch([tokens], beam_size=size, **exactly)
        return perf_counter() - started

    for size in (10, 100, 1000):
        click.echo(f"beam {size}: {min(seconds(size) for _ in range(3)):.3f} s")
