"""The check at first use: its policy on made-up faults, and all of it on an emulated device."""

import json
import random
import sys

import numpy as np
import pytest

import tolka
from tolka.errors import BackendUnavailableError
from tolka.program import ops
from tolka_backend_kit import self_check
from tolka_backend_kit.device_cases import DEVICE_CASES, Target
from tolka_backend_kit.self_check import Outcome, judge
from tolka_testing.op_cases import Trial

PATHS = {"a": 1, "b": 2, "c": 4, "d": 8}


def device(cases, broken):
    """Each case takes the first allowed path of each of its lists, or the plain one, 0."""

    def attempt(allowed, names):
        taken = 0
        for name in names or cases:
            used = [next((p for p in choices if p & allowed), 0) for choices in cases[name]]
            taken |= sum(set(used))
            if set(used) & broken:
                return Outcome(taken, name, f"{name} is wrong")
        return Outcome(taken)

    return attempt


@pytest.mark.parametrize("seed", range(200))
def test_exactly_the_broken_paths_are_switched_off(seed):
    draw, bits = random.Random(seed), list(PATHS.values())
    cases = {f"case{i}": [draw.sample(bits, draw.randint(1, 3)) for _ in "12"] for i in range(3)}
    broken, available = set(draw.sample(bits, draw.randint(0, 3))), draw.randrange(16)
    attempt = device(cases, broken)
    verdict = judge(attempt, PATHS, available)
    assert not verdict.refusal
    assert {PATHS[name] for name in verdict.faults} <= broken
    assert verdict.paths == attempt(available & ~sum(broken), ()).taken


def test_wrong_plain_kernels_are_refused():
    verdict = judge(device({"only": [[1]]}, {0, 1}), PATHS, 15)
    assert (verdict.paths, verdict.refusal) == (0, "only is wrong")


def test_a_fault_that_does_not_come_back_costs_every_path_that_ran():
    outcomes, sound = [Outcome(3, "only", "a race")], device({"only": [[1], [2, 4]]}, set())
    verdict = judge(lambda *given: outcomes.pop() if outcomes else sound(*given), PATHS, 15)
    assert (verdict.paths, verdict.faults) == (4, {"a": "a race", "b": "a race"})


def test_the_cases_cover_every_op_that_has_a_kernel():
    covered = set()
    for build in DEVICE_CASES.values():
        build(trial := Trial(), Target("float32", 1))
        covered |= {type(op) for op in trial.builder.build().ops}
    assert set(ops.Op.__subclasses__()) - covered == {ops.Callback, ops.AllReduce}


def trusted(backend, compute_type):
    paths = backend._trusted_paths(compute_type, 0)
    return {name for name, bit in backend._gpu.paths.items() if bit & paths}


@pytest.fixture
def attempts(monkeypatch):
    made, attempt = [], self_check._attempt
    monkeypatch.setattr(self_check, "_attempt", lambda *a: made.append(a) or attempt(*a))
    return made


@pytest.fixture
def in_process(monkeypatch):
    """As in a program that embeds Python. It also saves starting an interpreter for each try."""
    monkeypatch.setattr(sys, "executable", "")


PORTABLE = {"few_rows", "split_keys", "graphs", "overlap"}
EVERY = PORTABLE | {"tensor_cores", "flash_attention"}


@pytest.mark.parametrize(
    ("compute_type", "expected"),
    [
        ("float32", PORTABLE),
        ("int8_float32", PORTABLE | {"tensor_cores"}),
        *(
            (name, EVERY)
            for name in ("float16", "bfloat16", "int8_float16", "int8_bfloat16", "int4")
        ),
    ],
)
def test_a_sound_device_takes_and_keeps_every_path(
    start_gpu, in_process, caplog, compute_type, expected
):
    assert trusted(start_gpu(), compute_type) == expected
    assert not caplog.text


@pytest.mark.slow
def test_the_cases_reach_every_path_of_a_large_device(start_gpu, in_process, monkeypatch):
    monkeypatch.setenv("TOLKA_EMULATED_MULTIPROCESSORS", "132")
    assert trusted(start_gpu(), "float16") == EVERY


def test_a_device_with_wavefronts_of_64(start_gpu, in_process, monkeypatch):
    monkeypatch.setenv("TOLKA_EMULATED_WARP", "64")
    assert trusted(start_gpu(), "float16") == PORTABLE - {"overlap"}


