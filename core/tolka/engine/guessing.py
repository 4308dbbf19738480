"""Guess a task's next tokens, so that one step can check several."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from itertools import cycle, islice
from typing import Protocol

from tolka.engine.progress import Progress


class Guesser(Protocol):
    def guess(self, limits: Mapping[Progress, int]) -> Mapping[Progress, Sequence[int]]:
        """For each member, at most that many tokens that may follow its known ones."""

    def forget(self, member: Progress) -> None: ...

    def close(self) -> None: ...


class Lookup:
    """Guesses that a text goes on as it did the last time that it had the same ending."""

    def __init__(self) -> None:
        self._texts: dict[Progress, _Text] = {}

    def guess(self, limits: Mapping[Progress, int]) -> dict[Progress, list[int]]:
        guesses = {}
        for member, limit in limits.items():
            hints = member.task._hints
            text = self._texts.get(member) or self._texts.setdefault(member, _Text(hints))
            text.extend(member.tokens(len(text.tokens) - len(hints)))
            guesses[member] = text.continuation(limit)
        return guesses

    def forget(self, member: Progress) -> None:
        self._texts.pop(member, None)

    def close(self) -> None:
        self._texts.clear()


class _Text:
    """Tokens, and a character for each, because strings are searched in C."""

    def __init__(self, tokens: Sequence[int]) -> None:
        self.tokens: list[int] = []
        self._characters = ""
        self.extend(tokens)

    def extend(self, tokens: Sequence[int]) -> None:
        self.tokens += tokens
        self._characters += "".join([chr(token % sys.maxunicode) for token in tokens])

    def continuation(self, limit: int) -> list[int]:
        """What followed the longest earlier match of the ending.

        A short match is weak evidence, so there are never more guesses than matched tokens.
        """
        text, matched = self._characters, 0
        end = len(text) - 1
        while matched < 2 * limit and (start := text.rfind(text[-matched - 1 :], 0, end)) >= 0:
            matched += 1
            end = start + matched
        count = min(matched, limit)
        return list(islice(cycle(self.tokens[end : end + count]), count))
