"""Find each token's offsets and word, which `tokenizers` 1.0 does not report.

A copy of the tokenizer whose tokens are single bytes shows the words as its model gets them. The
real tokens must spell those words, and the text's characters must normalize to them, one after
another. If either fails, the result is an error and not a guess.
"""

from __future__ import annotations

import copy
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any

import regex

from tolka.errors import ModelError
from tolka_text._tokenizer import _BYTE_OF, _BYTE_TOKEN

Place = tuple[int, int, int | None]
"""A token's start and end in characters, and the number of its word."""

_GRAPHEME = regex.compile(r"\X")
_LONGEST_RULE = 4
"""The most graphemes that a normalizer is taken to replace as one."""


class _MismatchError(Exception):
    pass


class Aligner:
    def __init__(self, editable: Any, compiled: Any, model: Mapping[str, Any]) -> None:
        from tokenizers import models

        # An id below 256 is a byte that starts a word. The next 256 continue one.
        ids = _BYTE_OF | {f"##{letter}": 256 + byte for letter, byte in _BYTE_OF.items()}
        spelling = models.BPE(ids, [], continuing_subword_prefix="##", byte_level=True)
        speller = copy.copy(editable)
        normalizer = type(editable)(spelling)
        speller.model, speller.post_processor = spelling, None
        normalizer.normalizer = editable.normalizer
        self._speller, self._normalizer = speller.compile(), normalizer.compile()
        self._token = compiled.id_to_token
        self._added = {self._token(i) for i, t in compiled.added_tokens.items() if not t.special}
        self._model = {key: value for key, value in model.items() if key not in ("vocab", "merges")}
        unknown_id = model.get("unk_id")
        self._unknown = model.get("unk_token") if unknown_id is None else self._token(unknown_id)
        self._drops_spaces = (
            getattr(editable.piece_normalizer, "whitespace_match", "") == "any_unicode"
        )
        self._normalized = lru_cache(4096)(self._normalize)
        # Tokenizers add, drop and replace blanks freely, so only what lies between is compared.
        sample = _text(self._speller.encode("a b"))
        blank = r"\s▁" if "▁" in sample else r"\s"
        self._blanks = regex.compile(f"[{blank}]+")
        self._runs = regex.compile(f"([{blank}]*)([^{blank}]*)")

    def places(self, text: str, ids: Sequence[int]) -> list[Place]:
        words = self._words(text)
        try:
            seen = b"".join(words).decode()
            origins = list(self._origins(text, seen))
            if not seen.isascii():
                origins = [o for o, c in zip(origins, seen, strict=True) for _ in c.encode()]
            return [
                (origins[start][0], origins[end - 1][1], word)
                for start, end, word in self._cuts(words, list(map(self._token, ids)))
            ]
        except (_MismatchError, UnicodeDecodeError):
            raise ModelError(
                f"Cannot tell where this model's tokens lie in the text {text[:40]!r}, as "
                'tokenizers 1.0 reports no offsets. Use an earlier one: pip install "tokenizers<1"'
            ) from None

    def _words(self, text: str) -> list[bytearray]:
        words: list[bytearray] = []
        for id_ in self._speller.encode(text, encode_special_tokens=True).ids:
            if id_ < 256:
                words.append(bytearray([id_]))
            elif id_ < 512:
                words[-1].append(id_ - 256)
            else:
                added = self._speller.id_to_token(id_)
                words.append(bytearray((self._normalized(added) or added).encode()))
        return words

    def _normalize(self, text: str) -> str:
        """Without blanks."""
        return self._blanks.sub("", _text(self._normalizer.encode(text)))

    def _cuts(self, words: list[bytearray], tokens: list[str]) -> Iterator[tuple[int, int, int]]:
        """Each token's range in the bytes of all the words, and its word."""
        data, ends, start = b"".join(words), list(accumulate(map(len, words))), 0
        for token, following in zip(tokens, [*tokens[1:], None], strict=False):
            if (word := bisect_right(ends, start)) == len(words):
                raise _MismatchError
            stop = ends[word]
            if token == self._unknown:
                end = self._unknown_end(data, start, stop, following)
            elif token in self._added and start == stop - len(words[word]):
                end = stop
            else:
                spelled = self._spelled(token, start > stop - len(words[word]))
                if not spelled or not data.startswith(spelled, start, stop):
                    raise _MismatchError
                end = start + len(spelled)
            yield start, end, word
            start = end
        if start != len(data):
            raise _MismatchError

    def _spelled(self, token: str, continues: bool) -> bytes:
        if continues:
            token = token.removeprefix(self._model.get("continuing_subword_prefix") or "")
        token = token.removesuffix(self._model.get("end_of_word_suffix") or "")
        if self._model.get("byte_level") and all(letter in _BYTE_OF for letter in token):
            return bytes(map(_BYTE_OF.__getitem__, token))
        if self._model.get("byte_fallback") and (byte := _BYTE_TOKEN.fullmatch(token)):
            return bytes.fromhex(byte[1])
        return token.encode()

    def _unknown_end(self, data: bytes, start: int, stop: int, following: str | None) -> int:
        """The unknown token stands for a word, a character, or all up to the next known token."""
        if self._model["type"] in ("WordLevel", "WordPiece"):
            return stop
        end = start + 1
        while end < stop and data[end] & 0xC0 == 0x80:  # The rest of a character's UTF-8.
            end += 1
        if self._model["type"] == "BPE" and not self._model.get("fuse_unk"):
            return end
        if following is None or following == self._unknown:
            return stop
        found = data.find(self._spelled(following, True), end, stop)
        return stop if found < 0 else found

    def _origins(self, text: str, seen: str) -> Iterator[tuple[int, int]]:
        """The range of the text that each character of `seen` came from."""
        sources, done, last = list(self._sources(text, self._blanks.sub("", seen))), 0, 0
        for blanks, visible in self._runs.findall(seen):
            following = sources[done] if visible else (len(text), len(text))
            # Blanks are the last ones before the next character. One that was added is part of it.
            first = following[0] if self._drops_spaces and visible else last
            for place in range(following[0] - len(blanks), following[0]):
                if place >= first:
                    yield place, place + 1
                else:
                    yield following if first >= following[0] else (first, first + 1)
            yield from sources[done : done + len(visible)]
            done += len(visible)
            last = sources[done - 1][1] if visible else last

    def _sources(self, text: str, visible: str) -> Iterator[tuple[int, int]]:
        """Like `_origins`, for the characters that are not blank."""
        start = done = tries = 0
        for grapheme in _GRAPHEME.finditer(text):
            end = grapheme.end()
            whole = self._normalized(text[start:end])
            if not visible.startswith(whole, done):
                if (tries := tries + 1) == _LONGEST_RULE:
                    raise _MismatchError
                continue
            parts = list(map(self._normalized, text[start:end]))
            if "".join(parts) == whole:
                for place, part in enumerate(parts, start):
                    yield from [(place, place + 1)] * len(part)
            else:
                yield from [(start, end)] * len(whole)
            start, done, tries = end, done + len(whole), 0
        if start != len(text) or done != len(visible):
            raise _MismatchError


def _text(spelling: Any) -> str:
    return bytes(id_ % 256 for id_ in spelling.ids).decode(errors="replace")
