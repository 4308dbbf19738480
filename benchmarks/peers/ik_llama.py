"""ik_llama.cpp, a fork of llama.cpp with its own CPU kernels."""

from __future__ import annotations

from typing import Any

from benchmarks.peers import Generated
from benchmarks.peers.gguf_file import prepare, vocabulary_of

__all__ = ["Generator", "prepare"]


class Generator:
    def __init__(self, path: str, *, intra_threads: int, **_: Any) -> None:
        from ik_llama_cpp import IkLlama

        self._ids = vocabulary_of(path)
        self._model = IkLlama(path, n_ctx=4608, n_threads=intra_threads, verbose=False)

    def generate_batch(
        self, prompts: list[list[str]], max_length: int, **_: Any
    ) -> list[Generated]:
        return [Generated([self._continue(prompt, max_length)]) for prompt in prompts]

    def _continue(self, prompt: list[str], count: int) -> list[int]:
        fed = [self._ids[token] for token in prompt]
        chosen: list[int] = self._model.generate(fed, max_tokens=count, temperature=0)
        if len(chosen) != count:
            raise RuntimeError(f"ik_llama.cpp ended after {len(chosen)} of {count} tokens")
        return chosen
