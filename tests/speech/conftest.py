from functools import cache

import pytest

from hub import hub_folder
from speech.speech_models import convert


@pytest.fixture(scope="session")
def converted(tmp_path_factory):
    """A real model's CTranslate2 folder."""

    @cache
    def folder(name):
        target = tmp_path_factory.mktemp("converted") / "model"
        return convert(hub_folder(name), target, copy_files=["tokenizer.json"])

    return folder
