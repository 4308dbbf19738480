"""How far one task has come: the tokens fed so far, and the cache entries that hold them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from tolka.engine.kv import History, PagePool
from tolka.engine.task import Task
from tolka.program import Cache


class Progress:
    def __init__(self, task: Task, future: Future[Any], pools: Mapping[Cache, PagePool]) -> None:
        self.task = task
        self.future = future
        self.histories = {c: History(pool) for c, pool in pools.items() if not c.is_memory}
        self.memory = next((History(pool) for c, pool in pools.items() if c.is_memory), None)
        self.needs_encoding = self.memory is not None
        self.position = 0
        self.length = len(task.tokens)
        """Tokens known so far in each hypothesis. Those from `position` on are yet to be fed."""
        self.pending: Sequence[Sequence[int]] = [task.tokens]
        self.read_from = task.read_from
        self.rows = range(0)
        """Its rows of logits in this step."""
        self._choices: list[Sequence[tuple[int, int]]] = []

    @property
    def source_length(self) -> int:
        source = self.task.source
        return (
            0 if source is None else len(source["ids"] if isinstance(source, Mapping) else source)
        )

    def fits(self, count: int) -> bool:
        """Whether the pools have room for `count` more tokens of each hypothesis."""
        return all(history.can_append(count) for history in self.histories.values())

    def feed(self, count: int) -> None:
        self.position += count
        self.pending = (
            [tokens[count:] for tokens in self.pending] if self.position < self.length else ()
        )
        self.read_from = max(self.read_from, self.position)

    def forget_hidden_entries(self) -> None:
        """Only between runs: another task may write to a page as soon as it is free."""
        for cache, history in self.histories.items():
            if cache.window:
                history.keep_newest(cache.window - 1)

    def extend(self, choices: Sequence[tuple[int, int]]) -> None:
        """Go on with these hypotheses: each is its parent's index and a new token."""
        self._choices.append(choices)
        self.length += 1
        self.pending = [(token,) for _, token in choices]
        parents = [parent for parent, _ in choices]
        for history in self.histories.values():
            history.reorder(parents)

    def rewind(self) -> None:
        """Give up the cache entries. Feeding the same tokens again restores them exactly."""
        self.position = 0
        self.pending = [[*self.task.tokens, *self._chosen(i)] for i in range(len(self.pending))]
        for history in self.histories.values():
            history.release(hypotheses=len(self.pending))

    def _chosen(self, hypothesis: int) -> list[int]:
        tokens = []
        for choices in reversed(self._choices):
            hypothesis, token = choices[hypothesis]
            tokens.append(token)
        return tokens[::-1]

    def release(self) -> None:
        for history in (*self.histories.values(), self.memory):
            if history:
                history.release()
