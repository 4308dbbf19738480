"""llama.cpp, through the plain C calls of llama-cpp-python, whose own loop would slow it."""

from __future__ import annotations

from typing import Any

import numpy as np

from benchmarks.peers import Generated
from benchmarks.peers.gguf_file import prepare, vocabulary_of

__all__ = ["Generator", "prepare"]


class Generator:
    def __init__(self, path: str, *, intra_threads: int, **_: Any) -> None:
        import llama_cpp

        self._ids = vocabulary_of(path)
        self._logits = llama_cpp.llama_get_logits_ith
        threads = {"n_threads": intra_threads, "n_threads_batch": intra_threads}
        self._model = llama_cpp.Llama(path, n_ctx=4608, verbose=False, **threads)

    def generate_batch(
        self, prompts: list[list[str]], max_length: int, **_: Any
    ) -> list[Generated]:
        return [Generated([self._continue(prompt, max_length)]) for prompt in prompts]

    def _continue(self, prompt: list[str], count: int) -> list[int]:
        self._model.reset()
        fed, chosen = [self._ids[token] for token in prompt], []
        for _ in range(count):
            self._model.eval(fed)
            logits = np.ctypeslib.as_array(self._logits(self._model.ctx, -1), [len(self._ids)])
            fed = [int(logits.argmax())]
            chosen += fed
        return chosen
