"""From a call's options, which name tokens as users do, to its requests."""

from __future__ import annotations

import logging
import math
from collections.abc import Collection, Generator, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any, TypeVar
from weakref import WeakSet

from tolka.checkpoint import Checkpoint
from tolka.checks import Batch, Tokens, checked, is_list, is_list_of
from tolka.decoding.alternatives import check_alternatives
from tolka.decoding.options import SearchOptions
from tolka.decoding.request import Listener, Request
from tolka.decoding.rules import BANNED, AllowOnly, Editor, LogitsProcessor
from tolka.decoding.source import SourceText, decoder_input, target_tokens
from tolka.decoding.stream import EventStream
from tolka.engine import Engine
from tolka.engine.examples import Example, run_examples
from tolka.plugin import registry

T = TypeVar("T")
EndToken = str | Sequence[str] | Sequence[int]
LogitBias = Mapping[str, float] | Mapping[int, float]
Processors = Sequence[LogitsProcessor | str]

DRAFT_TOKENS = 4
"""With a draft model, unless the call says otherwise."""
_warned: WeakSet[Engine] = WeakSet()


class Call:
    """The options that docs/decoding.md explains, checked against one model."""

    @checked
    def __init__(
        self,
        engine: Engine,
        *,
        max_length: int,
        min_length: int = 0,
        max_batch_size: int = 0,
        batch_type: str = "examples",
        beam_size: int = 1,
        patience: float = 1,
        num_hypotheses: int = 1,
        length_penalty: float = 1,
        coverage_penalty: float = 0,
        repetition_penalty: float = 1,
        presence_penalty: float = 0,
        frequency_penalty: float = 0,
        no_repeat_ngram_size: int = 0,
        disable_unk: bool = False,
        suppress_sequences: Batch | None = None,
        end_token: EndToken | None = None,
        prefix_bias_beta: float = 0,
        static_prompt: Tokens | None = None,
        cache_static_prompt: bool = True,
        use_vmap: bool = False,
        return_alternatives: bool = False,
        min_alternative_expansion_prob: float = 0,
        sampling_topk: int = 1,
        sampling_topp: float = 1,
        sampling_temperature: float = 1,
        replace_unknowns: bool = False,
        seed: int | None = None,
        logit_bias: LogitBias | None = None,
        logits_processors: Processors | None = None,
        speculative_tokens: int | None = None,
        outputs: Collection[str] = (),
    ) -> None:
        """`outputs` names the decoder's outputs to keep for each token, as for `Search`."""
        decoder = engine.programs["decoder"]
        self.engine = engine
        self.batching = max_batch_size, batch_type
        self.vocabulary = engine.checkpoint.vocabulary
        self._size = decoder.outputs["logits"].width
        self._outputs = {*outputs, *["attention"] * bool(replace_unknowns or coverage_penalty)}
        self.target_tokens = partial(target_tokens, self.vocabulary, replace_unknowns)
        """Unlike a method, it does not keep the engine alive for as long as a result."""
        self._static = [] if static_prompt is None else self.vocabulary.to_ids(static_prompt)
        self._shares_prefix = bool(cache_static_prompt)
        self._vocabulary_map = None
        if use_vmap:
            self._vocabulary_map = registry().exports["engines.vmap"].get()(engine.checkpoint)
        if not self._outputs.issubset(decoder.outputs):
            raise ValueError(
                "This model reports no attention over its source, which return_attention, "
                "replace_unknowns and coverage_penalty need"
            )
        if sampling_topk > self._size:
            raise ValueError(
                f"sampling_topk option ({sampling_topk}) is greater than the "
                f"vocabulary size ({self._size})"
            )
        if return_alternatives and speculative_tokens:
            raise ValueError("speculative_tokens is not compatible with return_alternatives")
        self.options = SearchOptions(
            end_tokens=frozenset(self._predictable(self._end_ids(end_token))),
            max_length=max_length,
            min_length=min_length,
            beam_size=beam_size,
            patience=patience,
            num_hypotheses=1 if return_alternatives else num_hypotheses,
            length_penalty=length_penalty,
            coverage_penalty=coverage_penalty,
            prefix_bias_beta=prefix_bias_beta,
            repetition_penalty=repetition_penalty,
            presence_penalty=presence_penalty,
            frequency_penalty=frequency_penalty,
            no_repeat_ngram_size=no_repeat_ngram_size,
            suppress_sequences=self._suppressed(suppress_sequences, disable_unk),
            logit_bias=self._biases(logit_bias),
            logits_processors=_processors(logits_processors),
            sampling_topk=sampling_topk,
            sampling_topp=sampling_topp,
            sampling_temperature=sampling_temperature,
            seed=seed,
            speculative_tokens=speculative_tokens or 0,
        )
        self._alternatives = None
        if return_alternatives:
            self._alternatives = num_hypotheses, min_alternative_expansion_prob
            check_alternatives(self.options, *self._alternatives)
        if engine.draft and speculative_tokens is None and self.options._can_speculate:
            self.options = replace(self.options, speculative_tokens=DRAFT_TOKENS)

    def generation(
        self, prompt: Sequence[int], forced: Sequence[int] = (), on_token: Listener | None = None
    ) -> Request:
        if not prompt:
            raise ValueError("One input has no decoder start token: a prompt needs at least one")
        check_prompt(self.engine, len(self._static) + len(prompt) + len(forced))
        return Request(
            [*self._static, *prompt],
            self.options,
            forced,
            outputs=self._outputs,
            on_token=on_token,
            shares_prefix=self._shares_prefix,
            static_length=len(self._static),
            alternatives=self._alternatives,
        )

    def translation(
        self, source: SourceText, prefix: Tokens = (), on_token: Listener | None = None
    ) -> Request:
        """`source` must not be empty."""
        if not (ids := decoder_input(self.engine.checkpoint, prefix)):
            raise ValueError(
                "One input has no decoder start token: this model takes it from target_prefix"
            )
        rules, hints = [], []
        if self._vocabulary_map:
            allowed = self._vocabulary_map.candidates(source.words)
            allowed.extend(ids)
            rules.append(AllowOnly(allowed, self._size))
        if self.options.speculative_tokens:
            hints = self._predictable(map(self.vocabulary.find, source.words))
        return Request(
            ids[:1],
            self.options,
            ids[1:],
            source.inputs,
            rules,
            self._outputs,
            on_token,
            hints=hints,
            alternatives=self._alternatives,
        )

    def results(self, examples: Iterable[Example[T]]) -> Generator[T, None, None]:
        return run_examples(self.engine, examples, *self.batching)

    def stream(self, requests: Sequence[Request]) -> EventStream:
        return EventStream(self.engine, requests, *self.batching)

    def _predictable(self, ids: Iterable[int | None]) -> list[int]:
        """A vocabulary may list special tokens that the model has no logits for."""
        return [i for i in ids if i is not None and i < self._size]

    def _id(self, token: Any) -> int:
        if isinstance(token, str):
            return self.vocabulary.id(token)
        if not isinstance(token, Integral):
            raise TypeError(f"A token must be a string or an id, not {token!r}")
        if not 0 <= int(token) < self._size:
            raise ValueError(f"Token id {token} is outside the vocabulary (size {self._size})")
        return int(token)

    def _end_ids(self, end_token: EndToken | None) -> list[int | None]:
        if end_token is None or isinstance(end_token, str):
            return [self._id(end_token) if end_token else self.vocabulary.find(self.vocabulary.eos)]
        if not (is_list_of(str, end_token) or is_list_of(Integral, end_token)):
            raise TypeError(f"end_token must be a token, or a list of tokens or ids: {end_token!r}")
        return [self._id(token) for token in end_token]

    def _suppressed(self, given: Batch | None, disable_unk: bool) -> list[list[int]]:
        vocabulary = self.vocabulary
        sequences = [
            [vocabulary.id(t) for t in tokens] for tokens in (() if given is None else given)
        ]
        if disable_unk and (unk := vocabulary.find(vocabulary.unk)) is not None:
            sequences.append([unk])
        return [ids for ids in sequences if self._predictable(ids[-1:])]

    def _biases(self, given: LogitBias | None) -> dict[int, float]:
        if given is None:
            return {}
        if not isinstance(given, Mapping) or not is_list_of(Real, list(given.values())):
            raise TypeError("logit_bias must be a dictionary from tokens or ids to numbers")
        if not all(-math.inf <= bias < 1e30 for bias in given.values()):
            raise ValueError("A logit_bias must be below 1e30; -inf bans its token")
        biases = {self._id(token): float(bias) for token, bias in given.items()}
        biases = {token: biases[token] for token in self._predictable(biases)}
        if len(biases) == self._size and max(biases.values()) <= BANNED:
            raise ValueError("logit_bias bans every token. Leave at least one to choose.")
        return biases


