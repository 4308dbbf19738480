"""Sequence-to-sequence models, on tokens."""

from __future__ import annotations

from collections.abc import Sequence

from tolka._api.results import ScoringResult, TranslationResult
from tolka.checkpoint import Checkpoint
from tolka.decoding import Scoring, SearchOptions, search
from tolka.decoding.rules import MinLength
from tolka.engine import Model, wait


class Translator(Model):
    def check_checkpoint(self, checkpoint: Checkpoint) -> None:
        if not (checkpoint.spec.encoder and checkpoint.spec.decoder):
            raise RuntimeError("This model cannot be used as a sequence-to-sequence model")

    def translate_batch(
        self,
        source: Sequence[Sequence[str]],
        target_prefix: Sequence[Sequence[str] | None] | None = None,
        *,
        max_batch_size: int = 0,
        batch_type: str = "examples",
        beam_size: int = 2,
        num_hypotheses: int = 1,
        max_decoding_length: int = 256,
        min_decoding_length: int = 1,
        return_scores: bool = False,
    ) -> list[TranslationResult]:
        checkpoint = self.engine.checkpoint
        vocabulary = checkpoint.vocabulary
        ends = frozenset(vocabulary.to_ids([vocabulary.eos or ""]))
        options = SearchOptions(ends, max_decoding_length, beam_size, num_hypotheses=num_hypotheses)
        tasks = [
            search(
                vocabulary.to_ids([checkpoint.decoder_start or ""]),
                options,
                forced=vocabulary.to_ids(prefix or ()),
                source={"ids": checkpoint.source_vocabularies[0].to_ids(tokens)},
                rules=[MinLength(min_decoding_length, ends)],
            )
            for tokens, prefix in zip(source, target_prefix or [None] * len(source), strict=True)
        ]
        futures = self.engine.submit(tasks, [len(s) for s in source], max_batch_size, batch_type)
        return [
            TranslationResult(
                [
                    vocabulary.to_tokens(h.tokens[: -1 if h.tokens[-1] in ends else None])
                    for h in hs
                ],
                [h.score for h in hs] if return_scores else [],
            )
            for hs in wait(futures)
        ]

    def score_batch(
        self,
        source: Sequence[Sequence[str]],
        target: Sequence[Sequence[str]],
        *,
        max_batch_size: int = 0,
        batch_type: str = "examples",
    ) -> list[ScoringResult]:
        checkpoint = self.engine.checkpoint
        vocabulary = checkpoint.vocabulary
        targets = [
            vocabulary.to_ids([checkpoint.decoder_start or "", *tokens, vocabulary.eos or ""])
            for tokens in target
        ]
        tasks = [
            Scoring(ids, {"ids": checkpoint.source_vocabularies[0].to_ids(tokens)})
            for tokens, ids in zip(source, targets, strict=True)
        ]
        futures = self.engine.submit(tasks, [len(s) for s in source], max_batch_size, batch_type)
        return [
            ScoringResult(vocabulary.to_tokens(ids[1:]), log_probs)
            for ids, log_probs in zip(targets, wait(futures), strict=True)
        ]
