"""What Whisper adds to the decoding loop: its rules, and the task that aligns a text."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tolka.decoding import Rule
from tolka.engine import Answer, Query, Source, Task
from tolka.program.ops import Edit
from tolka_speech._audio import Floats
from tolka_speech._programs import alignment_output
from tolka_speech._whisper_tokens import WhisperTokens


@dataclass(frozen=True)
class AtFirstStep:
    forced: int
    rule: Rule
    search_fields = ()
    """Native steps begin after the first, so they have nothing to do for it."""

    def apply(self, query: Query, row: int, tokens: Sequence[int]) -> None:
        if len(tokens) == self.forced:
            self.rule.apply(query, row, tokens)


@dataclass(frozen=True)
class TimestampRules:
    """Text stands between two timestamps, and time does not run backwards."""

    special: WhisperTokens
    forced: int
    """How many tokens were given. The rules do not look at those."""
    latest_start: int

    @property
    def search_fields(self) -> dict[str, tuple[int, ...]]:
        """What native steps need to do the same."""
        special, times = self.special, self.special.timestamps
        fields = times.start, times.stop, special.no_timestamps, special.end, self.forced
        return {"timestamps": fields}

    def apply(self, query: Query, row: int, tokens: Sequence[int]) -> None:
        special, free = self.special, tokens[self.forced :]
        first, stop = special.timestamps.start, special.timestamps.stop
        query.ban(row, [special.no_timestamps])
        if not free:
            if not self.forced:
                query.edit(row, Edit.BAN, 0, first)
                query.edit(row, Edit.BAN, min(first + self.latest_start + 1, stop), stop)
            return
        if free[-1] < first:
            latest = next((token for token in reversed(free) if token >= first), first - 1)
            query.edit(row, Edit.BAN, first, latest + 1)
        elif len(free) > 1 and free[-2] < first:
            query.edit(row, Edit.BAN, 0, special.end)
            query.edit(row, Edit.BAN, first, free[-1])
        else:
            query.edit(row, Edit.BAN, first, stop)
            return
        query.edit(row, Edit.PREFER, first, stop)


class Aligning(Task):
    """Feed a text, for each head's [token, frame] scores and each text token's probability."""

    def __init__(
        self, special: WhisperTokens, start: list[int], text: list[int], source: Source, frames: int
    ) -> None:
        self.tokens = [*start, special.no_timestamps, *text, special.end]
        self.read_from = 0
        self.source = source
        self._not_text = special.end, len(special.vocabulary)
        self._targets = dict(enumerate(text, len(start)))
        self._outputs = [alignment_output(*head) for head in special.alignment_heads()]
        self._frames = frames
        self._scores: list[list[Floats]] = [[] for _ in self._outputs]
        self._log_probs: list[float] = []
        self._position = 0

    def _predicting(self, rows: range) -> list[tuple[int, int]]:
        """The rows that predict a token of the text, each with that token."""
        places = enumerate(rows, self._position)
        return [(row, self._targets[place]) for place, row in places if place in self._targets]

    def ask(self, query: Query, rows: range) -> None:
        query.outputs.update(self._outputs)
        for row, token in self._predicting(rows):
            query.edit(row, Edit.BAN, *self._not_text)
            query.want_log_prob(row, token)

    def read(self, answer: Answer, rows: range) -> None:
        for parts, name in zip(self._scores, self._outputs, strict=True):
            parts.append(answer.arrays[name][rows.start : rows.stop, : self._frames])
        self._log_probs += [answer.target_log_probs[row] for row, _ in self._predicting(rows)]
        self._position += len(rows)

    def result(self) -> tuple[list[Floats], list[float]]:
        scores = [parts[0] if len(parts) == 1 else np.concatenate(parts) for parts in self._scores]
        return scores, np.exp(self._log_probs).tolist()
