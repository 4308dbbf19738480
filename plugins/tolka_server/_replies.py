"""JSON, event streams and errors, in OpenAI's shapes."""

from __future__ import annotations

import json
import logging
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing
from typing import Any

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

Json = dict[str, Any]

STREAM = "tolka.stream"
LIBRETRANSLATE = ("/translate", "/languages")

_log = logging.getLogger("tolka")
_TYPES = {401: "authentication_error", 429: "rate_limit_error"}


class ApiError(HTTPException):
    def __init__(
        self,
        status: int,
        message: str,
        *,
        param: str | None = None,
        code: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(status, message, headers)
        kind = _TYPES.get(status, "invalid_request_error" if status < 500 else "server_error")
        self.body = {"error": {"message": message, "type": kind, "param": param, "code": code}}

    def reply(self, scope: Scope) -> Response:
        """LibreTranslate's clients expect the message alone."""
        body = {"error": self.detail} if route_path(scope) in LIBRETRANSLATE else self.body
        return reply(body, self.status_code, self.headers)


def route_path(scope: Scope) -> str:
    return str(scope["path"]).removeprefix(scope.get("root_path", ""))


async def handle_error(request: Request, error: Exception) -> Response:
    return explain(error).reply(request.scope)


def reply(body: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(encode(body), status, headers, "application/json")


def explain(error: Exception) -> ApiError:
    """Tolka raises `ValueError` for bad input. Anything else is the server's fault."""
    if isinstance(error, ApiError):
        return error
    if isinstance(error, HTTPException):
        return ApiError(error.status_code, error.detail, headers=error.headers)
    if isinstance(error, RequestValidationError):
        return _invalid(error)
    if isinstance(error, ValueError):
        return ApiError(400, str(error))
    # A request waits for others to make room in the cache, so this one cannot fit even alone.
    if isinstance(error, MemoryError) and "TOLKA_KV_CACHE_MB" in str(error):
        return ApiError(400, str(error), code="context_length_exceeded")
    _log.error("A request failed", exc_info=error)
    return ApiError(500, f"The server failed ({type(error).__name__}). Its log has the cause.")


def _invalid(error: RequestValidationError) -> ApiError:
    def relevance(problem: Any) -> tuple[int, bool]:
        # Each member of a union reports its problems. The relevant one got furthest, and one
        # whose `type` does not match got nowhere.
        loc = problem["loc"]
        mismatch = next((size for size in range(len(loc)) if loc[:size] in mismatched), None)
        if mismatch is None:
            kind = problem["type"]
            return len(_path(loc, error.body, kind == "missing")), not kind.endswith("_type")
        return len(_path(loc[:mismatch], error.body)), loc[-1] == "type"

    mismatched = {each["loc"][:-1] for each in error.errors() if each["loc"][-1] == "type"}
    problem = max(error.errors(), key=relevance)
    path = _path(problem["loc"], error.body, problem["type"] == "missing")
    if problem["type"] == "json_invalid" or not path:
        return ApiError(400, f"The body must be a JSON object of parameters: {problem['msg']}")
    param = path[0]
    if problem["type"] == "extra_forbidden":
        where = f" in '{param}'" if len(path) > 1 else ""
        message = f"The parameter '{path[-1]}'{where} is not supported. Leave it out."
        return ApiError(400, message, param=param, code="unsupported_parameter")
    message = problem["msg"].removeprefix("Value error, ").replace(" after validation", "")
    return ApiError(400, f"{'.'.join(path)}: {message}", param=param)


def _path(loc: Sequence[Any], body: Any, is_missing: bool = False) -> list[str]:
    """Where in the body a problem lies, without the names of unions' members."""
    path, steps = [], loc[1:]
    for count, step in enumerate(steps, 1):
        is_index = isinstance(body, list) and isinstance(step, int)
        if is_index or (isinstance(body, Mapping) and step in body):
            body = body[step]
        elif not is_missing or count < len(steps):
            continue
        path.append(str(step))
    return path


class EventStream(StreamingResponse):
    """Server-sent events. The status waits for the first one, so an early error is a plain one.

    It stands in the scope under `STREAM`, so that the gate can end it at a shutdown.
    """

    def __init__(self, events: AsyncGenerator[Json, None]) -> None:
        self._events = events
        super().__init__((), headers={"cache-control": "no-cache"}, media_type="text/event-stream")

    def frame(self, event: Json) -> bytes:
        return b"data: %b\n\n" % encode(event)

    def ending(self, error: ApiError | None) -> bytes:
        return (self.frame(error.body) if error else b"") + b"data: [DONE]\n\n"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(body: bytes, is_last: bool = False) -> None:
            await send({"type": "http.response.body", "body": body, "more_body": not is_last})

        scope[STREAM], failure = self, None
        async with aclosing(self._events) as events:
            first = await anext(events)
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            await write(self.frame(first))
            try:
                async for event in events:
                    await write(self.frame(event))
            except Exception as error:
                failure = explain(error)
        await write(self.ending(failure), is_last=True)


_encoder = json.JSONEncoder(separators=(",", ":"))


def encode(body: Any) -> bytes:
    return _encoder.encode(body).encode()
