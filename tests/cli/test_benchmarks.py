"""The benchmarks run and judge their output. No speed is asserted."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from text.samples import SENTENCES

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory from /proc"),
]


@pytest.fixture
def benchmark(translator_folder, tmp_path):
    text, report = tmp_path / "text", tmp_path / "report.json"
    text.write_text("\n".join(SENTENCES[:2]))

    def run(command, *options):
        words = [sys.executable, "-m", "benchmarks", command, "translate", "--threads", "1"]
        words += ["--model", translator_folder, "--source", text, "--reference", text]
        result = subprocess.run(
            [*words, "--json", report, *options],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"HOME": str(tmp_path)},
            capture_output=True,
            text=True,
        )
        assert report.exists(), result.stderr
        return result, json.loads(report.read_text())["translate"]

    return run


def test_compare_agrees_and_fails_below_the_ratio(benchmark):
    options = ["--compute-type", "float32", "--rounds", "1", "--at-least", "inf"]
    result, report = benchmark("compare", *options)
    assert [row["agreement"] for row in report.values()] == [1, 1]
    assert result.returncode == 1
    assert result.stderr.endswith("Error: translate is below infx\n")


def test_quality_of_float32_is_the_same_in_both_engines(benchmark):
    _, report = benchmark("quality")
    assert report["tolka"]["float32"] == report["ctranslate2"]["float32"]
    assert report["tolka"]["int8"]["tokens"] > 0
