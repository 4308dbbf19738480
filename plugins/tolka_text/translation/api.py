"""The translating methods of the text models."""

from __future__ import annotations

import logging
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from statistics import fmean
from typing import TYPE_CHECKING, Any, TypeAlias, overload

from tolka_text._inline import Inline
from tolka_text._model import Candidate, as_list
from tolka_text.translation.route import Route

if TYPE_CHECKING:
    from tolka_text.documents import Prose
    from tolka_text.translation.segments import Translation

Glossary: TypeAlias = Mapping[str, str | None] | str | os.PathLike[str]

_READ_AHEAD = 512
_LINE_END = re.compile(r"(\r\n|\r|\n)")
_log = logging.getLogger("tolka")


class Translating(ABC):
    @overload
    def translate(
        self, text: str, source: str | None = None, target: str | None = None, **options: Any
    ) -> str: ...
    @overload
    def translate(
        self,
        text: Iterable[str],
        source: str | None = None,
        target: str | None = None,
        **options: Any,
    ) -> list[str]: ...
    def translate(
        self,
        text: str | Iterable[str],
        source: str | None = None,
        target: str | None = None,
        **options: Any,
    ) -> str | list[str]:
        """Translate a text, or each of several, with the options of `translations`."""
        texts = as_list(text)
        found = self.translations(texts, source, target, **options)
        outputs = list(_reported(texts, found, None if isinstance(text, str) else 1))
        return outputs[0] if isinstance(text, str) else outputs

    def translate_iterable(
        self,
        texts: Iterable[str],
        source: str | None = None,
        target: str | None = None,
        **options: Any,
    ) -> Iterator[str]:
        """Translate a stream of any length, such as a file's lines, in bounded memory."""
        stream, first = iter([texts] if isinstance(texts, str) else texts), 1
        while batch := list(islice(stream, _READ_AHEAD)):
            yield from _reported(batch, self.translations(batch, source, target, **options), first)
            first += len(batch)

    def translations(
        self,
        texts: Iterable[str],
        source: str | None = None,
        target: str | None = None,
        *,
        format: str | None = None,
        **options: Any,
    ) -> list[Candidate]:
        """What `translate` gives for each text, with its score and its warnings.

        A text is translated line by line, or as a document of a `format` such as `markdown`.
        The other options are `glossary`, `split_sentences`, `text_prefix` and those of decoding.
        """
        texts = as_list(texts)
        if format not in (None, "text"):
            return [self._document(text, format, source, target, **options) for text in texts]
        split = [_LINE_END.split(text) for text in texts]
        lines = [line for parts in split for line in parts[::2]]
        found, merged = iter(self._lines(lines, source, target, **options)), []
        for parts in split:
            best = [row[0] for row in islice(found, len(parts[::2]))]
            parts[::2] = [line.text for line in best]
            merged.append(_whole("".join(parts), enumerate(best, 1)))
        return merged

    @abstractmethod
    def _route(self, source: str | None, target: str | None, **options: Any) -> Route: ...

    def _lines(
        self, lines: list[str], source: str | None = None, target: str | None = None, **options: Any
    ) -> list[list[Candidate]]:
        # Python's `open` leaves a file's byte order mark on its first line.
        segments = ([line.lstrip("\ufeff")] for line in lines)
        count = options.get("num_hypotheses") or 1
        return [
            [_candidate("".join(map(str, each.inline)), each) for each in row]
            * (count if row[0].version.score is None else 1)
            for row in self._segments(segments, source, target, **options)
        ]

    def _document(
        self, text: str, format: str, source: str | None, target: str | None, **options: Any
    ) -> Candidate:
        from tolka_models.languages import language_code
        from tolka_text.documents import translate_document

        lines: list[tuple[int, Candidate]] = []

        def translate(segments: list[Prose]) -> list[Inline]:
            best = [row[0] for row in self._segments(segments, source, target, **options)]
            lines.extend((s.line, _candidate("", t)) for s, t in zip(segments, best, strict=True))
            return [each.inline for each in best]

        language = self._route(source, target, **options).target
        language = language_code(language) if language else None
        return _whole(translate_document(text, format, translate, language=language), lines)

    def _segments(
        self,
        segments: Iterable[Inline],
        source: str | None,
        target: str | None,
        *,
        glossary: Glossary | None = None,
        split_sentences: bool | None = None,
        **options: Any,
    ) -> Iterator[list[Translation]]:
        # Their patterns take a while to compile, which only a translation should wait for.
        from tolka_text.translation.glossary import as_glossary
        from tolka_text.translation.segments import translate_segments

        route = self._route(source, target, **options)
        route.decode([], route.options)  # Bad options are an error whatever the text.
        return translate_segments(route, segments, as_glossary(glossary), split_sentences)


def _candidate(text: str, translation: Translation) -> Candidate:
    _, score, truncated, warnings = translation.version
    return Candidate(text, score or 0.0, truncated, warnings)


def _whole(text: str, lines: Iterable[tuple[int, Candidate]]) -> Candidate:
    lines = list(lines)
    return Candidate(
        text,
        fmean([line.score for _, line in lines if line.score] or [0.0]),
        any(line.truncated for _, line in lines),
        tuple(f"Line {number}: {warning}" for number, line in lines for warning in line.warnings),
    )


def _reported(texts: Sequence[str], found: Sequence[Candidate], first: int | None) -> Iterator[str]:
    """`first` is the number of the first text, if they are several."""
    for number, (text, each) in enumerate(zip(texts, found, strict=True), first or 1):
        for warning in each.warnings:
            # Where each text is a line, its number is the one to look for.
            if first and not _LINE_END.search(text.rstrip()):
                warning = f"Line {number}: {warning.partition(': ')[2]}"
            elif first:
                warning = f"Text {number}, l{warning[1:]}"
            _log.warning("%s", warning)
        if each.truncated:
            _log.warning("The translation of %.40r stops at max_tokens, unfinished", text)
        yield each.text