def trained_length(checkpoint: Checkpoint) -> int | None:
    """The context that the model's files state. A multimodal one's is in `text_config`."""
    config, key = checkpoint.config, "max_position_embeddings"
    text = section if isinstance(section := config.get("text_config"), Mapping) else config
    stated = text.get(key, config.get(key))
    return stated if type(stated) is int and stated > 0 else None


def check_prompt(engine: Engine, length: int) -> None:
    """Refuse, or warn of, what a language model would turn into nonsense with no error."""
    if engine.programs["decoder"].outputs["logits"].width == 1:
        raise ValueError(
            f"'{engine.checkpoint.files.label}' was saved without an output layer, so it can only "
            "embed texts. Open it with tolka.load, and call embed."
        )
    # Rotary positions have no table to run out of.
    trained = trained_length(engine.checkpoint)
    if trained and trained < length and engine not in _warned:
        _warned.add(engine)
        message = "A prompt has %d tokens, but '%s' was made for %d. Its output may be nonsense."
        logging.getLogger("tolka").warning(message, length, engine.checkpoint.files.label, trained)


def _processors(given: Processors | None) -> list[LogitsProcessor]:
    if given is None:
        return []
    if not is_list(given) or not all(isinstance(p, str | Editor) or callable(p) for p in given):
        raise TypeError("logits_processors must be a list of functions or registered names")
    return [_registered(item) if isinstance(item, str) else item for item in given]


def _registered(name: str) -> LogitsProcessor:
    entries = registry().logits_processors
    if name not in entries:
        raise ValueError(
            f"No plugin registers the logits processor '{name}'. "
            f"Registered are: {', '.join(entries) or 'none'}"
        )
    processor: LogitsProcessor = entries[name].get()
    return processor
