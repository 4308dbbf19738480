"""Small real models."""

import os
from functools import cache

import pytest
from huggingface_hub import snapshot_download

T5 = "google-t5/t5-small"
FLAN = "google/flan-t5-small"
GPT2 = "openai-community/gpt2"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@cache
def hub_folder(name):
    """The model's folder. If the Hub cannot provide it, the test is skipped, except in CI."""
    patterns = ["*.json", "*.txt", "*.model", "*.jinja", "model.safetensors"]
    try:
        return snapshot_download(name, allow_patterns=patterns)
    except OSError as error:
        if os.environ.get("TOLKA_TEST_STRICT"):
            raise
        pytest.skip(f"cannot download {name}: {type(error).__name__}")
