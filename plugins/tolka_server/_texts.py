"""The routes that embed, rerank and translate."""

from __future__ import annotations

import base64
from functools import partial

from fastapi import APIRouter, Request, Response

from tolka.text import TextEncoder, TextTranslator, Tokenizer
from tolka_server._replies import ApiError, Json, reply
from tolka_server._requests import EmbeddingRequest, RerankRequest, TranslateRequest
from tolka_server._service import Service, service_of

router = APIRouter()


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


@router.post("/v1/translate")
async def translate(body: TranslateRequest, request: Request) -> Response:
    """A translation of each text, line by line."""
    service = service_of(request)
    return await service.run(partial(_translate, service, body))


def _embed(service: Service, request: EmbeddingRequest) -> Response:
    model: TextEncoder = service.model(request.model, "embed")
    texts = _inputs(service, request.input, "input")
    read = _count_input(service, model.tokenizer, texts, may_be_cut=request.truncate)
    options = request.model_dump(include={"dimensions", "normalize", "prompt_name", "truncate"})
    vectors = model.embed(texts, **options)
    if request.encoding_format == "base64":
        rows = [base64.b64encode(row.tobytes()).decode() for row in vectors.astype("<f4")]
    else:
        rows = vectors.tolist()
    data = [{"object": "embedding", "index": i, "embedding": row} for i, row in enumerate(rows)]
    return _listing(request.model, "data", data, service.usage(request.model, read))


def _rerank(service: Service, request: RerankRequest) -> Response:
    model: TextEncoder = service.model(request.model, "rerank")
    documents = _inputs(service, request.documents, "documents")
    # A cross-encoder tokenizes the query again with each document, so it is never just cut.
    read = _count_input(service, model.tokenizer, [request.query])
    read += _count_input(service, model.tokenizer, documents, may_be_cut=request.truncate)
    hits = model.rerank(request.query, documents, top_k=request.top_n, truncate=request.truncate)
    results = [
        {"index": hit.index, "relevance_score": hit.score}
        | ({"document": {"text": hit.text}} if request.return_documents else {})
        for hit in hits
    ]
    return _listing(request.model, "results", results, service.usage(request.model, read))


def _translate(service: Service, request: TranslateRequest) -> Response:
    model: TextTranslator = service.model(request.model, "translate")
    texts = _inputs(service, request.input, "input")
    read = _count_input(service, model.tokenizer, texts)
    options = request.model_dump(exclude={"model", "input"})
    found = model.translations(texts, **options)
    data = [
        {
            "object": "translation",
            "index": index,
            "text": each.text,
            "score": each.score,
            "finish_reason": "length" if each.truncated else "stop",
        }
        for index, each in enumerate(found)
    ]
    written = sum(len(model.tokenizer.target.tokenize(each.text)) for each in found)
    return _listing(request.model, "data", data, service.usage(request.model, read, written))


def _inputs(service: Service, given: str | list[str], param: str) -> list[str]:
    texts = [given] if isinstance(given, str) else given
    if len(texts) > service.limits.inputs:
        message = f"A request may have at most {service.limits.inputs} texts, not {len(texts)}."
        raise ApiError(400, message, param=param)
    return texts


def _count_input(
    service: Service, tokenizer: Tokenizer, texts: list[str], *, may_be_cut: bool = False
) -> int:
    counts, most = [len(tokenizer.tokenize(text)) for text in texts], service.limits.context_tokens
    if max(counts) > most and not may_be_cut:
        message = f"A text has {max(counts)} tokens, over the limit of {most}. Split it."
        raise ApiError(400, message, code="context_length_exceeded")
    return sum(counts)


def _listing(model: str, key: str, items: list[Json], usage: Json) -> Response:
    return reply({"object": "list", "model": model, key: items, "usage": usage})
