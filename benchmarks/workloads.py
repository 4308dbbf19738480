"""What is measured."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from benchmarks import calls, metrics
from benchmarks.corpus import Corpus
from benchmarks.models import Model

TRANSLATOR = "google-t5/t5-small"
LLAMA = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"


@dataclass(frozen=True)
class Workload:
    model: str
    model_class: str
    call: calls.Call
    inputs: Callable[[Corpus, Model], Any]
    agreement: metrics.Agreement
    least_agreement: float
    """Catches a fast path that is broken. It is far below what a good one reaches."""
    unit: str = "tok/s"
    remark: Callable[[Model, Corpus, list[Any]], str] = lambda *_: ""
    splits_into_workers: bool = False
    """Also tried with a worker on each thread. An engine is credited with its better layout."""
    peers: tuple[str, ...] = ()
    """The other engines that can do it."""


def _bleu(model: Model, corpus: Corpus, output: list[Any]) -> str:
    score = metrics.bleu(model, corpus, output)
    return "" if score is None else f"BLEU {score:.2f}"


def _translation(call: calls.Call, count: int, least_agreement: float) -> Workload:
    inputs = partial(Corpus.sentences, count=count)
    return Workload(TRANSLATOR, "Translator", call, inputs, metrics.shared_tokens, least_agreement)


def _generation(call: calls.Call, count: int, length: int) -> Workload:
    inputs = partial(Corpus.windows, count=count, length=length)
    return Workload(LLAMA, "Generator", call, inputs, metrics.relative_likelihood, 0.8)


_SCORING = replace(
    _generation(calls.score, 8, 256),
    agreement=metrics.perplexity_ratio,
    least_agreement=0.94,
    remark=lambda model, corpus, output: f"perplexity {metrics.perplexity(output):.2f}",
)
_LANGUAGE_PEERS = "llama.cpp", "ik_llama.cpp", "openvino"
WORKLOADS = {
    "translate": replace(
        _translation(calls.translate, 128, 0.85), remark=_bleu, splits_into_workers=True
    ),
    "translate-one": _translation(calls.translate_singly, 12, 0.8),
    "decode": replace(_generation(calls.decode, 1, 8), peers=_LANGUAGE_PEERS),
    "prefill": replace(_generation(calls.prefill, 3, 512), peers=_LANGUAGE_PEERS),
    "batch-decode": _generation(calls.decode, 16, 8),
    "score": _SCORING,
    "score-gpt2": replace(_SCORING, model=GPT2),
    "whisper": Workload(
        "openai/whisper-base",
        "models.Whisper",
        calls.transcribe,
        Corpus.spectrogram,
        metrics.shared_tokens,
        least_agreement=0.9,
        unit="windows/s",
        remark=lambda model, corpus, output: repr(model.tokenizer.decode(output[0])[:48]),
    ),
    "embed": Workload(
        "sentence-transformers/all-MiniLM-L6-v2",
        "Encoder",
        calls.embed,
        Corpus.sorted_ids,
        metrics.mean_cosine,
        least_agreement=0.99,
        unit="sent/s",
        peers=("onnxruntime",),
    ),
}
