"""Decoder-only language models, on tokens."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from tolka.checkpoint import Checkpoint
from tolka.checks import Batch, Tokens, checked
from tolka.decoding import Forward, fails_in_results
from tolka.decoding.call import Call, EndToken, LogitBias, Processors, check_prompt
from tolka.decoding.scoring import log_softmax
from tolka.decoding.source import truncate
from tolka.engine import Model, wait
from tolka.engine.examples import Example
from tolka_ct2.examples import run_batch, scoring_example
from tolka_ct2.generation import as_batch, generation_example, generation_stream
from tolka_ct2.id_batches import Inputs, read_ids
from tolka_ct2.iterables import process_iterables
from tolka_ct2.reporting import Report
from tolka_ct2.results import (
    AsyncGenerationResult,
    AsyncScoringResult,
    GenerationResult,
    GenerationStepResult,
    ScoringResult,
)
from tolka_ct2.storage_view import StorageView


class Generator(Model):
    """Runs a language model. docs/decoding.md explains the options."""

    def check_checkpoint(self, checkpoint: Checkpoint) -> None:
        spec = checkpoint.spec
        if spec.encoder or spec.audio or not spec.decoder:
            raise RuntimeError("This model cannot be used as a sequence generator")

    @property
    def num_generators(self) -> int:
        return self.engine.worker_count

    @fails_in_results(AsyncGenerationResult, "start_tokens")
    @checked
    def generate_batch(
        self,
        start_tokens: Batch,
        *,
        max_batch_size: int = 0,
        batch_type: str = "examples",
        asynchronous: bool = False,
        beam_size: int = 1,
        patience: float = 1,
        num_hypotheses: int = 1,
        length_penalty: float = 1,
        repetition_penalty: float = 1,
        no_repeat_ngram_size: int = 0,
        disable_unk: bool = False,
        suppress_sequences: Batch | None = None,
        end_token: EndToken | None = None,
        return_end_token: bool = False,
        max_length: int = 512,
        min_length: int = 0,
        static_prompt: Tokens | None = None,
        cache_static_prompt: bool = True,
        include_prompt_in_result: bool = True,
        return_scores: bool = False,
        return_logits_vocab: bool = False,
        return_alternatives: bool = False,
        min_alternative_expansion_prob: float = 0,
        sampling_topk: int = 1,
        sampling_topp: float = 1,
        sampling_temperature: float = 1,
        callback: Callable[[GenerationStepResult], object] | None = None,
        seed: int | None = None,
        logit_bias: LogitBias | None = None,
        logits_processors: Processors | None = None,
        return_hidden_states: bool = False,
        speculative_tokens: int | None = None,
    ) -> list[Any]:
        """A `GenerationResult` for each prompt, or with `asynchronous` an `AsyncGenerationResult`.

        No BOS is added: begin each prompt with it if the model expects one.
        """
        report = Report(
            self.engine.checkpoint.vocabulary,
            callback,
            scores=return_scores,
            end_token=return_end_token,
            logits=return_logits_vocab,
            hidden_states=return_hidden_states,
        )
        call = Call(
            self.engine,
            max_length=max_length,
            min_length=min_length,
            max_batch_size=max_batch_size,
            batch_type=batch_type,
            beam_size=beam_size,
            patience=patience,
            num_hypotheses=num_hypotheses,
            length_penalty=length_penalty,
            repetition_penalty=repetition_penalty,
            no_repeat_ngram_size=no_repeat_ngram_size,
            disable_unk=disable_unk,
            suppress_sequences=suppress_sequences,
            end_token=end_token,
            static_prompt=static_prompt,
            cache_static_prompt=cache_static_prompt,
            return_alternatives=return_alternatives,
            min_alternative_expansion_prob=min_alternative_expansion_prob,
            sampling_topk=sampling_topk,
            sampling_topp=sampling_topp,
            sampling_temperature=sampling_temperature,
            seed=seed,
            logit_bias=logit_bias,
            logits_processors=logits_processors,
            speculative_tokens=speculative_tokens,
            outputs=report.outputs,
        )
        make = partial(generation_example, call, report, start_tokens, include_prompt_in_result)
        promise = AsyncGenerationResult if asynchronous else None
        return run_batch(self.engine, start_tokens, make, call.batching, promise)

    @fails_in_results(AsyncScoringResult, "tokens")
    @checked
    def score_batch(
        self,
        tokens: Batch,
        *,
        max_batch_size: int = 0,
        batch_type: str = "examples",
        max_input_length: int = 1024,
        asynchronous: bool = False,
    ) -> list[Any]:
        """A `ScoringResult` for each text, with every token's log-probability but the first's."""
        vocabulary = self.engine.checkpoint.vocabulary
        eos = vocabulary.find(vocabulary.eos)

        def make(index: int) -> Example[ScoringResult]:
            ids = truncate(vocabulary.to_ids(tokens[index]), max_input_length, eos)
            check_prompt(self.engine, len(ids))
            return scoring_example(vocabulary, ids, len(ids))

        promise = AsyncScoringResult if asynchronous else None
        return run_batch(self.engine, tokens, make, (max_batch_size, batch_type), promise)

    @checked
    def forward_batch(
        self,
        inputs: Inputs,
        lengths: StorageView | None = None,
        *,
        return_log_probs: bool = False,
        return_hidden_states: bool = False,
    ) -> StorageView:
        """Logits as [batch, time, vocabulary], with zeros past each sequence's end.

        With `return_hidden_states`, the last layer's states take the place of the logits.
        """
        if return_log_probs and return_hidden_states:
            raise ValueError("return_log_probs is not compatible with return_hidden_states")
        output = "hidden" if return_hidden_states else "logits"
        batch, longest = read_ids(self.engine.checkpoint.vocabulary, inputs, lengths)
        width = self.engine.programs["decoder"].outputs[output].width
        values = np.zeros((len(batch), longest, width), np.float32)
        filled = [(ids, rows[: len(ids)]) for ids, rows in zip(batch, values, strict=True) if ids]
        tasks = [Forward(ids, output, rows) for ids, rows in filled]
        wait(self.engine.submit(tasks, [len(ids) for ids, _ in filled]))
        if return_log_probs:
            for _, rows in filled:
                log_softmax(rows)
        return StorageView(values)

    @checked
    def generate_iterable(
        self,
        start_tokens: Iterable[Tokens],
        max_batch_size: int = 32,
        batch_type: str = "examples",
        **kwargs: Any,
    ) -> Iterator[GenerationResult]:
        """`generate_batch` over any number of prompts, in order and in bounded memory."""
        method = partial(self.generate_batch, **kwargs)
        return process_iterables(method, [start_tokens], max_batch_size, batch_type)

    @checked
    def score_iterable(
        self,
        tokens: Iterable[Tokens],
        max_batch_size: int = 64,
        batch_type: str = "examples",
        **kwargs: Any,
    ) -> Iterator[ScoringResult]:
        """`score_batch` over any number of texts, in order and in bounded memory."""
        method = partial(self.score_batch, **kwargs)
        return process_iterables(method, [tokens], max_batch_size, batch_type)

    def generate_tokens(
        self,
        prompt: Tokens | Batch,
        max_batch_size: int = 0,
        batch_type: str = "examples",
        *,
        max_length: int = 512,
        min_length: int = 0,
        sampling_topk: int = 1,
        sampling_topp: float = 1,
        sampling_temperature: float = 1,
        return_log_prob: bool = False,
        repetition_penalty: float = 1,
        no_repeat_ngram_size: int = 0,
        disable_unk: bool = False,
        suppress_sequences: Batch | None = None,
        end_token: EndToken | None = None,
        static_prompt: Tokens | None = None,
        cache_static_prompt: bool = True,
        callback: Callable[[GenerationStepResult], object] | None = None,
        seed: int | None = None,
        logit_bias: LogitBias | None = None,
        logits_processors: Processors | None = None,
        speculative_tokens: int | None = None,
    ) -> Iterator[GenerationStepResult]:
        """The new tokens of one prompt or a batch, as they come. `close()` stops the decoding."""
        report = Report(self.engine.checkpoint.vocabulary, callback, scores=return_log_prob)
        call = partial(
            Call,
            self.engine,
            max_length=max_length,
            min_length=min_length,
            max_batch_size=max_batch_size,
            batch_type=batch_type,
            repetition_penalty=repetition_penalty,
            no_repeat_ngram_size=no_repeat_ngram_size,
            disable_unk=disable_unk,
            suppress_sequences=suppress_sequences,
            end_token=end_token,
            static_prompt=static_prompt,
            cache_static_prompt=cache_static_prompt,
            sampling_topk=sampling_topk,
            sampling_topp=sampling_topp,
            sampling_temperature=sampling_temperature,
            seed=seed,
            logit_bias=logit_bias,
            logits_processors=logits_processors,
            speculative_tokens=speculative_tokens,
        )
        return report.steps(lambda: generation_stream(call(), report, as_batch(prompt)))

    def async_generate_tokens(
        self,
        prompt: Tokens | Batch,
        max_batch_size: int = 0,
        batch_type: str = "examples",
        *,
        max_length: int = 512,
        min_length: int = 0,
        sampling_topk: int = 1,
        sampling_topp: float = 1,
        sampling_temperature: float = 1,
        return_log_prob: bool = False,
        repetition_penalty: float = 1,
        no_repeat_ngram_size: int = 0,
        disable_unk: bool = False,
        suppress_sequences: Batch | None = None,
        end_token: EndToken | None = None,
        static_prompt: Tokens | None = None,
        cache_static_prompt: bool = True,
        callback: Callable[[GenerationStepResult], object] | None = None,
        seed: int | None = None,
        logit_bias: LogitBias | None = None,
        logits_processors: Processors | None = None,
        speculative_tokens: int | None = None,
    ) -> AsyncIterator[GenerationStepResult]:
        """`generate_tokens` for `async for`. `aclose()` stops the decoding."""
        report = Report(self.engine.checkpoint.vocabulary, callback, scores=return_log_prob)
        call = partial(
            Call,
            self.engine,
            max_length=max_length,
            min_length=min_length,
            max_batch_size=max_batch_size,
            batch_type=batch_type,
            repetition_penalty=repetition_penalty,
            no_repeat_ngram_size=no_repeat_ngram_size,
            disable_unk=disable_unk,
            suppress_sequences=suppress_sequences,
            end_token=end_token,
            static_prompt=static_prompt,
            cache_static_prompt=cache_static_prompt,
            sampling_topk=sampling_topk,
            sampling_topp=sampling_topp,
            sampling_temperature=sampling_temperature,
            seed=seed,
            logit_bias=logit_bias,
            logits_processors=logits_processors,
            speculative_tokens=speculative_tokens,
        )
        return report.async_steps(lambda: generation_stream(call(), report, as_batch(prompt)))
