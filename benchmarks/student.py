"""A random student of Bergamot's shape, in Tolka and in pymarian, on one thread."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import chdir, suppress
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

import click
import numpy as np

import tolka
from benchmarks import options

_LENGTH, _CANDIDATES = 24, 50
_VOCABULARIES, _SHORTLIST = ["vocab.yml"] * 2, "lex.s2t.bin"
_GEMM_TYPES = ["intgemm8", "packed8avx2", "packed8avx512", "float32"]
_TRAINING = (
    "--type transformer --model model.npz --enc-depth 6 --dec-depth 2 --transformer-heads 8 "
    "--transformer-decoder-autoreg rnn --dec-cell ssru --transformer-ffn-activation relu "
    "--tied-embeddings-all --after 1u --mini-batch 1 --cpu-threads 1 --workspace 500 --seed 1 "
    "--quiet -t text text -v vocab.yml vocab.yml"
)


def _marian(arguments: str) -> None:
    done = subprocess.run(
        [sys.executable, "-m", "pymarian", *arguments.split()], capture_output=True, check=False
    )
    if done.returncode:
        raise click.ClickException(f"pymarian {arguments} failed:\n{done.stderr.decode()}")


def _make_student(width: int, size: int, count: int) -> list[str]:
    """Writes the model and its shortlist, and returns the sentences to translate."""
    random, words = np.random.default_rng(0), np.array([f"w{i}" for i in range(2, size)])
    zipf = 1 / np.arange(2, size)
    sentences, candidates = (
        random.choice(words, shape, p=zipf / zipf.sum()).tolist()
        for shape in [(count, _LENGTH), (len(words), 3 * _CANDIDATES)]
    )
    tokens = enumerate(["</s>", "<unk>", *words])
    Path("vocab.yml").write_text("".join(f"{token}: {index}\n" for index, token in tokens))
    Path("text").write_text(" ".join(sentences[0]) + "\n")
    with Path("table").open("w") as table:
        for word, row in zip(words, candidates, strict=True):
            table.writelines(f"{t} {word} 0.01\n" for t in list(dict.fromkeys(row))[:_CANDIDATES])
    _marian(f"{_TRAINING} --dim-emb {width} --transformer-dim-ffn {6 * width}")
    arrays = dict(np.load("model.npz"))
    # Without an end token, both engines write equally many tokens.
    arrays["decoder_ff_logit_out_b"][0, :2] = -100
    np.savez("model.npz", **arrays)
    _marian(
        f"convert -s table {_CANDIDATES} {_CANDIDATES} 0 -d {_SHORTLIST} -V vocab.yml vocab.yml"
    )
    return list(map(" ".join, sentences))


def _speed(translate: Callable[[], int], rounds: int) -> float:
    """Tokens a second, after a round to warm up. `translate` returns how many it wrote."""
    speeds = []
    for _ in range(1 + rounds):
        started = perf_counter()
        speeds.append(translate() / (perf_counter() - started))
    return median(speeds[1:])


def _marian_speed(model: str, lines: list[str], batch: int, rounds: int) -> float:
    import pymarian  # type: ignore[import-not-found, import-untyped, unused-ignore]

    translator = pymarian.Translator(
        f"-m {model} -v {' '.join(_VOCABULARIES)} --shortlist {_SHORTLIST} false --beam-size 1 "
        f"--skip-cost --mini-batch {batch} --maxi-batch 100 --max-length-factor 1 "
        "--cpu-threads 1 --workspace 512 --quiet --quiet-translation"
    )
    return _speed(lambda: sum(len(line.split()) for line in translator.translate(lines)), rounds)


def _tolka_speed(lines: list[str], batch: int, rounds: int, *, shortlist: bool) -> float:
    model = tolka.Translator("intgemm8.bin", "cpu", compute_type="int8", intra_threads=1)

    def translate() -> int:
        results = model.translate_batch(
            [line.split() for line in lines],
            max_batch_size=batch,
            beam_size=1,
            max_decoding_length=_LENGTH + 1,
            use_vmap=shortlist,
        )
        return sum(len(result.hypotheses[0]) for result in results)

    return _speed(translate, rounds)


@click.command(context_settings={"show_default": True})
@click.option("--width", type=options.COUNT, default=256, help="A multiple of 64.")
@click.option("--vocabulary", "size", type=click.IntRange(64), default=32000)
@click.option("--sentences", "count", type=options.COUNT, default=256)
@click.option("--batch", "batches", type=options.COUNT, multiple=True, default=[8, 32, 128])
@click.option("--gemm-type", "gemm_types", multiple=True, default=_GEMM_TYPES, help="Marian's.")
@click.option("--rounds", type=options.COUNT, default=3)
def student(
    width: int,
    size: int,
    count: int,
    batches: tuple[int, ...],
    gemm_types: tuple[str, ...],
    rounds: int,
) -> None:
    """Greedy search with the same weights, sentences and shortlist."""
    os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "1"
    speeds: dict[str, list[float]] = {}

    def report(engine: str, setting: str, batch: int, speed: float) -> None:
        speeds.setdefault(engine, []).append(speed)
        click.echo(f"| {engine} | {setting} | {batch} | {speed:.0f} |")

    with TemporaryDirectory() as folder, chdir(folder):
        lines = _make_student(width, size, count)
        for kind in {"intgemm8", *gemm_types}:
            _marian(f"convert -f model.npz -t {kind}.bin -g {kind}")
        click.echo("| Engine | Weights | Batch | Tokens a second |\n|---|---|---|---|")
        for batch in batches:
            for name, shortlist in {"Tolka": True, "Tolka, no shortlist": False}.items():
                report(name, "int8", batch, _tolka_speed(lines, batch, rounds, shortlist=shortlist))
            for kind in gemm_types:
                # Marian aborts its process for a type that the processor lacks.
                pool = ProcessPoolExecutor(1, get_context("spawn"))
                with pool, suppress(BrokenProcessPool):
                    job = pool.submit(_marian_speed, f"{kind}.bin", lines, batch, rounds)
                    report("Marian", kind, batch, job.result())
    if "Marian" not in speeds:
        raise click.ClickException("Marian ran none of the types")
    click.echo(f"Best against best: {max(speeds['Tolka']) / max(speeds['Marian']):.2f} times")


if __name__ == "__main__":
    student()
