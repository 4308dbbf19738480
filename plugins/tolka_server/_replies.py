"""JSON, event streams and errors, in OpenAI's shapes."""

from __future__ import annotations

import json
import logging
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import Any

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

Json = dict[str, Any]

_log = logging.getLogger("tolka")
_TYPES = {401: "authentication_error", 429: "rate_limit_error", 500: "server_error"}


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
        kind = _TYPES.get(status, "invalid_request_error")
        self.body = {"error": {"message": message, "type": kind, "param": param, "code": code}}

    def reply(self) -> Response:
        return reply(self.body, self.status_code, self.headers)


def reply(body: Json, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(_encode(body), status, headers, "application/json")


def explain(error: Exception) -> ApiError:
    """Tolka raises `ValueError` for bad input. Anything else is the server's fault."""
    if isinstance(error, ApiError):
        return error
    if isinstance(error, HTTPException):
        return ApiError(error.status_code, error.detail, headers=error.headers)
    if isinstance(error, RequestValidationError):
        return _invalid(list(error.errors()))
    if isinstance(error, ValueError):
        return ApiError(400, str(error))
    return ApiError(500, f"The server failed ({type(error).__name__}). Its log has the cause.")


async def handle_error(request: Request, error: Exception) -> Response:
    return explain(error).reply()


def _invalid(problems: list[Any]) -> ApiError:
    # Each member of a union reports a problem, and the one that got furthest is the relevant one.
    problem = max(problems, key=lambda each: len(each["loc"]))
    path = problem["loc"][1:]
    if problem["type"] == "json_invalid" or not path:
        return ApiError(400, f"The body must be a JSON object of parameters: {problem['msg']}")
    param = str(path[0])
    if problem["type"] == "extra_forbidden":
        where = f" in '{param}'" if len(path) > 1 else ""
        message = f"The parameter '{path[-1]}'{where} is not supported. Leave it out."
        return ApiError(400, message, param=param, code="unsupported_parameter")
    return ApiError(400, f"{'.'.join(map(str, path))}: {problem['msg']}", param=param)


class EventStream(StreamingResponse):
    """Server-sent events. The status waits for the first one, so an early error is a plain one."""

    def __init__(self, events: AsyncGenerator[Json, None]) -> None:
        self._events = events
        super().__init__((), headers={"cache-control": "no-cache"}, media_type="text/event-stream")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(data: bytes, is_last: bool = False) -> None:
            body = b"data: %b\n\n" % data
            await send({"type": "http.response.body", "body": body, "more_body": not is_last})

        async with aclosing(self._events) as events:
            first = await anext(events)
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            await write(_encode(first))
            try:
                async for event in events:
                    await write(_encode(event))
            except Exception as error:
                if (explained := explain(error)).status_code == 500:
                    _log.exception("A stream failed")
                await write(_encode(explained.body))
        await write(b"[DONE]", is_last=True)


_encoder = json.JSONEncoder(separators=(",", ":"))


def _encode(body: Json) -> bytes:
    return _encoder.encode(body).encode()
