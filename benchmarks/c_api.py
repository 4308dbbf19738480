"""The speed of libtolka's C++ example beside the Python API's: `python -m benchmarks.c_api`."""

from __future__ import annotations

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import click

import tolka
from benchmarks import options
from benchmarks.corpus import Corpus

LIBRARY = Path(__file__).parents[1] / "plugins" / "libtolka"
Translate = Callable[[list[str]], list[str]]


def build_example(folder: Path) -> Path:
    def cmake(*arguments: str | Path) -> None:
        subprocess.run(["cmake", *arguments], check=True, stdout=subprocess.DEVNULL)

    library, examples, release = folder / "lib", folder / "examples", "-DCMAKE_BUILD_TYPE=Release"
    cmake("-S", LIBRARY, "-B", library, release, f"-DPython_EXECUTABLE={sys.executable}")
    cmake("--build", library)
    cmake("--install", library, "--prefix", folder / "prefix")
    cmake(
        "-S", LIBRARY / "examples", "-B", examples, release, f"-DCMAKE_PREFIX_PATH={folder}/prefix"
    )
    cmake("--build", examples, "--target", "translate")
    return examples / "translate"


def through_pipes(example: subprocess.Popen[str]) -> Translate:
    def translate(lines: list[str]) -> list[str]:
        assert example.stdin
        assert example.stdout
        print(*lines, "", sep="\n", file=example.stdin, flush=True)
        return [example.stdout.readline().removesuffix("\n") for _ in lines]

    return translate


def speeds(ways: dict[str, Translate], lines: list[str], rounds: int) -> dict[str, float]:
    """Median lines a second. The ways take turns, and the first round only warms them up."""
    seconds: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(1 + rounds):
        outputs = []
        for name, translate in ways.items():
            start = time.perf_counter()
            outputs.append(translate(lines))
            seconds[name].append(time.perf_counter() - start)
        if outputs[0] != outputs[1]:
            raise click.ClickException("The translations differ.")
    return {name: len(lines) / statistics.median(times[1:]) for name, times in seconds.items()}


@click.command("c-api", context_settings={"show_default": True})
@options.source
@options.language
@click.option("--model", default="google-t5/t5-small")
@click.option("--lines", "count", type=options.COUNT, default=128)
@click.option("--rounds", type=options.COUNT, default=5)
@click.option("--at-least", type=float, default=0.95, help="Fail below this ratio of speeds.")
def c_api(
    source: Path | None, language: str, model: str, count: int, rounds: int, at_least: float
) -> None:
    """Translate with a beam of 4, from C++ and from Python."""
    lines = [line for line in Corpus(source).lines if line][:count]
    translator = tolka.load(model)
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(
            [build_example(Path(folder)), model, "en", language],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
        ) as example,
    ):
        ways: dict[str, Translate] = {
            "Python": lambda lines: translator.translate(lines, "en", language, beam_size=4),
            "C++": through_pipes(example),
        }
        found = speeds(ways, lines, rounds)
    for name, speed in found.items():
        click.echo(f"{name}: {speed:.2f} lines/s")
    click.echo(f"Ratio: {(ratio := found['C++'] / found['Python']):.3f}")
    if ratio < at_least:
        raise click.ClickException(f"The ratio is below {at_least}.")


if __name__ == "__main__":
    c_api()
