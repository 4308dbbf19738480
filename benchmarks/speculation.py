"""What speculative decoding gains when the output repeats the input, and costs when it does not."""

from __future__ import annotations

from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any
from unittest import mock

import click

import tolka
from benchmarks import options
from benchmarks.corpus import Corpus
from tolka.engine import Runner

_TASKS = {
    "repeat": "Repeat the following text exactly, word for word.\n\n{passage}",
    "invent": "Write a short story that begins with this sentence.\n\n{sentence}",
}
_LINES_IN_A_PASSAGE = 5


def _generate(model: Any, prompts: list[list[str]], guesses: int) -> list[list[str]]:
    """One prompt at a time, and without prefix reuse, which would favour the later runs."""
    settings = {"include_prompt_in_result": False, "cache_static_prompt": False, "max_length": 128}
    return [
        model.generate_batch([prompt], speculative_tokens=guesses, **settings)[0].sequences[0]
        for prompt in prompts
    ]


def _count(model: Any, prompts: list[list[str]], guesses: int) -> tuple[list[list[str]], int]:
    """The outputs, and the steps that the model itself took."""
    with (
        mock.patch.object(Runner, "run", autospec=True, side_effect=Runner.run) as run,
        # Native steps would otherwise go past the runner.
        mock.patch("tolka_backend_kit.native_steps.plain_step", return_value=None),
    ):
        outputs = _generate(model, prompts, guesses)
    return outputs, sum(call.args[0].programs is model.engine.programs for call in run.mock_calls)


def _seconds(model: Any, prompts: list[list[str]], guesses: int) -> float:
    started = perf_counter()
    _generate(model, prompts, guesses)
    return perf_counter() - started


@click.command(context_settings={"show_default": True})
@options.source
@options.threads
@click.option(
    "--model", "name", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="A chat model."
)
@click.option("--draft-model", help="Guess with this model, not from n-grams.")
@click.option("--compute-type", default="int8")
@click.option("--guesses", type=options.COUNT, multiple=True, default=[4, 8])
@click.option("--prompts", "count", type=options.COUNT, default=4, help="For each task.")
@click.option("--rounds", type=click.IntRange(0), default=3, help="0 only counts the steps.")
def speculation(
    source: Path | None,
    threads: int,
    name: str,
    draft_model: str | None,
    compute_type: str,
    guesses: tuple[int, ...],
    count: int,
    rounds: int,
) -> None:
    """Greedy search with and without guesses. Speeds include the prompts."""
    lines, settings = Corpus(source).lines, [0, *guesses]
    text = tolka.load(
        name, "cpu", compute_type=compute_type, intra_threads=threads, draft_model=draft_model
    )
    starts = range(0, len(lines), _LINES_IN_A_PASSAGE)[:count]
    passages = [lines[start : start + _LINES_IN_A_PASSAGE] for start in starts]
    click.echo("| Task | Guesses | Tokens | Steps | Tokens a step | Tokens a second | Gain |")
    click.echo("|---" * 7 + "|")
    for task, template in _TASKS.items():
        messages = [template.format(passage=" ".join(p), sentence=p[0]) for p in passages]
        prompts = [text.chat_tokens(message) for message in messages]
        counted = [_count(text.model, prompts, most) for most in settings]
        timed = [[_seconds(text.model, prompts, most) for most in settings] for _ in range(rounds)]
        seconds = [median(column) for column in zip(*timed, strict=True)]
        for index, (outputs, steps) in enumerate(counted):
            if outputs != counted[0][0]:
                raise click.ClickException(f"{settings[index]} guesses changed the output")
            tokens = sum(map(len, outputs))
            row = f"| {task} | {settings[index]} | {tokens} | {steps} | {tokens / steps:.2f} |"
            if rounds:
                row += f" {tokens / seconds[index]:.0f} | {seconds[0] / seconds[index]:.2f} |"
            click.echo(row)


if __name__ == "__main__":
    speculation()
