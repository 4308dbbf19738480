"""OpenVINO GenAI's `LLMPipeline`, on the same GGUF file as llama.cpp."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from benchmarks.peers import Generated
from benchmarks.peers.gguf_file import prepare, vocabulary_of

__all__ = ["Generator", "prepare"]


class Generator:
    def __init__(self, path: str, *, intra_threads: int, **_: Any) -> None:
        # Without this module, OpenVINO reports no usage statistics.
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
        import openvino
        import openvino_genai

        self._ids = vocabulary_of(path)
        self._tensor = openvino.Tensor
        self._pipeline = openvino_genai.LLMPipeline(
            path, "CPU", INFERENCE_NUM_THREADS=intra_threads
        )

    def generate_batch(
        self, prompts: list[list[str]], max_length: int, **_: Any
    ) -> list[Generated]:
        ids = np.array([[self._ids[token] for token in prompt] for prompt in prompts], np.int64)
        settings = {"max_new_tokens": max_length, "min_new_tokens": max_length, "ignore_eos": True}
        result = self._pipeline.generate(self._tensor(ids), **settings)
        return [Generated([list(tokens)]) for tokens in result.tokens]
