"""Which files of a repository on the Hub a model needs.

A wildcard in a download pattern crosses folders too, and would bring in the copies that
repositories keep under `onnx/` or `checkpoint-500/`. So the names are exact, and files that only
another file names are fetched once that one is read.
"""

from __future__ import annotations

import glob
from collections.abc import Iterable
from pathlib import Path

from tolka.files import ModelFiles, locate

TOKENIZER_FILES = (
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "merges.txt",
    "sentencepiece.bpe.model",
    "source.spm",
    "special_tokens_map.json",
    "spiece.model",
    "target.spm",
    "target_vocab.json",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "vocab.json",
    "vocab.txt",
)
MODEL_FILES = (
    *TOKENIZER_FILES,
    "adapter_config.json",
    "adapter_model.safetensors",
    "config.json",
    "config_sentence_transformers.json",
    "generation_config.json",
    "model.safetensors",
    "model.safetensors.index.json",
    "modules.json",
    "preprocessor_config.json",
    "processor_config.json",
    "sentence_bert_config.json",
)


def fetch_missing(files: ModelFiles, names: Iterable[str]) -> None:
    """Add files to the cached copy of a model from the Hub. Other models stay as they are."""
    missing = [glob.escape(name) for name in names if not files.has(name)]
    if missing and files.folder and not Path(files.label).expanduser().is_dir():
        locate(files.label, missing)
