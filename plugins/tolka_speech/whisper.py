"""Whisper, on spectrograms and tokens."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Integral
from typing import Any
from weakref import WeakSet

import numpy as np
from numpy.typing import ArrayLike

from tolka import StorageView
from tolka.checkpoint import Checkpoint
from tolka.decoding import (
    AsyncResult,
    BanTokens,
    Forward,
    Hypothesis,
    Rule,
    Search,
    SearchOptions,
    checked,
    collect,
    fails_in_results,
    make_search,
)
from tolka.engine import Source, wait
from tolka_speech._alignment import cheapest_path, similarity
from tolka_speech._audio import Floats
from tolka_speech._model import SpeechModel, as_batch, invalid_shape, softmax
from tolka_speech._whisper_tasks import Aligning, AtFirstStep, TimestampRules
from tolka_speech._whisper_tokens import WhisperTokens, is_list

_MAX_FILTER_WIDTH = 129
_encoded: WeakSet[StorageView] = WeakSet()
"""The results of `encode`. One with `n_mels` frames has the shape of a spectrogram."""


@dataclass(frozen=True)
class WhisperGenerationResult:
    sequences: list[list[str]]
    sequences_ids: list[list[int]]
    scores: list[float]
    logits: list[list[StorageView]]
    no_speech_prob: float
    _language_logits: Floats | None = field(default=None, repr=False, compare=False)
    """They come with `no_speech_prob`, from the same row."""


class WhisperGenerationResultAsync(AsyncResult[WhisperGenerationResult]):
    pass


@dataclass(frozen=True)
class WhisperAlignmentResult:
    alignments: list[tuple[int, int]]
    """(token, frame) pairs, with frames of 20 ms. The token after the text's last is its end."""
    text_token_probs: list[float]