def test_the_verdict_is_remembered(start_gpu, attempts, monkeypatch, tmp_path):
    first = trusted(start_gpu(), "float32")
    assert (trusted(start_gpu(), "float32"), len(attempts)) == (first, 1)

    monkeypatch.setattr(self_check, "_attempt", lambda *a: attempts.append(a) or Outcome(1))
    (file,) = (tmp_path / "cache").glob("*.checked")
    for damage in ("", "[]", '{"paths": "all"}'):
        file.write_text(damage)
        assert trusted(start_gpu(), "float32") == {"few_rows"}
    assert len(attempts) == 4
    trusted(start_gpu(), "float16")
    monkeypatch.setenv("TOLKA_EMULATED_CAPABILITY", "75")
    trusted(start_gpu(), "float16")
    assert len(attempts) == 6


@pytest.mark.parametrize(
    ("fault", "compute_type", "off"),
    [("2", "float16", {"tensor_cores", "flash_attention"}), ("32", "float32", {"graphs"})],
)
def test_a_faulty_path_is_switched_off(
    start_gpu, in_process, folders, monkeypatch, caplog, fault, compute_type, off
):
    monkeypatch.setenv("TOLKA_EMULATED_FAULT", fault)
    assert trusted(start_gpu(), compute_type) == PORTABLE - off
    caplog.clear()
    start_gpu()
    ids = [list(range(4, 30))]
    model = tolka.Generator(folders["llama"], "auto", compute_type=compute_type)
    assert model.device == "cuda"
    assert sorted(record.args[0] for record in caplog.records) == sorted(off)
    expected = np.asarray(tolka.Generator(folders["llama"]).forward_batch(ids))
    for _ in range(4):
        np.testing.assert_allclose(model.forward_batch(ids), expected, atol=0.02)


def test_a_device_that_is_wrong_throughout_is_refused(start_gpu, folders, monkeypatch, caplog):
    monkeypatch.setenv("TOLKA_EMULATED_FAULT", "-1")
    start_gpu()
    words = "GPU 0 failed its self-check in float32, even with every fast path off: .* wrong values"
    for arguments in ({"device": "cuda"}, {"device": "auto", "backend": "cuda"}):
        with pytest.raises(BackendUnavailableError, match=words):
            tolka.Generator(folders["llama"], **arguments)
    assert tolka.Generator(folders["llama"], "auto").device == "cpu"
    assert "failed its self-check" in caplog.text


@pytest.mark.parametrize(
    ("ending", "words"),
    [
        ("exit 7", "the case prompts ended its process with status 7"),
        ("exec sleep 60", "did not end"),
    ],
)
def test_a_crash_or_a_hang_is_a_fault(gpu, monkeypatch, tmp_path, ending, words):
    python = tmp_path / "python"
    line = self_check._MARK + json.dumps({"starting": "prompts"})
    python.write_text(f"#!/bin/sh\necho noise '{line}'\n{ending}\n")
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    monkeypatch.setattr(self_check, "_PATIENCE_SECONDS", 60 if "exit" in ending else 3)
    outcome = self_check._attempt(gpu._gpu, 0, "float32", 5, ())
    assert (outcome.taken, outcome.case) == (5, "prompts")
    assert words in outcome.fault


def test_a_case_that_hangs_outside_python_ends_itself(gpu, monkeypatch, tmp_path):
    (python := tmp_path / "python").write_text(
        f"#!{sys.executable}\n"
        "import ctypes, tolka_backend_kit.self_check as check\n"
        "check._CASE_SECONDS = 1\n"
        "check.report_start('prompts')\n"
        "ctypes.PyDLL(None).sleep(200)\n"
    )
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    fault = self_check._attempt(gpu._gpu, 0, "float32", 5, ()).fault
    assert fault == "the case prompts did not end in 60 seconds"


def test_a_full_device_gets_no_verdict(start_gpu, monkeypatch, tmp_path):
    monkeypatch.setenv("TOLKA_EMULATED_MEMORY_MB", "0")
    with pytest.raises(MemoryError, match="no room for its self-check"):
        trusted(start_gpu(), "float32")
    assert not list((tmp_path / "cache").glob("*.checked"))


def test_kernels_overlap_only_on_request(gpu, monkeypatch):
    monkeypatch.delenv("TOLKA_GPU_OVERLAP")
    assert trusted(gpu, "float16") == EVERY - {"overlap"}


def test_paths_can_be_switched_off_by_hand(gpu, monkeypatch):
    monkeypatch.setenv("TOLKA_GPU_PATHS_OFF", "graphs, tensor_cores")
    assert trusted(gpu, "float16") == EVERY - {"graphs", "tensor_cores"}
    monkeypatch.setenv("TOLKA_GPU_PATHS_OFF", "graph")
    with pytest.raises(ValueError, match=r"TOLKA_GPU_PATHS_OFF must list some of .*graphs"):
        trusted(gpu, "float16")
