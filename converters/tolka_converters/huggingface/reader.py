"""Read a Hugging Face folder as it is, through the family that its `model_type` names."""

from __future__ import annotations

import difflib
import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

from tolka.checkpoint import Checkpoint, Family, Reader
from tolka.errors import ModelError
from tolka.files import ModelFiles
from tolka.plugin import registry
from tolka.weights import Weight
from tolka_converters.huggingface.tensors import read_tensors
from tolka_converters.huggingface.vocabulary import read_vocabulary


class HuggingFaceReader(Reader):
    patterns = (
        "*.json",
        "*.jinja",
        "*.model",
        "*.spm",
        "merges.txt",
        "vocab.txt",
        "model.safetensors",
        "model-*-of-*.safetensors",
    )

    def recognizes(self, files: ModelFiles) -> bool:
        return files.has("config.json") and "model_type" in files.read_json("config.json")

    def read(self, files: ModelFiles) -> Checkpoint:
        config = files.read_json("config.json")
        family = _family(config, files)
        if config.get("quantization_config"):
            raise ModelError(
                f"The model '{files.label}' is already quantized (quantization_config), in a form "
                "that Tolka does not read. Use its float checkpoint, which Tolka quantizes at load."
            )
        tensors = read_tensors(files)
        description = family.describe(config, tensors)
        spec, token_ids = description.spec, description.token_ids
        size = spec.vocabulary_size
        if size > max((max(tensor.shape, default=0) for tensor in tensors.values()), default=0):
            raise files.damaged("config.json", f"no weight has rows for its {size} tokens")
        vocabulary = read_vocabulary(files, size, token_ids)
        start = token_ids.get("decoder_start", -1)
        return Checkpoint(
            files,
            family,
            spec,
            description.weights,
            vocabulary,
            source_vocabularies=[vocabulary] if spec.encoder else [],
            decoder_start=vocabulary.tokens[start] if start in range(len(vocabulary)) else None,
            saved_type=_commonest_encoding(tensors),
            config=config,
        )


def _family(config: Mapping[str, Any], files: ModelFiles) -> Family:
    model_type, families = str(config["model_type"]), registry().families
    if model_type in families:
        return families[model_type].get()
    near = difflib.get_close_matches(model_type, families)
    raise ModelError(
        f"Unsupported model: '{files.label}' has the architecture '{model_type}', for which no "
        f"family is installed{f' (nearest: {near[0]})' if near else ''}. `tolka info` lists the "
        "families, and docs/plugins.md shows how to add one in a few lines."
    )


def _commonest_encoding(tensors: Mapping[str, Weight]) -> str:
    sizes: Counter[str] = Counter()
    for tensor in tensors.values():
        sizes[tensor.encoding] += math.prod(tensor.shape)
    return sizes.most_common(1)[0][0]
