"""How good an output is, and how close to that of CTranslate2 in float32, from 0 to 1."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import chain
from statistics import fmean
from typing import Any

import numpy as np

from benchmarks.calls import Call, Tokens
from benchmarks.corpus import Corpus
from benchmarks.models import Model


def bleu(model: Model, corpus: Corpus, outputs: list[Tokens]) -> float | None:
    from sacrebleu import corpus_bleu

    if corpus.references is None:
        return None
    texts = [model.tokenizer.detokenize(tokens) for tokens in outputs]
    return float(corpus_bleu(texts, [corpus.references[: len(texts)]]).score)


def perplexity(log_probs: list[list[float]]) -> float:
    return math.exp(-fmean(chain.from_iterable(log_probs)))


@dataclass(frozen=True)
class Oracle:
    """CTranslate2's module and float32 model, with the timed call and its inputs."""

    engine: Any
    model: Any
    call: Call
    inputs: Any
    vocabulary: Callable[[list[int]], Tokens]

    def output(self) -> list[Any]:
        return self.call(self.engine, self.model, self.inputs).output


Agreement = Callable[[Oracle, list[Any]], float]


def shared_tokens(oracle: Oracle, output: list[Any]) -> float:
    matchers = (
        SequenceMatcher(None, ours, theirs, autojunk=False)
        for ours, theirs in zip(output, oracle.output(), strict=True)
    )
    return fmean(matcher.ratio() for matcher in matchers)


def perplexity_ratio(oracle: Oracle, output: list[Any]) -> float:
    lower, higher = sorted([perplexity(output), perplexity(oracle.output())])
    return lower / higher


def mean_cosine(oracle: Oracle, output: list[Any]) -> float:
    ours, theirs = np.array(output), np.array(oracle.output())
    norms = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
    return float(np.mean(np.sum(ours * theirs, axis=1) / norms))


def relative_likelihood(oracle: Oracle, output: list[Any]) -> float:
    """Each token's probability over the best one's, after the same history.

    Two greedy outputs part for good at the first near tie, so they cannot be compared directly.
    """
    ratios: list[float] = []
    for prompt, ids in zip(oracle.inputs, output, strict=True):
        fed = prompt + oracle.vocabulary(ids[:-1])
        rows = np.array(oracle.model.forward_batch([fed]))[0, -len(ids) :]
        ratios += [math.exp(row[id_] - row.max()) for row, id_ in zip(rows, ids, strict=True)]
    return fmean(ratios)
