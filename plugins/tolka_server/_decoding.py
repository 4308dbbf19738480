"""From a request's parameters to the model's outputs, for completions and chat alike."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tolka.text import Delta, TextGenerator
from tolka_server._replies import ApiError
from tolka_server._requests import MAX_CHOICES, Generation
from tolka_server._schemas import Constraint
from tolka_server._service import Service

Output = AsyncGenerator[Delta, None]

STREAM_INTERVAL = 0.05
"""Tokens gather this long after a chunk. A chunk for each would take a core from the model."""


def outputs(
    service: Service,
    request: Generation,
    prompts: Sequence[list[str]],
    max_tokens: int | None,
    **options: Any,
) -> list[Output]:
    """`n` outputs for each prompt, which start when they are first read."""
    model: TextGenerator = service.models[request.model]
    if request.stream_options and not request.stream:
        raise ApiError(400, "stream_options needs stream to be true.", param="stream_options")
    schema = request.response_format.enforced()
    if schema is not None and request.min_tokens:
        raise ApiError(400, "JSON ends when it is complete, so it takes no min_tokens.")
    matcher = None if schema is None else service.schemas[request.model].compile(schema)
    options |= _sampling(request, len(model.tokenizer.vocabulary))
    # A stop string is found when its text is read, so that cannot wait for the end.
    options["interval"] = STREAM_INTERVAL if request.stream or request.stop else 10
    found = []
    for prompt, draw in product(prompts, range(request.n)):
        processors: list[Any] = []
        if request.presence_penalty or request.frequency_penalty:
            processors.append(partial(_penalize, request, len(prompt)))
        if matcher:
            processors.append(Constraint(matcher, len(prompt)))
        output = model.deltas(
            prompt,
            max_tokens=_room(_context(service, model), len(prompt), max_tokens),
            seed=None if request.seed is None else request.seed % 2**64 + (draw << 64),
            logits_processors=processors,
            **options,
        )
        found.append(output)
    return found


def check_choices(request: Generation, prompt_count: int) -> None:
    if prompt_count * request.n > MAX_CHOICES:
        raise ApiError(400, f"A request may ask for at most {MAX_CHOICES} choices.", param="n")


async def merged(sources: Sequence[Output]) -> AsyncGenerator[tuple[int, Delta], None]:
    """Each output's deltas as they come, with its index. Closing this stops them all."""
    if len(sources) == 1:
        async with aclosing(sources[0]):
            async for delta in sources[0]:
                yield 0, delta
        return
    arrived: asyncio.Queue[tuple[int, Delta | Exception]] = asyncio.Queue()

    async def forward(index: int) -> None:
        try:
            async for delta in sources[index]:
                arrived.put_nowait((index, delta))
        except Exception as error:
            arrived.put_nowait((index, error))

    tasks = [asyncio.create_task(forward(index)) for index in range(len(sources))]
    try:
        unfinished = len(sources)
        while unfinished:
            index, item = await arrived.get()
            if isinstance(item, Exception):
                raise item
            unfinished -= bool(item.finish)
            yield index, item
    finally:
        for task in tasks:
            task.cancel()


def _sampling(request: Generation, vocabulary_size: int) -> dict[str, Any]:
    options = request.model_dump(include={"min_tokens", "stop", "repetition_penalty"})
    options["logit_bias"] = {int(id_): bias for id_, bias in request.logit_bias.items()}
    # A lower temperature always draws the best token, and may overflow float32 on the way.
    if request.temperature >= 1e-5:
        options |= {"temperature": request.temperature, "top_p": request.top_p}
        options["top_k"] = request.top_k if request.top_k < vocabulary_size else 0
    return options


def _penalize(
    request: Generation, prompt_length: int, ids: list[int], logits: NDArray[np.float32]
) -> None:
    written, counts = np.unique(np.array(ids[prompt_length:], np.intp), return_counts=True)
    logits[written] -= request.presence_penalty + request.frequency_penalty * counts


def _context(service: Service, model: TextGenerator) -> int:
    trained = model.checkpoint.config.get("max_position_embeddings")
    limits = service.limits.context_tokens, model.position_limit("decoder") or trained
    return min(limit for limit in limits if isinstance(limit, int) and limit > 0)


def _room(context: int, prompt_length: int, max_tokens: int | None) -> int:
    if prompt_length + (max_tokens or 1) > context:
        message = (
            f"The context holds {context} tokens, but the prompt has {prompt_length} and the "
            f"output needs {max_tokens or 'at least 1'}. Shorten the prompt, or lower max_tokens."
        )
        raise ApiError(400, message, code="context_length_exceeded")
    return max_tokens or context - prompt_length
