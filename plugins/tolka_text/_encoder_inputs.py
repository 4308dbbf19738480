"""Fit texts into an encoder's length, and put the model's frame around them."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

from tolka_text._chat import chat_tokens
from tolka_text._tokenizer import Encoding, Tokenizer

_UNSETTLED = 256
"""Within this many characters of a cut, tokens may differ from those of the whole text."""
_log = logging.getLogger("tolka")


class Input(NamedTuple):
    ids: list[int]
    types: list[int]


class Inputs:
    """Turns one call's texts, or pairs of texts, into at most `limit` tokens each."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        limit: int,
        truncate: bool,
        lower_case: bool,
        on_input: Callable[[int], object] | None = None,
    ) -> None:
        """`on_input` gets each input's length before the model reads it, for a server to count."""
        self._tokenizer, self._limit, self._on_input = tokenizer, limit, on_input
        self._truncate, self._lower_case = truncate, lower_case
        self._keep_end = tokenizer.settings.get("truncation_side") == "left"
        self._cut: list[str] = []
        # A query comes with every document, and a label with every text.
        self._enough = lru_cache(256)(self._tokenize_enough)

    def fitted(self, *texts: str) -> Input:
        """With the frame whole. Of a pair, the longer text is cut first."""
        parts, room = [self._enough(text).ids for text in texts], self.room(len(texts))
        if sum(map(len, parts)) > room:
            self._note_cut(texts)
            counts = _shares([min(len(ids), self._limit) for ids in parts], room)
            parts = [
                ids[len(ids) - count :] if self._keep_end else ids[:count]
                for ids, count in zip(parts, counts, strict=True)
            ]
        return self.framed(*parts)

    def all_fitted(self, inputs: Iterable[Sequence[str]]) -> Iterator[Input]:
        for texts in inputs:
            fitted = self.fitted(*texts)
            if self._on_input:
                self._on_input(len(fitted.ids))
            yield fitted

    def beginning(self, text: str, count: int) -> list[int]:
        """At most `count` tokens of a text, without a frame."""
        ids = self._enough(text).ids
        if len(ids) > count:
            self._note_cut([text])
        return ids[:count]

    def room(self, texts: int) -> int:
        """The tokens that are left beside the frame of one text, or of two."""
        frame = self._sample(texts).sequences.count(None)
        if self._limit <= frame:
            raise ValueError(
                f"max_tokens must be more than the {frame} tokens that frame each input"
            )
        return self._limit - frame

    def framed(self, *parts: Sequence[int]) -> Input:
        """One text's ids, or two, as the model reads them."""
        sample, result = self._sample(len(parts)), Input([], [])
        for owner, group in groupby(range(len(sample.ids)), sample.sequences.__getitem__):
            places = list(group)
            if owner is None:
                result.ids.extend(sample.ids[place] for place in places)
                result.types.extend(sample.type_ids[place] for place in places)
            else:
                result.ids.extend(parts[owner])
                result.types.extend([sample.type_ids[places[0]]] * len(parts[owner]))
        return result

    def start(self, *before: Sequence[int]) -> int:
        """Where a framed text starts: alone, or as the second of a pair."""
        owners = self._sample(len(before) + 1).sequences
        return owners[: owners.index(len(before))].count(None) + sum(map(len, before))

    def report(self) -> None:
        if cut := self._cut:
            message = "Cut %d input(s) to %d tokens; the first is %.40r"
            _log.warning(message, len(cut), self._limit, cut[0])

    def _sample(self, texts: int) -> Encoding:
        return self._tokenizer._framed_word if texts == 1 else self._tokenizer._framed_pair

    def _note_cut(self, texts: Sequence[str]) -> None:
        start = max(texts, key=len)[:40]
        if not self._truncate:
            raise ValueError(
                f"The input {start!r} is over the limit of {self._limit} tokens. Shorten it, or "
                "allow truncation."
            )
        self._cut.append(start)

    def _tokenize_enough(self, text: str) -> Encoding:
        """Without a frame. Of a long text, only a part that has more tokens than the limit."""
        text = text.lower() if self._lower_case else text
        size = 8 * self._limit + 2 * _UNSETTLED
        while True:
            part = text[-size:] if self._keep_end else text[:size]
            found = self._tokenizer.encoding(part, add_special_tokens=False)
            spare = (
                found.offsets[: -self._limit] if self._keep_end else found.offsets[self._limit :]
            )
            if size >= len(text) or (spare and spare[-1][1] - spare[0][0] > _UNSETTLED):
                return found
            size *= 4


class ChatInputs(Inputs):
    """For a language model that is asked about a query and a document through its chat template."""

    def __init__(self, *arguments: Any, instruction: str, variables: Mapping[str, Any]) -> None:
        super().__init__(*arguments)
        self._keep_end, self._variables = False, variables
        self._opening = [{"role": "system", "content": instruction}] if instruction else []

    def fitted(self, *texts: str) -> Input:
        """The texts are cut, and the template's question stays whole."""
        if len(texts) != 2:
            raise ValueError("This model reads a query with a document. Use rerank, or give pairs.")
        offsets = [self._enough(text).offsets for text in texts]
        counts = [min(len(each), self._limit) for each in offsets]
        while True:
            kept = tuple(
                text[: each[count][0]] if count < len(each) else text
                for text, each, count in zip(texts, offsets, counts, strict=True)
            )
            ids = self._rendered(*kept)
            if len(ids) <= self._limit:
                break
            if (room := sum(counts) - (len(ids) - self._limit)) < 1:
                raise ValueError("max_tokens leaves no room beside the model's chat template")
            counts = _shares(counts, room)
        if kept != texts:
            self._note_cut(texts)
        return Input(ids, [0] * len(ids))

    def _rendered(self, query: str, document: str) -> list[int]:
        pair = [{"role": "query", "content": query}, {"role": "document", "content": document}]
        tokenizer = self._tokenizer
        tokens = chat_tokens(
            tokenizer, self._opening + pair, self._variables, tokenizer.files.label
        )
        return tokenizer.vocabulary.to_ids(tokens)


def _shares(lengths: Sequence[int], room: int) -> list[int]:
    """How many tokens to keep of each of one or two texts that are too long together."""
    if len(lengths) == 1:
        return [room]
    shorter = min(*lengths, room // 2)
    return [room - shorter, shorter] if lengths[0] > lengths[1] else [shorter, room - shorter]
