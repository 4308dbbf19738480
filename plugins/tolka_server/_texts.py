"""The routes that embed and rerank."""

from __future__ import annotations

import base64
from functools import partial

from fastapi import APIRouter, Request, Response

from tolka.text import TextEncoder, Tokenizer
from tolka_server._replies import ApiError, Json, reply
from tolka_server._requests import EmbeddingRequest, RerankRequest
from tolka_server._service import Service, service_of

router = APIRouter()

_UNSETTLED = 1024
"""At most this many tokens before a cut may differ from those of the whole text."""


@router.post("/v1/embeddings")
async def embed(body: EmbeddingRequest, request: Request) -> Response:
    """A vector for each text."""
    service = service_of(request)
    return await service.run(partial(_embed, service, body))


@router.post("/v1/rerank")
async def rerank(body: RerankRequest, request: Request) -> Response:
    """Documents by their relevance to a query, best first."""
    service = service_of(request)
    return await service.run(partial(_rerank, service, body))


def _embed(service: Service, request: EmbeddingRequest) -> Response:
    model: TextEncoder = service.model(request.model, "embed")
    texts = listed(service, request.input, "input")
    _check_characters(service, texts)
    meter = _Meter(service, request)
    prompt_name = service.prompt_name if request.prompt_name is None else request.prompt_name
    options = request.model_dump(include={"dimensions", "normalize"})
    vectors = model.embed(texts, prompt_name=prompt_name, **options, **meter.options)
    if request.encoding_format == "base64":
        rows = [base64.b64encode(row.tobytes()).decode() for row in vectors.astype("<f4")]
    else:
        rows = vectors.tolist()
    data = [{"object": "embedding", "index": i, "embedding": row} for i, row in enumerate(rows)]
    return listing(request.model, "data", data, service.usage(request.model, meter.tokens))


def _rerank(service: Service, request: RerankRequest) -> Response:
    model: TextEncoder = service.model(request.model, "rerank")
    documents = listed(service, request.documents, "documents")
    _check_characters(service, documents)
    # A cross-encoder reads the query again with each document, so a long one is never just cut.
    count_tokens(service, model.tokenizer, [request.query])
    meter = _Meter(service, request)
    hits = model.rerank(request.query, documents, top_k=request.top_n, **meter.options)
    results = [
        {"index": hit.index, "relevance_score": hit.score}
        | ({"document": {"text": hit.text}} if request.return_documents else {})
        for hit in hits
    ]
    return listing(request.model, "results", results, service.usage(request.model, meter.tokens))


class _Meter:
    """Counts the tokens that an encoder reads, and holds each input to the server's limit."""

    def __init__(self, service: Service, request: EmbeddingRequest | RerankRequest) -> None:
        self._most, self.tokens = service.limits.context_tokens, 0
        is_chosen = "truncate" in request.model_fields_set
        self._truncate = request.truncate if is_chosen else service.truncate

    @property
    def options(self) -> Json:
        return {"truncate": self._truncate, "_on_input": self._count}

    def _count(self, tokens: int) -> None:
        if not self._truncate and tokens > self._most:
            raise _too_long(tokens, self._most)
        self.tokens += tokens


def listed(service: Service, given: str | list[str], param: str, unit: str = "texts") -> list[str]:
    texts = [given] if isinstance(given, str) else given
    if len(texts) > service.limits.inputs:
        message = (
            f"A request may have at most {service.limits.inputs} {unit}, not {len(texts)}. "
            "Send fewer at a time, or raise the server's --max-inputs."
        )
        raise ApiError(400, message, param=param)
    return texts


def count_tokens(service: Service, tokenizer: Tokenizer, texts: list[str]) -> int:
    _check_characters(service, texts)
    return sum(_count(tokenizer, text, service.limits.context_tokens) for text in texts)


def _count(tokenizer: Tokenizer, text: str, most: int) -> int:
    """A text with more than `most` tokens is refused as soon as its start shows that."""
    size = 6 * (most + _UNSETTLED)
    while size < len(text):
        if len(tokenizer.tokenize(text[:size])) > most + _UNSETTLED:
            raise _too_long(f"at least {most + 1}", most)
        size *= 4
    if (count := len(tokenizer.tokenize(text))) > most:
        raise _too_long(count, most)
    return count


def _check_characters(service: Service, texts: list[str]) -> None:
    # A text with few tokens, such as one of spaces, is tokenized whole, which takes a while.
    if (longest := max(map(len, texts), default=0)) > service.limits.body_bytes:
        message = f"A text has {longest} characters, over --max-body-bytes. Split it."
        raise ApiError(400, message, code="context_length_exceeded")


def _too_long(count: int | str, most: int) -> ApiError:
    message = f"A text has {count} tokens, over the limit of {most}. Split it."
    return ApiError(400, message, code="context_length_exceeded")


def listing(model: str, key: str, items: list[Json], usage: Json) -> Response:
    return reply({"object": "list", "model": model, key: items, "usage": usage})
