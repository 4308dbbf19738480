"""Small real models."""

from functools import cache

import pytest
from huggingface_hub import snapshot_download

T5 = "google-t5/t5-small"
FLAN = "google/flan-t5-small"
GPT2 = "openai-community/gpt2"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@cache
def hub_folder(name):
    """The model's folder. The test is skipped if the Hub cannot provide it."""
    patterns = ["*.json", "*.txt", "*.model", "*.jinja", "model.safetensors"]
    try:
        return snapshot_download(name, allow_patterns=patterns)
    except Exception as error:
        pytest.skip(f"cannot download {name}: {type(error).__name__}")
