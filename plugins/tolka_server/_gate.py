"""What every request passes: the key, the limits, and the watch for a client that leaves."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Collection
from time import perf_counter

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tolka_server._limits import Limits
from tolka_server._replies import LIBRETRANSLATE, STREAM, ApiError, explain, route_path
from tolka_server._service import Service

_OPEN = ("/", "/v1", "/health", "/docs", "/openapi.json", *LIBRETRANSLATE)
"""LibreTranslate's clients list languages without a key, and send it in a translation's body."""
_MANY_TEXTS = ("/v1/embeddings", "/v1/rerank", "/v1/translate", "/translate")
_CLIENT_LEFT = 499


class Gate:
    def __init__(self, app: ASGIApp, service: Service, routes: Collection[str]) -> None:
        self._app, self._service, self._routes = app, service, routes
        self._limits, self._metrics = service.limits, service.metrics
        self._active: Counter[bool] = Counter()
        """By whether their key is known to be right. The others cannot crowd those out."""
        self._metrics.active.set_function(self._active.total)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        path = route_path(scope)
        most_bytes, started = self._most_bytes(path), perf_counter()
        exchange = _Exchange(receive, send, most_bytes, self._limits.body_seconds)
        key_refusal = self._service.key_refusal(Headers(scope=scope))
        is_open, is_known = path in _OPEN or path.startswith("/static/"), key_refusal is None
        try:
            refusal = None if is_open else key_refusal
            if refusal := refusal or self._refusal(scope, most_bytes, is_known):
                await refusal.reply(scope)(scope, receive, exchange.send)
            elif scope["method"] != "POST":
                await self._app(scope, receive, exchange.send)
            else:
                self._active[is_known] += 1
                try:
                    await exchange.run(self._app, scope)
                finally:
                    self._active[is_known] -= 1
        finally:
            route = path if path in self._routes else "other"
            self._metrics.requests.labels(route, exchange.status or 500).inc()
            self._metrics.seconds.labels(route).observe(perf_counter() - started)

    def _most_bytes(self, path: str) -> int:
        if path.startswith("/v1/audio/"):
            return self._limits.upload_bytes
        # A limit that the operator has chosen holds for every route.
        is_wider = path in _MANY_TEXTS and self._limits.body_bytes == Limits.body_bytes
        return self._limits.body_bytes * (8 if is_wider else 1)

    def _refusal(self, scope: Scope, most_bytes: int, is_known: bool) -> ApiError | None:
        headers = Headers(scope=scope)
        if (length := headers.get("content-length", "")).isdecimal() and int(length) > most_bytes:
            return _too_large(most_bytes)
        active = self._active[True] if is_known else self._active.total()
        most = self._limits.requests
        if scope["method"] == "POST" and active >= most:
            message = f"The server is at its limit of {most} requests. Try again shortly."
            return ApiError(429, message, code="rate_limit_exceeded", headers={"retry-after": "1"})
        return None


class _Exchange:
    """One request. Its handler is cancelled if the client leaves, or stops sending or reading."""

    def __init__(self, receive: Receive, send: Send, most_bytes: int, seconds: int) -> None:
        self._receive, self._send, self._seconds = receive, send, seconds
        self._most_bytes, self._bytes = most_bytes, 0
        self._watcher: asyncio.Task[Message] | None = None
        self._is_answered = False
        self.status: int | None = None

    async def run(self, app: ASGIApp, scope: Scope) -> None:
        self._deadline = asyncio.timeout(self._seconds)
        try:
            async with self._deadline:
                await app(scope, self._read, self._write)
        except asyncio.CancelledError:
            message = "The server shut down before this request had finished. Send it again."
            await self._fail(scope, ApiError(503, message, code="server_shutting_down"))
        except Exception as error:
            if self.status != _CLIENT_LEFT:
                late = ApiError(408, f"The body did not arrive within {self._seconds} seconds.")
                await self._fail(scope, late if self._deadline.expired() else explain(error))
        finally:
            if self._watcher:
                self._watcher.cancel()

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status = self.status or message["status"]
        elif not message.get("more_body"):
            self._is_answered = True
        await self._send(message)

    async def _fail(self, scope: Scope, error: ApiError) -> None:
        if self.status is None:
            await error.reply(scope)(scope, self._receive, self.send)
        elif STREAM in scope and self.status == 200 and not self._is_answered:
            await self.send({"type": "http.response.body", "body": scope[STREAM].ending(error)})

    async def _write(self, message: Message) -> None:
        """Sending waits while the client reads nothing, which would keep its place for good."""
        patience = asyncio.get_running_loop().call_later(self._seconds, self._abandon)
        try:
            await self.send(message)
        finally:
            patience.cancel()

    async def _read(self) -> Message:
        if self._watcher:
            return await asyncio.shield(self._watcher)
        message = await self._receive()
        self._bytes += len(message.get("body", b""))
        if self._bytes > self._most_bytes:
            raise _too_large(self._most_bytes)
        if message["type"] == "http.disconnect":
            self.status = _CLIENT_LEFT
        elif not message.get("more_body") and not self._deadline.expired():
            self._deadline.reschedule(None)
            self._watcher = asyncio.create_task(self._watch())
        return message

    async def _watch(self) -> Message:
        while (message := await self._receive())["type"] != "http.disconnect":
            pass
        if not self._is_answered:
            self._abandon()
        return message

    def _abandon(self) -> None:
        self.status = _CLIENT_LEFT
        if not self._deadline.expired():
            self._deadline.reschedule(0)


def _too_large(most_bytes: int) -> ApiError:
    message = f"The body is over the limit of {most_bytes} bytes. Send less at a time."
    return ApiError(413, message, code="request_too_large")
