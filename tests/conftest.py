import os
from pathlib import Path

import pytest

os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not item.config.getoption("--slow"):
        pytest.skip("too long for CI; run with --slow")


@pytest.fixture(scope="session")
def data_file():
    """A text or recording from the folder TOLKA_TEST_DATA. Without it, the test is skipped."""

    def find(name):
        folder = os.environ.get("TOLKA_TEST_DATA")
        if not folder or not Path(folder, name).is_file():
            pytest.skip(f"needs {name} in the folder that TOLKA_TEST_DATA names")
        return Path(folder, name)

    return find
