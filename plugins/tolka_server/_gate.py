"""What every request passes: the key, the limits, and the watch for a client that leaves."""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import Collection
from time import perf_counter

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tolka_server._replies import ApiError
from tolka_server._service import Service

_OPEN = ("/health", "/docs", "/openapi.json")
_CLIENT_LEFT = 499


class Gate:
    def __init__(
        self, app: ASGIApp, service: Service, api_key: str | None, routes: Collection[str]
    ) -> None:
        self._app, self._routes = app, routes
        self._limits, self._metrics = service.limits, service.metrics
        self._key = api_key and api_key.strip().encode()
        self._active = 0
        self._metrics.active.set_function(lambda: self._active)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        is_upload, started = path.startswith("/v1/audio/"), perf_counter()
        most_bytes = self._limits.upload_bytes if is_upload else self._limits.body_bytes
        exchange = _Exchange(receive, send, most_bytes, self._limits.body_seconds)
        try:
            if refusal := self._refusal(scope, path, most_bytes):
                await refusal.reply()(scope, receive, exchange.send)
            elif scope["method"] != "POST":
                await self._app(scope, receive, exchange.send)
            else:
                self._active += 1
                try:
                    await exchange.run(self._app, scope)
                finally:
                    self._active -= 1
        finally:
            route = path if path in self._routes else "other"
            self._metrics.requests.labels(route, exchange.status or 500).inc()
            self._metrics.seconds.labels(route).observe(perf_counter() - started)

    def _refusal(self, scope: Scope, path: str, most_bytes: int) -> ApiError | None:
        headers = Headers(scope=scope)
        if self._key and path not in _OPEN:
            scheme, _, key = headers.get("authorization", "").partition(" ")
            is_right = secrets.compare_digest(key.strip().encode("latin-1"), self._key)
            if not is_right or scheme.lower() != "bearer":
                message = "The API key is wrong or missing. Send 'Authorization: Bearer KEY'."
                challenge = {"www-authenticate": "Bearer"}
                return ApiError(401, message, code="invalid_api_key", headers=challenge)
        if (length := headers.get("content-length", "")).isdecimal() and int(length) > most_bytes:
            return _too_large(most_bytes)
        if scope["method"] == "POST" and self._active >= self._limits.requests:
            message = f"The server is at its limit of {self._active} requests. Try again shortly."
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
        except TimeoutError:
            if not self._deadline.expired():
                raise
            if self.status is None:
                late = ApiError(408, f"The body did not arrive within {self._seconds} seconds.")
                await late.reply()(scope, self._receive, self.send)
        finally:
            if self._watcher:
                self._watcher.cancel()

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status = self.status or message["status"]
        elif not message.get("more_body"):
            self._is_answered = True
        await self._send(message)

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
