"""A generation's text in pieces, for asyncio."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from tolka.decoding import TokenEvent
from tolka.decoding.call import Call
from tolka.decoding.request import Listener, Request
from tolka.decoding.scoring import log_softmax
from tolka.engine import Query
from tolka.vocabulary import Vocabulary
from tolka_text._reply_reader import ReplyReader, ToolCall
from tolka_text._streaming import TextStream

_RANKING = "top_ids", "top_log_probs"


@dataclass(frozen=True)
class TokenLogProb:
    """A token's log-probability by the model alone, before any rule, penalty or temperature."""

    token: str
    log_prob: float
    top: list[tuple[str, float]]
    """The likeliest tokens in its place, best first."""


@dataclass(frozen=True)
class Delta:
    """What the model has written since the last delta."""

    text: str
    token_count: int
    """With the end token, and those of a stop string."""
    log_probs: list[TokenLogProb]
    """If they were asked for: one for each of those tokens but the end token."""
    finish: Literal["stop", "length", "tool_calls"] | None
    """Why this is the last delta."""
    reasoning: str = ""
    """After a `ChatPrompt`, thinking comes here and not in `text`."""
    tool_calls: Sequence[ToolCall] = ()


class LogProbs:
    """Finds each token's `TokenLogProb`, on the worker's thread."""

    def __init__(self, vocabulary: Vocabulary, top: int) -> None:
        self.found: deque[TokenLogProb] = deque()
        self._tokens, self._top = vocabulary.tokens, top

    def watching(self, request: Request) -> Request:
        """Where no rule edits the logits, the backend ranks them. Otherwise Python sees the row."""
        options = request.options
        if not options._rules_after(request.prompt):
            return replace(request, rules=[self], outputs={*request.outputs, *_RANKING})
        processors = [self._keep, *options.logits_processors]
        options = replace(options, logits_processors=processors, speculative_tokens=0)
        return replace(request, options=options)

    def apply(self, query: Query, row: int, tokens: Sequence[int]) -> None:
        query.want_top(max(1, self._top))

    def _keep(self, ids: list[int], logits: NDArray[np.float32]) -> None:
        self._row = logits.copy()

    def on_token(self, event: TokenEvent) -> None:
        if _RANKING[0] in event.outputs:
            best, values = (event.outputs[name][: self._top].tolist() for name in _RANKING)
            own = event.log_prob
        else:
            row = log_softmax(self._row)
            top = min(self._top, len(row))
            best = np.argpartition(row, -top)[-top:].tolist() if top else []
            best.sort(key=lambda id_: (-row[id_], id_))
            values, own = row[best].tolist(), float(row[event.token])
        ranked = [(self._tokens[id_], value) for id_, value in zip(best, values, strict=True)]
        self.found.append(TokenLogProb(self._tokens[event.token], own, ranked))


class Output:
    """One request, and the reading of its tokens."""

    def __init__(
        self,
        call: Call,
        prompt: Sequence[int],
        text: TextStream,
        log_probs: LogProbs | None,
        reader: ReplyReader | None,
    ) -> None:
        self.call, self.text, self._log_probs, self._reader = call, text, log_probs, reader
        request = call.generation(prompt, on_token=_listener(text, log_probs))
        self.request = log_probs.watching(request) if log_probs else request

    def read(self, events: Sequence[TokenEvent]) -> Delta:
        delta = self._undivided(events)
        if not (reader := self._reader):
            return delta
        parts, finish = reader.read(delta.text, is_last=bool(delta.finish)), delta.finish
        if finish == "stop" and reader.is_inside_call:  # A stop string has cut it.
            finish = "length"
        elif finish == "stop" and reader.has_called:
            finish = "tool_calls"
        return replace(delta, finish=finish, **vars(parts))

    def _undivided(self, events: Sequence[TokenEvent]) -> Delta:
        call, text, pieces, found = self.call, self.text, [], []
        for event in events:
            has_ended = event.token in call.options.end_tokens
            pieces.append("" if has_ended else text.push(call.vocabulary.tokens[event.token]))
            if self._log_probs and not has_ended:
                found.append(self._log_probs.found.popleft())
            if event.is_last or text.stopped:
                whole, is_whole = "".join(pieces) + text.finish(), has_ended or text.stopped
                return Delta(whole, len(pieces), found, "stop" if is_whole else "length")
        return Delta("".join(pieces), len(pieces), found, None)


def _listener(text: TextStream, log_probs: LogProbs | None) -> Listener:
    def has_stopped(event: TokenEvent) -> bool:
        if log_probs:
            log_probs.on_token(event)
        return text.stopped

    return has_stopped


async def interleaved(
    outputs: Sequence[Output], interval: float
) -> AsyncGenerator[tuple[int, Delta], None]:
    if not (unfinished := dict(enumerate(outputs))):
        return
    stream = outputs[0].call.stream([output.request for output in outputs])
    async with aclosing(stream.batches(interval)) as batches:
        async for batch in batches:
            events = defaultdict(list)
            for index, event in batch:
                events[index].append(event)
            found = [(i, unfinished[i].read(each)) for i, each in events.items() if i in unfinished]
            for index, delta in found:
                if delta.finish:
                    del unfinished[index]
            if not unfinished:
                break
            for pair in found:
                yield pair
    for pair in found:  # The model has stopped by now.
        yield pair


async def deltas(output: Output, interval: float) -> AsyncGenerator[Delta, None]:
    async with aclosing(interleaved([output], interval)) as pairs:
        async for _, delta in pairs:
            yield delta
