"""Two ranks under mpirun, against one. Most tests read the results of one launch."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tiny
import tolka
from speech.speech_models import save_whisper
from tolka.testing import save_random_model

SAME_AS_WHOLE = (
    "llama t5 whisper seeded threads tight_caches speculation stopping_callback closed_streams"
)
RECOVERING = "cancellation raising_callback unequal_processors unequal_inputs bad_loads"
RECOVERING += " lone_unload failure_in_a_run failure_to_join"
THIS_MACHINE_ONLY = {
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",  # Containers forbid the others.
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_mpi_yield_when_idle": "1",
}


def launch(folder, *names):
    command = [
        "mpirun",
        "-np",
        "2",
        "--host",
        "localhost:2",
        "--bind-to",
        "none",
        "--timeout",
        "400",
    ]
    command += ["--allow-run-as-root"] * (os.geteuid() == 0)
    command += [sys.executable, Path(__file__).with_name("rank_programs.py"), folder, *names]
    environment = os.environ | THIS_MACHINE_ONLY | {"OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(
        command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert "time limit" not in done.stdout + done.stderr, "The ranks hung"
    return done


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    if not (shutil.which("ompi_info") and importlib.util.find_spec("mpi4py")):
        pytest.skip("needs Open MPI and mpi4py")
    folder = tmp_path_factory.mktemp("ranks")
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 8}
    save_random_model(tiny.llama(**sizes), folder / "llama")
    save_random_model(tiny.llama(**sizes), folder / "other", seed=1)
    save_random_model(tiny.gpt2(n_head=3), folder / "odd")
    save_random_model(tiny.t5(num_heads=4), folder / "t5")
    save_whisper(folder / "whisper")
    return folder


@pytest.fixture(scope="module")
def results(folder):
    """What each rank's function of this name gave."""
    names = f"place attention weights int8 unseeded {SAME_AS_WHOLE} {RECOVERING} exits".split()
    done = launch(folder, *names)
    assert done.returncode == 0, done.stderr
    return lambda name: [json.loads((folder / f"{name}.{r}.json").read_text()) for r in (0, 1)]


def test_each_rank_knows_its_place(results):
    assert results("place") == [[[2, rank, rank], [2, rank, rank], True, 1] for rank in (0, 1)]


@pytest.mark.parametrize("name", SAME_AS_WHOLE.split())
def test_each_rank_has_the_tokens_of_the_whole_model(results, name):
    for found in results(name):
        assert found["split"] == found["whole"]


def test_attention_is_averaged_over_the_heads_of_all_ranks(results):
    for found in results("attention"):
        np.testing.assert_allclose(found["split"], found["whole"], atol=1e-5)


def test_each_rank_holds_half_of_the_layers(results):
    for models in results("weights"):
        for counts in models.values():
            assert 2 * counts["split"] == counts["whole"] > 0


def test_int8_is_as_close_to_float32_as_in_the_whole_model(results):
    for errors in results("int8"):
        assert 0 < errors["split"] < 1.1 * errors["whole"]


def test_ranks_draw_the_same_samples_without_a_seed(results):
    first, second = results("unseeded")
    assert first == second
    assert first[0] != first[1]


@pytest.mark.parametrize("name", RECOVERING.split())
def test_the_model_is_right_after_trouble(results, name):
    for _, later in results(name):
        assert later["split"] == later["whole"]


@pytest.mark.parametrize(
    ("name", "on_rank_0", "on_rank_1"),
    [
        ("cancellation", "CancelledError", "CancelledError"),
        ("raising_callback", "Rank 1 failed (KeyError: 'mine')", "KeyError: 'mine'"),
        ("unequal_processors", "took different paths", "took different paths"),
        ("failure_to_join", "Rank 1 failed (ValueError: no collectives)", "no collectives"),
        ("lone_unload", "Rank 1 has unloaded the model", "The model was unloaded"),
        ("failure_in_a_run", "(MemoryError: no room). To go on, call load_", "MemoryError: no"),
    ],
)
def test_trouble_on_one_rank_reaches_both(results, name, on_rank_0, on_rank_1):
    (first, _), (second, _) = results(name)
    assert on_rank_0 in first
    assert on_rank_1 in second


def test_unequal_calls_are_an_error(results):
    for errors, _ in results("unequal_inputs"):
        assert ["ValueError: The ranks" in e and "different inputs" in e for e in errors] == [
            True
        ] * 3


def test_bad_loads_are_an_error_on_both_ranks(results):
    for (heads, models, workers, device), _ in results("bad_loads"):
        assert "3 attention heads among 2 ranks. Start one of these numbers of ranks: 1, 3" in heads
        assert "loading different models" in models
        assert "needs inter_threads=1" in workers
        assert "Invalid CPU device index: 1" in device


def test_a_rank_that_exits_fails_the_calls_of_the_other(results):
    call, load = results("exits")[0]
    assert "Rank 1 has unloaded the model, or has exited" in call
    assert "Rank 1 has exited" in load


@pytest.mark.parametrize(
    ("name", "message"),
    [("killed", "signal 9"), ("raises", "the program's own fault"), ("stuck", "no room")],
)
def test_a_dead_rank_ends_the_launch(folder, name, message):
    done = launch(folder, name)
    assert done.returncode != 0
    assert message in done.stdout + done.stderr


def test_without_mpirun_the_error_says_how_to_start(folders):
    with pytest.raises(ValueError, match="mpirun -np 2"):
        tolka.Generator(folders["llama"], tensor_parallel=True)


def test_without_mpi4py_the_error_says_what_to_install(folders, monkeypatch):
    monkeypatch.setenv("OMPI_COMM_WORLD_RANK", "0")
    monkeypatch.setitem(sys.modules, "mpi4py.MPI", None)
    with pytest.raises(ValueError, match=r"needs mpi4py.*extra 'mpi'"):
        tolka.Generator(folders["llama"], tensor_parallel=True)
