"""The server's rate and time to the first token, beside Tolka offline and CTranslate2."""

from __future__ import annotations

import json
import random
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import click
import numpy as np

from benchmarks import options, traffic
from benchmarks.corpus import Corpus
from benchmarks.measurement import PEER, TOLKA
from benchmarks.models import Model
from benchmarks.workloads import LLAMA

_WAYS = {"server": traffic.through_server, "offline": traffic.offline, PEER: traffic.in_batches}


@click.command()
@options.source
@click.option("--model", "name", default=LLAMA, help="A Hugging Face name or folder.")
@click.option("--compute-type", default="int8")
@options.threads
@click.option("--clients", type=options.COUNT, default=16)
@click.option("--requests", "count", type=options.COUNT, default=96)
@click.option("--longest", type=click.IntRange(16), default=128, help="Of prompts and outputs.")
@click.option("--pause", type=click.FloatRange(0), default=0.05, help="Its mean, in seconds.")
@click.option("--rounds", type=options.COUNT, default=1)
@click.option("--at-least", type=float, default=0.0, help="Times CTranslate2's rate.")
@click.option("--offline-share", type=float, default=0.0, help="Of Tolka's offline rate.")
@options.json_path
def serving(
    source: Path | None,
    name: str,
    compute_type: str,
    threads: int,
    clients: int,
    count: int,
    longest: int,
    pause: float,
    rounds: int,
    at_least: float,
    offline_share: float,
    json_path: Path | None,
) -> None:
    """Measure `tolka serve` with clients whose requests arrive at random."""
    model = Model(name)
    requests = _requests(Corpus(source), model, count, longest, pause)
    runs: dict[str, list[traffic.Run]] = defaultdict(list)
    for way in list(_WAYS) * rounds:
        folder = model.folder(PEER if way == PEER else TOLKA)
        setup = traffic.Setup(folder, compute_type, threads, clients)
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            runs[way].append(process.submit(_WAYS[way], setup, requests).result())
    tokens = sum(request.length for request in requests)
    figures = {way: _report(way, tokens, each) for way, each in runs.items()}
    if json_path:
        json_path.write_text(json.dumps(figures, indent=2))
    share, ratio = (figures["server"]["speed"] / figures[way]["speed"] for way in ("offline", PEER))
    click.echo(f"The server has {share:.0%} of the offline rate, and {ratio:.2f}x CTranslate2's.")
    if any(run.texts != runs["offline"][0].texts for run in runs["server"]):
        raise click.ClickException("The server's text differs from the offline text")
    if share < offline_share or ratio < at_least:
        raise click.ClickException(f"That is below {offline_share:.0%} or {at_least}x")


def _requests(
    corpus: Corpus, model: Model, count: int, longest: int, pause: float
) -> list[traffic.Request]:
    windows, draw, requests = corpus.windows(model, count, longest), random.Random(0), []
    for index in range(count):
        prompt = windows[index % len(windows)][: draw.randint(8, longest)]
        ids = model.tokenizer.vocabulary.to_ids(prompt)
        length, wait = draw.randint(16, longest), pause * draw.expovariate(1)
        requests.append(traffic.Request(prompt, ids, length, wait))
    return requests


def _report(way: str, tokens: int, runs: list[traffic.Run]) -> dict[str, float]:
    figures = {"speed": median(tokens / run.seconds for run in runs)}
    line = f"{way:<12} {figures['speed']:8.0f} tok/s"
    if waits := [wait for run in runs for wait in run.first_token_seconds]:
        middle, worst = np.percentile(waits, [50, 99]).tolist()
        figures |= {"first_token_median_seconds": middle, "first_token_p99_seconds": worst}
        line += f"   first token: median {1000 * middle:.0f} ms, p99 {1000 * worst:.0f} ms"
    click.echo(line)
    return figures
