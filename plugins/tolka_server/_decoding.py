"""From a request's parameters to the model's outputs, for completions and chat alike."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Sequence
from itertools import product
from typing import Any

from tolka.text import ChatPrompt, Delta, TextGenerator
from tolka_server._replies import ApiError
from tolka_server._requests import MAX_CHOICES, Generation
from tolka_server._service import Service

Outputs = AsyncGenerator[tuple[int, Delta], None]
"""Their deltas as they come, each with its index."""

STREAM_INTERVAL = 0.05
"""Tokens gather this long after a chunk. A chunk for each would take a core from the model."""


def outputs(
    service: Service,
    request: Generation,
    prompts: Sequence[list[str] | ChatPrompt],
    max_tokens: int | None,
    **options: Any,
) -> Outputs:
    """`n` outputs for each prompt, which start when they are first read."""
    model: TextGenerator = service.models[request.model]
    if request.stream_options and not request.stream:
        raise ApiError(400, "stream_options needs stream to be true.", param="stream_options")
    options |= _sampling(request, len(model.tokenizer.vocabulary))
    # A stop string is found when its text is read, so that cannot wait for the end.
    interval = STREAM_INTERVAL if request.stream or request.stop else 10
    most = service.limits.context_tokens
    context = min(model._context_length or most, most)
    found = []
    for prompt, draw in product(prompts, range(request.n)):
        length = prompt_length(prompt)
        own = {
            "prompt": prompt,
            "max_tokens": _room(context, length, max_tokens),
            "seed": None if request.seed is None else request.seed % 2**64 + (draw << 64),
        }
        found.append(options | own)
    return model.interleaved_deltas(found, interval=interval)


def prompt_length(prompt: list[str] | ChatPrompt) -> int:
    return len(prompt.tokens if isinstance(prompt, ChatPrompt) else prompt)


def check_choices(request: Generation, prompt_count: int) -> None:
    if prompt_count * request.n > MAX_CHOICES:
        raise ApiError(400, f"A request may ask for at most {MAX_CHOICES} choices.", param="n")


def _sampling(request: Generation, vocabulary_size: int) -> dict[str, Any]:
    penalties = "repetition_penalty", "presence_penalty", "frequency_penalty"
    options = request.model_dump(include={"min_tokens", "stop", *penalties})
    options["logit_bias"] = {int(id_): bias for id_, bias in request.logit_bias.items()}
    # A lower temperature always draws the best token, and may overflow float32 on the way.
    if request.temperature >= 1e-5:
        options |= {"temperature": request.temperature, "top_p": request.top_p}
        options["top_k"] = request.top_k if request.top_k < vocabulary_size else 0
    return options


def _room(context: int, read: int, max_tokens: int | None) -> int:
    if read + (max_tokens or 1) > context:
        message = (
            f"The context holds {context} tokens, but the prompt has {read} and the "
            f"output needs {max_tokens or 'at least 1'}. Shorten the prompt, or lower max_tokens."
        )
        raise ApiError(400, message, code="context_length_exceeded")
    return max_tokens or context - read
