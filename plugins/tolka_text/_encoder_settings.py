"""How a model's authors feed it text and read its scores, from sentence-transformers' files."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from tolka.checkpoint import Checkpoint
from tolka.decoding.call import trained_length
from tolka.errors import ModelError
from tolka_text._encoder_readout import Floats
from tolka_text._encoder_results import sigmoid

T = TypeVar("T")
_MODEL_FILE = "config_sentence_transformers.json"
_INPUT_FILE = "sentence_bert_config.json"
_MAX_TOKENS = 8192
_NOTHING: dict[str, Any] = {}


def unit_length(vectors: Floats) -> Floats:
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(vectors / np.maximum(lengths, 1e-12))


_SIMILARITIES: Mapping[str, Callable[[Floats, Floats], Any]] = {
    "cosine": lambda query, documents: unit_length(documents) @ unit_length(query),
    "dot": lambda query, documents: documents @ query,
    "euclidean": lambda query, documents: -np.linalg.norm(documents - query, axis=1),
    "manhattan": lambda query, documents: -np.abs(documents - query).sum(axis=1),
}
_ACTIVATIONS: Mapping[str, Callable[[Floats], Any]] = {
    "Identity": np.asarray,
    "Sigmoid": sigmoid,
    "Tanh": np.tanh,
}


class EncodingSettings:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._files, self._config = checkpoint.files, checkpoint.config
        self.max_tokens = self._get(_INPUT_FILE, "max_seq_length", 0)
        self.positions = min(trained_length(checkpoint) or _MAX_TOKENS, _MAX_TOKENS)
        """The limit of a model that has no table of positions, where nothing else states one."""
        self.lower_case = self._get(_INPUT_FILE, "do_lower_case", False)
        self.dimensions = self._get(_MODEL_FILE, "truncate_dim", 0)
        self.prompts: dict[str, str] = self._get(_MODEL_FILE, "prompts", {})
        self._default_prompt = self._get(_MODEL_FILE, "default_prompt_name", "")
        self.chat_variables: dict[str, Any] | None = None
        """For the chat template, if the model reads its pairs through that."""
        if "message" in self._get(_INPUT_FILE, "modality_config", _NOTHING):
            stated = self._get(_INPUT_FILE, "processing_kwargs", _NOTHING).get("chat_template", {})
            self.chat_variables = {"add_generation_prompt": False, **stated}
        if not all(isinstance(prompt, str | None) for prompt in self.prompts.values()):
            raise self._files.damaged(_MODEL_FILE, "a prompt is not text")

    def prompt(self, name: str | None) -> str:
        """The prompt of that name, or the model's default."""
        if not (name := name or self._default_prompt):
            return ""
        if name not in self.prompts:
            raise ValueError(
                f"The model '{self._files.label}' has no prompt named {name!r}. It has "
                f"{', '.join(self.prompts) or 'none'}; give the text itself as the prompt."
            )
        return self.prompts[name] or ""

    def similarity(self, query: Floats, documents: Floats) -> Floats:
        name = self._get(_MODEL_FILE, "similarity_fn_name", "cosine").removesuffix("_product")
        return np.asarray(self._chosen(_SIMILARITIES, name, "similarity")(query, documents))

    def relevance(self, logits: Floats) -> Floats:
        """A cross-encoder's scores. Three generations of files name their activation."""
        section = self._config.get("sentence_transformers")
        name = (
            self._get(_MODEL_FILE, "activation_fn", "")
            or (isinstance(section, Mapping) and section.get("activation_fn"))
            or self._config.get("sbert_ce_default_activation_function")
            or "Sigmoid"
        )
        function = self._chosen(_ACTIVATIONS, str(name).rpartition(".")[2], "activation")
        return np.asarray(function(logits))

    def _chosen(self, options: Mapping[str, T], name: str, kind: str) -> T:
        if name not in options:
            raise ModelError(
                f"Unsupported model: '{self._files.label}' scores with the {kind} {name!r}, and "
                f"Tolka implements only {', '.join(options)}."
            )
        return options[name]

    def _get(self, name: str, key: str, default: T) -> T:
        value = self._files.read_json(name).get(key) if self._files.has(name) else None
        if value is None:
            return default
        if not isinstance(value, type(default)) or (isinstance(value, int) and value < 0):
            raise self._files.damaged(name, f"{key} is {value!r}")
        return value
