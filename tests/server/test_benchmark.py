"""The serving benchmark runs and judges its output. No speed is asserted."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from text.samples import SENTENCES

pytestmark = pytest.mark.slow


def test_it_reports_each_way_and_fails_below_the_ratio(served, tmp_path):
    (tmp_path / "text").write_text("\n".join(SENTENCES))
    command = [sys.executable, "-m", "benchmarks", "serving", "--model", served["chat"]]
    command += ["--source", tmp_path / "text", "--json", tmp_path / "report.json"]
    command += ["--threads=1", "--requests=24", "--longest=32", "--at-least=inf"]
    environment, root = os.environ | {"HOME": str(tmp_path)}, Path(__file__).parents[2]
    result = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)
    assert result.stderr.endswith("Error: That is below 0% or infx\n"), result.stderr
    report = json.loads((tmp_path / "report.json").read_text())
    assert [len(figures) for figures in report.values()] == [3, 1, 3]
