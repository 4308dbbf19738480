"""Guess a task's next tokens with a smaller model."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from concurrent.futures import Future

from tolka.checkpoint import Checkpoint
from tolka.engine.progress import Progress
from tolka.engine.runner import Runner
from tolka.engine.scheduler import GUESSES_PER_STEP, Scheduler
from tolka.engine.task import Answer, Query, Task

_log = logging.getLogger("tolka")

_LEAST_AGREEMENT = 0.9
"""Models of one family may differ in their special tokens."""


def check_draft(model: Checkpoint, draft: Checkpoint) -> None:
    pair = f"'{draft.files.label}' cannot be the draft_model of '{model.files.label}'"
    if any(not each.spec.decoder or each.spec.audio for each in (model, draft)):
        raise ValueError(f"{pair}: both must write text from text")
    if bool(model.spec.encoder) != bool(draft.spec.encoder):
        raise ValueError(f"{pair}: only one of them has an encoder")
    ours, theirs = ([each.vocabulary, *each.source_vocabularies] for each in (model, draft))
    for first, second in zip(ours, theirs, strict=False):
        same = sum(a == b for a, b in zip(first.tokens, second.tokens, strict=False))
        if same < _LEAST_AGREEMENT * len(first.tokens):
            raise ValueError(
                f"{pair}: their vocabularies differ. Choose a model with the same tokenizer."
            )


class _Draft(Task):
    """The draft model's greedy continuation of another task's tokens, a few at a time."""

    tokens: list[int]

    def __init__(self, member: Progress) -> None:
        self.source = member.task.source
        self.shares_prefix = member.task.shares_prefix
        self.tokens = member.tokens()
        self.read_from = len(self.tokens) - 1
        self.chosen: list[int] = []
        self.wanted = 0
        self.reach = GUESSES_PER_STEP
        """How many guesses look worth their steps, judging by the last round."""

    def follow(self, news: Sequence[int]) -> int:
        """Take the tokens that really came. Gives how many of all tokens were foreseen."""
        right = 0
        while right < min(len(news), len(self.chosen)) and news[right] == self.chosen[right]:
            right += 1
        self.reach = 2 * right if right == len(self.chosen) else right + 1
        foreseen = len(self.tokens) + right
        self.tokens += news
        self.chosen = []
        return foreseen

    def ask(self, query: Query, rows: range) -> None:
        query.want_top(1)

    def read(self, answer: Answer, rows: range) -> None:
        self.chosen.append(answer.top_ids[rows[0]][0])

    def next_tokens(self) -> Sequence[tuple[int, int]]:
        return [(0, self.chosen[-1])] if len(self.chosen) < self.wanted else ()

    def result(self) -> list[int]:
        return self.chosen


class Drafter(Scheduler):
    """The decoding loop over a draft model. Between rounds its tasks rest, with their entries.

    A task that the draft model cannot follow, say past its position table, gets no more guesses.
    """

    spare_entries = GUESSES_PER_STEP

    def __init__(
        self, runner: Runner, cache_bytes: int, prefix_bytes: int, *, encoding: str, device: str
    ) -> None:
        super().__init__(runner, cache_bytes, prefix_bytes, encoding=encoding, device=device)
        self._drafts: dict[Progress, tuple[_Draft, Progress]] = {}

    def guess(self, limits: Mapping[Progress, int]) -> dict[Progress, list[int]]:
        drafts = {m: draft for m in limits if (draft := self._resume(m))}
        for member, draft in drafts.items():
            draft.wanted = min(limits[member], draft.reach)
        while len(self):
            self.step()
        return {member: draft.chosen for member, draft in drafts.items()}

    def forget(self, member: Progress) -> None:
        if member in self._drafts:
            self._drafts.pop(member)[1].release()

    def _resume(self, member: Progress) -> _Draft | None:
        if member not in self._drafts:
            draft = _Draft(member)
            self._drafts[member] = draft, self.add(draft, Future())
            return draft
        draft, progress = self._drafts[member]
        if progress.future.done():
            return None
        regime = self._positions.regime(progress.length)
        foreseen = draft.follow(member.tokens(len(draft.tokens)))
        progress.restart_at(min(foreseen, progress.position, len(draft.tokens) - 1))
        if self._positions.regime(progress.length) != regime:
            progress.rewind()
        self._running[progress] = None
        self._guard(progress, self._check, progress)
        return draft

    def _finish(self, member: Progress) -> None:
        del self._running[member]

    def _fail(self, member: Progress, error: BaseException) -> None:
        _log.info("The draft model stops guessing for one request: %s", error)
        self._remove(member)
        member.future.cancel()
