"""Greedy decoding as fast as PyTorch does it: a static cache, and one CUDA graph for a step."""

from __future__ import annotations

from typing import Any

import torch
import transformers


class CompiledDecoder:
    def __init__(self, model: Any, longest: int) -> None:
        self._model = model
        self._cache = transformers.StaticCache(config=model.config, max_cache_len=longest)
        # Off the GPU this is only a trial of the harness, for which tracing is enough.
        how = {"mode": "reduce-overhead"} if model.device.type == "cuda" else {"backend": "eager"}
        self._step = torch.compile(self._choose, fullgraph=True, dynamic=False, **how)

    def _choose(self, ids: Any, positions: Any) -> Any:
        output = self._model(
            ids, position_ids=positions, past_key_values=self._cache, logits_to_keep=1
        )
        return output.logits.argmax(-1)

    def generate(self, prompt: Any, count: int) -> Any:
        self._cache.reset()
        positions = torch.arange(prompt.shape[1], device=prompt.device)[None]
        with torch.no_grad():
            tokens = [self._choose(prompt, positions)]
            position = positions[:, -1:].clone()
            for _ in range(count - 1):
                position = position + 1
                torch.compiler.cudagraph_mark_step_begin()
                # A graph writes its next result over this one.
                tokens.append(self._step(tokens[-1], position).clone())
        return torch.cat(tokens, 1)
