"""`python -m benchmarks.gpu`, at tiny shapes on the emulated library."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]


@pytest.fixture
def command(gpu, tmp_path):
    """Runs it where the cuda package seems to be installed."""
    (installed := tmp_path / "tolka_backend_cuda-0.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: tolka-backend-cuda\nVersion: 0\n")
    (installed / "entry_points.txt").write_text("[tolka.backends]\ncuda = tolka_backend_cuda\n")
    path = os.pathsep.join([str(tmp_path), str(ROOT / "backends" / "cuda")])
    usual = "--tiny", "--rounds=1", "--workers=1", "--patience=20", f"--output={tmp_path / 'out'}"

    def run(*words, **settings):
        return subprocess.run(
            [sys.executable, "-m", "benchmarks.gpu", *map(str, [*words, *usual])],
            cwd=ROOT,
            env=os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1"} | settings,
            capture_output=True,
            text=True,
        )

    return run


def results(tmp_path):
    return list(map(json.loads, (tmp_path / "out" / "results.jsonl").read_text().splitlines()))


@pytest.mark.slow
def test_checks_and_timings(command, tmp_path):
    done = command("llama-8b", "kernels", "conformance", "-k", "lookups or (embed and int4)")
    assert done.returncode == 0, done.stdout + (tmp_path / "out" / "log.txt").read_text()
    found = results(tmp_path)
    assert list(dict.fromkeys(r["stage"] for r in found)) == ["kernels", "conformance", "llama-8b"]
    assert {result["outcome"] for result in found} == {"passed"}
    assert min(result["row"]["agreement"] for result in found if "row" in result) > 0.9
    assert (tmp_path / "out" / "summary.md").read_text() in done.stdout


@pytest.mark.slow
def test_the_stages_of_whole_models(command, folders, tmp_path):
    stages = "families", "checkpoint", "translation", "whisper", "llama-135m", "cpu-scaling"
    some = "(checkpoint or Marian or Camembert) and int8_float16 or overflow"
    done = command(*stages, "--checkpoint", folders["gpt2"], "-k", some)
    assert done.returncode == 0, done.stdout + (tmp_path / "out" / "log.txt").read_text()
    assert min(r["row"]["agreement"] for r in results(tmp_path) if "row" in r) > 0.9


@pytest.mark.slow
def test_without_a_device_only_the_cpu_s_stages_run(command):
    selection = "matches_numpy and embed and GENERIC"
    done = command("kernels", "cpu-kernels", "-k", selection, TOLKA_EMULATED_DEVICES="0")
    assert done.returncode == 1
    assert "kernels: not run: no device\ncpu-kernels: passed" in done.stdout


def test_stages_that_do_not_fit_are_named(command):
    done = command("whisper", "kernels", "--seconds", 10)
    assert done.returncode == 1
    assert "Not passed: kernels whisper" in done.stderr


@pytest.mark.slow
def test_a_wrong_result_fails_it(command):
    done = command("whisper", TOLKA_EMULATED_FAULT="-1")
    assert done.returncode == 1
    assert "WRONG" in done.stdout
