"""Live transcription over a WebSocket."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import asdict
from typing import Any, TypeVar
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.websockets import WebSocket, WebSocketDisconnect

from tolka_server._replies import ApiError, Json, explain
from tolka_server._service import Service
from tolka_server._speech import supported

T = TypeVar("T")

_REFUSED = 1008
_OPENING_SECONDS = 10


class _Opening(BaseModel):
    model_config = ConfigDict(extra="forbid")

    model: str
    sample_rate: int = Field(16_000, ge=1000, le=192_000)
    language: str | None = Field(None, max_length=100)
    prompt: str | None = Field(None, max_length=4096)
    translate: bool = False
    multilingual: bool = False
    word_timestamps: bool = False
    partials: bool = True
    api_key: str = ""
    """Browsers cannot put a header on a WebSocket."""


class LiveRoute:
    """The gate passes WebSockets by, so this checks the key and the limits itself."""

    def __init__(self, service: Service, origins: Sequence[str]) -> None:
        self._service, self._origins = service, [origin.rstrip("/") for origin in origins]
        self._active = 0

    async def serve(self, socket: WebSocket) -> None:
        # Browsers let any site open a WebSocket to any server, without asking it as CORS does.
        origin = socket.headers.get("origin")
        is_own = origin is None or urlsplit(origin).netloc == socket.headers.get("host")
        if not (is_own or origin in self._origins or "*" in self._origins):
            await socket.close(_REFUSED)
            return
        await socket.accept()
        with suppress(WebSocketDisconnect):
            try:
                await self._transcribe(socket)
            except WebSocketDisconnect:
                raise
            except Exception as error:
                await _send(socket, {"type": "error", **explain(error).body})
                await socket.close(_REFUSED)
            else:
                await _send(socket, {"type": "done"})
                await socket.close()

    async def _transcribe(self, socket: WebSocket) -> None:
        service, opening = self._service, await _read_opening(socket)
        if refusal := service.key_refusal(socket.headers, opening.api_key):
            raise refusal
        model = service.model(opening.model, "transcribe")
        given = opening.model_dump(exclude={"model", "partials", "api_key"})
        options = supported(opening.model, model, given)
        # Each holds one of the service's threads for long, and other requests need some too.
        if self._active >= (most := max(1, service.limits.requests // 2)):
            message = f"The server is at its limit of {most} live sessions. Try again shortly."
            raise ApiError(429, message, code="rate_limit_exceeded")
        session = _Session(socket, service, opening.sample_rate)

        def work() -> None:
            updates = model.transcribe_live(session.chunks(), partials=opening.partials, **options)
            with closing(updates):
                for update in updates:
                    event = {"type": "final" if update.is_final else "partial", "text": update.text}
                    session.send(event | {"segments": list(map(asdict, update.segments))})

        self._active += 1
        try:
            await _send(socket, {"type": "ready"})
            await service.run(work)
        finally:
            self._active -= 1


async def _read_opening(socket: WebSocket) -> _Opening:
    try:
        return _Opening.model_validate_json(
            await asyncio.wait_for(_receive(socket), _OPENING_SECONDS)
        )
    except TimeoutError:
        raise ApiError(408, f"No settings arrived within {_OPENING_SECONDS} seconds.") from None
    except ValidationError as error:
        problem = error.errors()[0]
        param = ".".join(map(str, problem["loc"])) or None
        message = f"{param or 'The first message must be a JSON object'}: {problem['msg']}"
        raise ApiError(400, message, param=param) from None


async def _receive(socket: WebSocket) -> str | bytes:
    message = await socket.receive()
    if message["type"] == "websocket.disconnect":
        raise WebSocketDisconnect
    data: str | bytes = message.get("text") or message.get("bytes") or b""
    return data


async def _send(socket: WebSocket, event: Json) -> None:
    try:
        await socket.send_json(event)
    except RuntimeError:  # How a send fails after the client's close has been read.
        raise WebSocketDisconnect from None


class _Session:
    """The socket, as the transcriber's threads use it."""

    def __init__(self, socket: WebSocket, service: Service, sample_rate: int) -> None:
        self._socket, self._limits, self._rate = socket, service.limits, sample_rate
        self._loop = asyncio.get_running_loop()

    def chunks(self) -> Iterator[bytes]:
        most, count = self._limits.audio_seconds, 0
        while isinstance(data := self._wait(_receive(self._socket)), bytes):
            if (count := count + len(data)) > 2 * self._rate * most:
                message = f"The session is over the limit of {most} seconds. Open another."
                raise ApiError(413, message, code="audio_too_long")
            yield data
        if data.strip() != "end":
            raise ApiError(400, "Send the sound in binary messages, and then the text 'end'.")

    def send(self, event: Json) -> None:
        self._wait(_send(self._socket, event))

    def _wait(self, step: Coroutine[Any, Any, T]) -> T:
        future = asyncio.run_coroutine_threadsafe(step, self._loop)
        seconds = self._limits.body_seconds
        try:
            return future.result(seconds)
        except TimeoutError:
            future.cancel()
            raise ApiError(408, f"The client sent or read nothing for {seconds} seconds.") from None
