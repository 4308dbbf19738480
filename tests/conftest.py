import os
import shutil
import signal
from pathlib import Path

import pytest

os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
# A shell starts a background job with Ctrl-C ignored, which the tests' children would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def _own_weight_cache(tmp_path_factory):
    """Tests neither fill nor read the user's cache."""
    folder = tmp_path_factory.mktemp("weight-cache")
    os.environ.update(TOLKA_CACHE_DIR=str(folder), TOLKA_WEIGHT_CACHE_MB="2000")
    yield
    shutil.rmtree(folder)


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not item.config.getoption("--slow"):
        pytest.skip("too long for CI; run with --slow")


@pytest.fixture(scope="session")
def data_file():
    """A text or recording from the folder TOLKA_TEST_DATA. Without it, the test is skipped."""

    def find(name):
        if not (folder := os.environ.get("TOLKA_TEST_DATA")):
            pytest.skip(f"needs {name} in the folder that TOLKA_TEST_DATA names")
        assert Path(folder, name).is_file(), f"TOLKA_TEST_DATA has no {name}"
        return Path(folder, name)

    return find


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    """A tiny random model of each kind, by name."""
    import transformers

    import tiny
    from tolka.testing import save_random_model

    windowed = transformers.MistralConfig(
        **tiny.llama().config.to_diff_dict() | {"sliding_window": 9}
    )
    windowed.model_type = "mistral"
    models = {
        "llama": tiny.llama(),
        "gpt2": tiny.gpt2(),
        "t5": tiny.t5(),
        "lfm2": tiny.lfm2(),
        "windowed": transformers.MistralForCausalLM(windowed),
    }
    found = {name: tmp_path_factory.mktemp(name) for name in models}
    for name, model in models.items():
        save_random_model(model, found[name])
    return found
