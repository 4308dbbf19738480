"""Fixtures that the tests of the text API and of the command line share."""

import pytest

import tolka
from text import samples


@pytest.fixture(scope="session")
def translator_folder(tmp_path_factory):
    return samples.save_translator(tmp_path_factory.mktemp("translator"))


@pytest.fixture(scope="session")
def generator_folder(tmp_path_factory):
    return samples.save_generator(tmp_path_factory.mktemp("generator"))


@pytest.fixture(scope="session")
def translator(translator_folder):
    return tolka.load(translator_folder, compute_type="float32")


@pytest.fixture(scope="session")
def generator(generator_folder):
    return tolka.load(generator_folder, compute_type="float32")
