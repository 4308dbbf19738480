"""One task's sequences in the decoder: the tokens fed so far, and the state that they left."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from tolka.engine.state import SequenceState
from tolka.engine.task import Task, source_length
from tolka.program import Cache


class SequenceGroup:
    """A sequence for each of the task's hypotheses. All have the same length."""

    def __init__(
        self,
        task: Task,
        future: Future[Any],
        states: Mapping[Cache, SequenceState],
        caller: Hashable = None,
    ) -> None:
        self.task = task
        self.future = future
        self.caller = caller
        self.scheduling = task.scheduling
        self.states = {cache: state for cache, state in states.items() if not cache.is_memory}
        self.memory = next((state for cache, state in states.items() if cache.is_memory), None)
        self.needs_encoding = self.memory is not None
        self.needs_python = False
        """Native steps cannot take it."""
        self.source_length = source_length(task.source)
        self.position = 0
        self.length = len(task.tokens)
        """Tokens known so far in each hypothesis. Those from `position` on are yet to be fed."""
        self.pending: Sequence[Sequence[int]] = [task.tokens]
        self.branches: Sequence[Sequence[int]] = ()
        """After preemption, what each hypothesis has beyond the stem that is pending."""
        self.draft_tokens: Sequence[int] = ()
        self.read_from = task.read_from
        self.rows = range(0)
        """Its rows of logits in this step."""
        self.kept_at = (self.scheduling.static_length, self.length) if task.shares_prefix else ()
        """The positions at which its state is kept for later tasks, besides the last."""
        self._stems: Sequence[Sequence[int]] = [task.tokens]
        self._choices: list[Sequence[tuple[int, int]]] = []
        """Since the stems, for each step: each hypothesis's parent and token."""

    def tokens(self, start: int = 0, hypothesis: int = 0) -> list[int]:
        """One hypothesis's known tokens from position `start` on."""
        chosen = []
        for choices in reversed(self._choices[max(0, start - len(self._stems[0])) :]):
            hypothesis, token = choices[hypothesis]
            chosen.append(token)
        return [*self._stems[hypothesis][start:], *reversed(chosen)]

    def revocable(self, count: int) -> int:
        """How many of the newest tokens may be undone, once `count` more and any drafts are fed."""
        if count > 1 and self.position + count == len(self.task.tokens) and self.kept_at:
            # A later task with the same prompt has to feed its last token again.
            return self.scheduling.revocable or 1
        return len(self.draft_tokens) or self.scheduling.revocable

    def fits(self, count: int) -> bool:
        """Whether the pools have room for the next `count` tokens, and for all known ones.

        A prompt that began without room for its end would be preempted again and again.
        """
        later, revocable = len(self.pending[0]) - count, self.revocable(count)
        if self.branches:
            later += sum(map(len, self.branches))
        for state in self.states.values():
            if not state.can_append(count + len(self.draft_tokens), later, revocable):
                return False
        return True

    def feed(self, count: int) -> None:
        self.position += count
        pending = self.pending
        self.pending = [tokens[count:] for tokens in pending] if count < len(pending[0]) else ()
        if self.read_from < self.position:
            self.read_from = self.position

    def extend(self, choices: Sequence[tuple[int, int]]) -> None:
        """Go on with these hypotheses: each is its parent's index and a new token."""
        self._choices.append(choices)
        self.length += 1
        parents, tokens = zip(*choices, strict=True)
        self.pending = list(zip(tokens, strict=True))
        for state in self.states.values():
            state.fork(parents)

    def jump_to(self, position: int, hypotheses: Sequence[Sequence[int]]) -> None:
        """Steps were taken elsewhere. Each hypothesis ends with all that was chosen for it."""
        self.position, self.read_from, self.length = position, position, position + 1
        given, self._choices = self.task.tokens, []
        self._stems = [[*given, *tokens[len(given) - self.length :]] for tokens in hypotheses]
        self.pending = [tokens[-1:] for tokens in hypotheses]

    def accept_draft_tokens(self, count: int) -> None:
        """Keep the state of the first ones, and take back the others."""
        self._choices += [[(0, token)] for token in self.draft_tokens[:count]]
        self.position = self.length = self.read_from = self.length + count
        self.draft_tokens = ()
        for state in self.states.values():
            state.truncate(self.length)

    def restart_at(self, position: int) -> None:
        """Forget what was chosen, and feed the task's tokens, which have changed, from here."""
        self._stems, self._choices = [self.task.tokens], []
        self.length = len(self.task.tokens)
        self.read_from = self.length - 1
        if any(position < state.shortest for state in self.states.values()):
            self.preempt()
            return
        for state in self.states.values():
            state.truncate(position)
        self.position, self.pending = position, [self.task.tokens[position:]]

    def preempt(self) -> None:
        """Give up the state. Feeding the same tokens again restores it exactly.

        What all hypotheses have in common is fed once, so they need no more room than before.
        """
        count = len(self._choices[-1] if self._choices else self._stems)
        sequences = [self.tokens(0, hypothesis) for hypothesis in range(count)]
        self.position, self.pending, self.branches, self.draft_tokens = 0, sequences, (), ()
        if count > 1:
            stem = len(self.task.tokens)
            while stem < self.length - 1 and len({tokens[stem] for tokens in sequences}) == 1:
                stem += 1
            self.pending = [sequences[0][:stem]]
            self.branches = [tokens[stem:] for tokens in sequences]
        for state in self.states.values():
            state.release()

    def branch(self) -> None:
        self.pending, self.branches = self.branches, ()
        for state in self.states.values():
            state.fork([0] * len(self.pending))

    def release(self) -> None:
        for state in (*self.states.values(), self.memory):
            if state:
                state.release()