class Whisper(SpeechModel):
    """Methods take [batch, n_mels, frames] spectrograms, or what `encode` made of them."""

    _family = "whisper"

    def check_checkpoint(self, checkpoint: Checkpoint) -> None:
        super().check_checkpoint(checkpoint)
        self._tokens = WhisperTokens(checkpoint)

    @property
    def is_multilingual(self) -> bool:
        return self._tokens.is_multilingual

    @property
    def n_mels(self) -> int:
        return self._encoder.spec.channels

    @property
    def num_languages(self) -> int:
        return len(self._tokens.language_slots)

    def encode(self, features: StorageView | ArrayLike, to_cpu: bool = False) -> StorageView:
        """The result is always in the host's memory, which is what `to_cpu` asks for."""
        encoded = self._encode(self._spectrograms(as_batch(features)))
        _encoded.add(encoded)
        return encoded

    @fails_in_results(WhisperGenerationResultAsync, "prompts")
    @checked
    def generate(
        self,
        features: StorageView | ArrayLike,
        prompts: Sequence[Sequence[str]] | Sequence[Sequence[int]],
        *,
        asynchronous: bool = False,
        beam_size: int = 5,
        patience: float = 1,
        num_hypotheses: int = 1,
        length_penalty: float = 1,
        repetition_penalty: float = 1,
        no_repeat_ngram_size: int = 0,
        max_length: int = 448,
        return_scores: bool = False,
        return_logits_vocab: bool = False,
        return_no_speech_prob: bool = False,
        max_initial_timestamp_index: int = 50,
        suppress_blank: bool = True,
        suppress_tokens: Sequence[int] | None = (-1,),
        sampling_topk: int = 1,
        sampling_temperature: float = 1,
        seed: int | None = None,
    ) -> list[Any]:
        """A result for each window. `max_length` bounds the prompt and the output together."""
        special, batch = self._tokens, as_batch(features)
        _check_count("prompts", prompts, batch)
        if asynchronous:
            batch = batch.copy()  # The caller may fill its array again before the work starts.
        if sampling_topk > len(special.vocabulary):
            raise ValueError("The sampling_topk is greater than the vocabulary size")
        options = SearchOptions(
            frozenset([special.end]),
            max_length,
            beam_size=beam_size,
            patience=patience,
            num_hypotheses=num_hypotheses,
            length_penalty=length_penalty,
            length_counts_end_token=False,
            repetition_penalty=repetition_penalty,
            no_repeat_ngram_size=no_repeat_ngram_size,
            sampling_topk=sampling_topk,
            sampling_temperature=sampling_temperature,
            seed=seed,
        )
        parts = [special.split_prompt(prompt) for prompt in prompts]
        budgets = [self._budget(head, forced, max_length) for head, forced in parts]
        suppress = BanTokens(self._suppressed(suppress_tokens))
        tasks = []
        for (head, forced), budget, source in zip(
            parts, budgets, self._sources(features, batch), strict=True
        ):
            rules: list[Rule] = [suppress]
            if suppress_blank:
                rules.append(AtFirstStep(len(forced), BanTokens(special.suppressed_first)))
            if head[-1] != special.no_timestamps:
                rules.append(TimestampRules(special, len(forced), max_initial_timestamp_index))
            task = make_search(
                head,
                replace(options, max_length=budget),
                forced=forced,
                source=source,
                rules=rules,
                outputs={"edited_logits"} if return_logits_vocab else (),
                watch=head.index(special.start) if return_no_speech_prob else None,
            )
            tasks.append(task)
        futures = self.engine.submit(tasks, [0] * len(tasks))
        pending = [
            WhisperGenerationResultAsync(future, partial(_result, special, task, return_scores))
            for future, task in zip(futures, tasks, strict=True)
        ]
        return pending if asynchronous else collect(pending)

    def detect_language(self, features: StorageView | ArrayLike) -> list[list[tuple[str, float]]]:
        """For each window, the languages' tokens and probabilities, the likeliest first."""
        special = self._tokens
        if not special.is_multilingual:
            raise RuntimeError("detect_language can only be called on multilingual models")
        sources = self._sources(features, as_batch(features))
        logits = np.empty((len(sources), 1, len(special.vocabulary)), np.float32)
        tasks = [
            Forward([special.start], "logits", rows, source)
            for rows, source in zip(logits, sources, strict=True)
        ]
        wait(self.engine.submit(tasks, [0] * len(tasks)))
        names = special.vocabulary.to_tokens(special.languages)
        return [
            sorted(zip(names, softmax(row).tolist(), strict=True), key=lambda pair: -pair[1])
            for row in logits[:, 0, special.languages]
        ]

    @checked
    def align(
        self,
        features: StorageView | ArrayLike,
        start_sequence: Sequence[int],
        text_tokens: Sequence[Sequence[int]],
        num_frames: Sequence[int] | int,
        *,
        median_filter_width: int = 7,
    ) -> list[WhisperAlignmentResult]:
        """When each token is spoken, within the first `num_frames` of each spectrogram."""
        special, batch = self._tokens, as_batch(features)
        _check_count("text_tokens", text_tokens, batch)
        if median_filter_width > 1 and median_filter_width not in range(
            1, _MAX_FILTER_WIDTH + 1, 2
        ):
            raise ValueError(f"median_filter_width must be odd, and at most {_MAX_FILTER_WIDTH}")
        counts = _frame_counts(num_frames, len(batch))
        start = special.checked_ids(start_sequence, "start_sequence")
        texts = [special.checked_ids(text, "each of text_tokens") for text in text_tokens]
        sources = self._sources(features, batch)
        tasks = [
            Aligning(special, start, text, source, count // 2)
            for text, source, count in zip(texts, sources, counts, strict=True)
        ]
        results = []
        for heads, probabilities in wait(self.engine.submit(tasks, [len(t) for t in texts])):
            path = []
            if heads[0].size:
                path = cheapest_path(-similarity(heads, median_filter_width)[len(start) : -1])
            results.append(WhisperAlignmentResult(path, probabilities))
        return results

    def _spectrograms(self, batch: Floats) -> Floats:
        """As [batch, frames, n_mels]."""
        spec = self._encoder.spec
        if (
            batch.shape[1] != self.n_mels
            or spec.output_length(batch.shape[2]) > spec.position_count
        ):
            expected = f"[batch, {self.n_mels} mel bins, at most {2 * spec.position_count} frames]"
            raise invalid_shape(batch.shape, expected)
        return batch.transpose(0, 2, 1)

    def _sources(self, features: object, batch: Floats) -> list[Source]:
        encoder = self._encoder
        is_encoded = batch.shape[2] == encoder.spec.width and (
            batch.shape[1] != self.n_mels
            or (isinstance(features, StorageView) and features in _encoded)
        )
        windows = batch if is_encoded else self._spectrograms(batch)
        if len(windows) and not windows.shape[1]:
            raise ValueError("Invalid input features shape: the features have no frames")
        return [window if is_encoded else encoder.defer(window) for window in windows]

    def _budget(self, head: list[int], forced: list[int], max_length: int) -> int:
        """How many tokens may follow the prompt's head. Its last token is fed as the first step."""
        positions = self.engine.programs["decoder"].inputs["positions"].limit
        assert positions
        if len(head) + len(forced) > positions:
            raise ValueError(
                f"The prompt has {len(head) + len(forced)} tokens, but the model has only "
                f"{positions} positions. Shorten the prompt."
            )
        if len(head) > max_length:
            raise ValueError(
                f"The maximum decoding length must be > 0, but the prompt's {len(head)} tokens "
                f"take all of max_length={max_length}. Raise it, or shorten the prompt."
            )
        return min(max_length, positions) - len(head) + 1

    def _suppressed(self, ids: Sequence[int] | None) -> list[int]:
        if ids is None:
            return []
        if not is_list(ids):
            raise TypeError("suppress_tokens must be a list of token ids, or None")
        own = self._tokens.checked_ids([i for i in ids if i != -1], "suppress_tokens")
        return own + (self._tokens.suppressed if -1 in ids else [])


def _result(
    special: WhisperTokens, task: Search, with_scores: bool, hypotheses: list[Hypothesis]
) -> WhisperGenerationResult:
    ids, watched = [h.without([special.end]) for h in hypotheses], task.watched_logits
    return WhisperGenerationResult(
        [special.vocabulary.to_tokens(each) for each in ids],
        ids,
        [h.score for h in hypotheses if with_scores],
        [list(map(StorageView, h.kept("edited_logits"))) for h in hypotheses if task.outputs],
        0.0 if watched is None else float(softmax(watched)[special.no_speech]),
        None if watched is None else watched[special.languages],
    )


def _check_count(name: str, items: Any, batch: Floats) -> None:
    if not is_list(items):
        raise TypeError(f"{name} must be a list, with a list of tokens for each window")
    if len(items) != len(batch):
        raise ValueError(
            f"The number of {name} must match the batch size of the features, "
            f"but they are {len(items)} and {len(batch)}"
        )


def _frame_counts(num_frames: Any, windows: int) -> list[int]:
    counts = list(num_frames) if is_list(num_frames) else [num_frames] * windows
    if not all(isinstance(count, Integral) and int(count) >= 0 for count in counts):
        raise TypeError("num_frames must be an integer that is not negative, or a list of them")
    if len(counts) != windows:
        raise ValueError(
            f"Invalid batch size for argument num_frames: {len(counts)}, not {windows}"
        )
    return counts
