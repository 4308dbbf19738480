"""How far one task has come: the tokens fed so far, and the cache entries that hold them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from tolka.engine.kv import History, PagePool
from tolka.engine.task import Task, source_length
from tolka.program import Cache


class Progress:
    def __init__(self, task: Task, future: Future[Any], pools: Mapping[Cache, PagePool]) -> None:
        self.task = task
        self.future = future
        self.histories = {c: History(pool) for c, pool in pools.items() if not c.is_memory}
        self.memory = next((History(pool) for c, pool in pools.items() if c.is_memory), None)
        self.needs_encoding = self.memory is not None
        self.source_length = source_length(task.source)
        self.position = 0
        self.length = len(task.tokens)
        """Tokens known so far in each hypothesis. Those from `position` on are yet to be fed."""
        self.pending: Sequence[Sequence[int]] = [task.tokens]
        self.branches: Sequence[Sequence[int]] = ()
        """After a rewind, what each hypothesis has beyond the stem that is pending."""
        self.read_from = task.read_from
        self.rows = range(0)
        """Its rows of logits in this step."""
        self.kept_at = (task._shared_length, self.length) if task.shares_prefix else ()
        """The positions at which its entries are kept for later tasks, besides the last."""
        self._windows = [cache for cache in self.histories if cache.window]
        self._choices: list[Sequence[tuple[int, int]]] = []

    def tokens(self, start: int = 0, hypothesis: int = 0) -> list[int]:
        """One hypothesis's known tokens from position `start` on."""
        given, chosen = self.task.tokens, []
        for choices in reversed(self._choices[max(0, start - len(given)) :]):
            hypothesis, token = choices[hypothesis]
            chosen.append(token)
        return [*given[start:], *reversed(chosen)]

    def fits(self, count: int) -> bool:
        """Whether the pools have room for the next `count` tokens, and for all known ones.

        A prompt that began without room for its end would be preempted again and again.
        """
        unfed, guesses = len(self.pending[0]), len(self.task._guesses)
        if self.branches:
            unfed += sum(map(len, self.branches))
        for cache, history in self.histories.items():
            needed = min(unfed, count + cache.window) if cache.window else unfed
            if not history.can_append(needed + guesses):
                return False
        return True

    def feed(self, count: int) -> None:
        self.position += count
        pending = self.pending
        self.pending = [tokens[count:] for tokens in pending] if count < len(pending[0]) else ()
        if self.read_from < self.position:
            self.read_from = self.position

    def forget_hidden_entries(self, spare: int) -> None:
        """Only between runs: another task may write to a page as soon as it is free."""
        for cache in self._windows:
            self.histories[cache].keep_newest(cache.window - 1 + spare)

    def extend(self, choices: Sequence[tuple[int, int]]) -> None:
        """Go on with these hypotheses: each is its parent's index and a new token."""
        self._choices.append(choices)
        self.length += 1
        parents, tokens = zip(*choices, strict=True)
        self.pending = list(zip(tokens, strict=True))
        for history in self.histories.values():
            history.reorder(parents)

    def settle_guesses(self) -> None:
        """Keep the entries of the guesses that were right, and take back the others."""
        guesses, right, self.task._guesses = self.task._guesses, self.task._right_guesses, ()
        for history in self.histories.values():
            history.cut_newest(len(guesses) - right)
        self._choices += [[(0, token)] for token in guesses[:right]]
        self.position = self.length = self.read_from = self.length + right

    def restart_at(self, position: int) -> None:
        """Forget what was chosen, and feed the task's tokens, which have changed, from here."""
        for history in self.histories.values():
            history.cut_newest(self.position - position)
        self._choices.clear()
        self.position, self.length = position, len(self.task.tokens)
        self.pending, self.read_from = [self.task.tokens[position:]], self.length - 1

    def rewind(self) -> None:
        """Give up the cache entries. Feeding the same tokens again restores them exactly.

        What all hypotheses have in common is fed once, so they need no more room than before.
        """
        count = len(self._choices[-1]) if self._choices else 1
        sequences = [self.tokens(0, hypothesis) for hypothesis in range(count)]
        self.position, self.pending, self.branches, self.task._guesses = 0, sequences, (), ()
        if count > 1:
            stem = len(self.task.tokens)
            while stem < self.length - 1 and len({tokens[stem] for tokens in sequences}) == 1:
                stem += 1
            self.pending = [sequences[0][:stem]]
            self.branches = [tokens[stem:] for tokens in sequences]
        for history in self.histories.values():
            history.release()

    def branch(self) -> None:
        self.pending, self.branches = self.branches, ()
        for history in self.histories.values():
            history.reorder([0] * len(self.pending))

    def release(self) -> None:
        for history in (*self.histories.values(), self.memory):
            if history:
                history.release()
