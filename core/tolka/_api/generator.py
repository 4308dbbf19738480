"""Decoder-only language models, on tokens."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tolka._api.results import GenerationResult, ScoringResult
from tolka._api.storage_view import StorageView
from tolka.checkpoint import Checkpoint
from tolka.decoding import Forward, Scoring, SearchOptions, search
from tolka.decoding.rules import MinLength
from tolka.engine import Model, wait


class Generator(Model):
    def check_checkpoint(self, checkpoint: Checkpoint) -> None:
        if checkpoint.spec.encoder or not checkpoint.spec.decoder:
            raise RuntimeError("This model cannot be used as a sequence generator")

    def generate_batch(
        self,
        start_tokens: Sequence[Sequence[str]],
        *,
        max_batch_size: int = 0,
        batch_type: str = "examples",
        beam_size: int = 1,
        max_length: int = 512,
        min_length: int = 0,
        include_prompt_in_result: bool = True,
        return_scores: bool = False,
    ) -> list[GenerationResult]:
        vocabulary = self.engine.checkpoint.vocabulary
        ends = frozenset(vocabulary.to_ids([vocabulary.eos or ""]))
        options = SearchOptions(ends, max_length, beam_size)
        prompts = [vocabulary.to_ids(tokens) for tokens in start_tokens]
        rules = [MinLength(min_length, ends)]
        tasks = [
            search(ids[:1], options, forced=ids[1:], rules=rules)
            if include_prompt_in_result
            else search(ids, options, rules=rules)
            for ids in prompts
        ]
        futures = self.engine.submit(tasks, [len(p) for p in prompts], max_batch_size, batch_type)
        results = []
        for prompt, hypotheses in zip(prompts, wait(futures), strict=True):
            shows_start = include_prompt_in_result and prompt[0] != vocabulary.find(vocabulary.bos)
            ids = [
                prompt[:shows_start] + h.tokens[: -1 if h.tokens[-1] in ends else None]
                for h in hypotheses
            ]
            scores = [h.score for h in hypotheses] if return_scores else []
            results.append(GenerationResult([vocabulary.to_tokens(i) for i in ids], ids, scores))
        return results

    def score_batch(
        self,
        tokens: Sequence[Sequence[str]],
        *,
        max_batch_size: int = 0,
        batch_type: str = "examples",
    ) -> list[ScoringResult]:
        vocabulary = self.engine.checkpoint.vocabulary
        texts = [vocabulary.to_ids(text) for text in tokens]
        tasks = [Scoring(ids) for ids in texts]
        futures = self.engine.submit(tasks, [len(t) for t in texts], max_batch_size, batch_type)
        return [
            ScoringResult(vocabulary.to_tokens(ids[1:]), log_probs)
            for ids, log_probs in zip(texts, wait(futures), strict=True)
        ]

    def forward_batch(self, inputs: Sequence[Sequence[int]]) -> StorageView:
        lengths = [len(ids) for ids in inputs]
        size = self.engine.programs["decoder"].outputs["logits"].width
        logits = np.zeros((len(inputs), max(lengths), size), np.float32)
        tasks = [Forward(ids, "logits", rows) for ids, rows in zip(inputs, logits, strict=True)]
        wait(self.engine.submit(tasks, lengths))
        return StorageView(logits)
