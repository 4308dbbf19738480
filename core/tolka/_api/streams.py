"""Tokens as they are generated. Closing a stream stops its decoding."""

from __future__ import annotations

import queue
from collections.abc import AsyncGenerator, Callable, Generator, Sequence
from contextlib import suppress
from typing import Any

from tolka._api.results import GenerationStepResult
from tolka.decoding import AsyncResult

Callback = Callable[[GenerationStepResult], object]
Start = Callable[..., Sequence[AsyncResult[Any]]]
"""A batch method, with all its arguments but `asynchronous` and `callback`."""
_Event = GenerationStepResult | AsyncResult[Any]
"""A token, or an example that has ended."""


class _Feed:
    """Passes a call's events to `put`, from the workers' threads."""

    def __init__(self, put: Callable[[_Event], object], callback: Callback | None) -> None:
        self._put = put
        self._callback = callback
        self._pending: Sequence[AsyncResult[Any]] = ()
        self._is_closed = False

    def start(self, start: Start) -> int:
        """Gives the number of examples."""
        self._pending = start(asynchronous=True, callback=self._on_step)
        for result in self._pending:
            result.add_done_callback(self._put)
        if self._is_closed:
            self.close()
        return len(self._pending)

    def close(self) -> None:
        self._is_closed = True
        for result in self._pending:
            result.cancel()

    def _on_step(self, step: GenerationStepResult) -> object:
        stops = self._callback is not None and self._callback(step)
        self._put(step)
        return stops or self._is_closed


def stream(
    start: Start, callback: Callback | None = None
) -> Generator[GenerationStepResult, None, None]:
    events: queue.SimpleQueue[_Event] = queue.SimpleQueue()
    feed = _Feed(events.put, callback)
    try:
        for _ in range(feed.start(start)):
            while isinstance(event := events.get(), GenerationStepResult):
                yield event
            event.result()
    finally:
        feed.close()


async def async_stream(
    start: Start, callback: Callback | None = None
) -> AsyncGenerator[GenerationStepResult, None]:
    import asyncio

    loop = asyncio.get_running_loop()
    events: asyncio.Queue[_Event] = asyncio.Queue()

    def put(event: _Event) -> None:
        with suppress(RuntimeError):  # The loop has closed, so nobody is listening.
            loop.call_soon_threadsafe(events.put_nowait, event)

    feed = _Feed(put, callback)
    try:
        # Starting blocks while the model's queue is full, which the event loop must not.
        for _ in range(await asyncio.to_thread(feed.start, start)):
            while isinstance(event := await events.get(), GenerationStepResult):
                yield event
            event.result()
    finally:
        feed.close()
