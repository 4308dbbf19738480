"""A document's text, and the edits that splice translations into it."""

from __future__ import annotations

import logging
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tolka_text._inline import Inline, Kept, Marked
from tolka_text.documents._prose import has_words, join, markup_of, outline, tidy

_log = logging.getLogger("tolka")

# Each careless conversion adds a CR. Without a bound, a long run of them takes quadratic time.
LINE_END = r"(?:\r{0,4}\n|\r(?!\r{0,3}\n))"


@dataclass(frozen=True)
class DocumentFormat:
    """A kind of document. A plugin exports one as `formats.NAME`."""

    endings: tuple[str, ...]
    """Of its files' names, in lower case and with the dot."""
    read: Callable[[Document], None]
    """Tells the document where its prose is."""
    charset: re.Pattern[str] | None = None
    """Its first group finds the encoding that a document declares."""


class Prose(list[str | Kept | Marked]):
    """A segment as the translator gets it."""

    line: int
    """Where it starts in the document, counting from 1."""


class _Markup(str):
    """Markup that remembers its place, because prose may lie within it, as `alt` does in a tag."""

    span: tuple[int, int]


@dataclass
class _Segment:
    prose: Prose
    translation: Inline | None = None
    """None where the source stays."""


class Document:
    """What a format reads. Whatever it does not add or replace stays as it is."""

    def __init__(self, text: str, language: str | None = None) -> None:
        if language is not None and not re.fullmatch(r"[A-Za-z]+([-_][A-Za-z0-9]+)*", language):
            raise ValueError(f"'{language}' is no language tag. Give one such as de or pt-BR.")
        self.text = text
        self.language = language
        self._first_line = 1
        self._line_ends = [end.end() for end in re.finditer(LINE_END, text)]
        self._segments: list[_Segment] = []
        self._edits: list[tuple[int, int, Callable[[], str | None]]] = []

    def add(
        self, start: int, end: int, prose: Inline, escape: Callable[[str], str] | None = None
    ) -> None:
        """Translate `text[start:end]`, which says `prose`. `escape` spells the model's text."""
        self.rewrite(start, end, prose, lambda translation: join(translation, escape or str))

    def rewrite(
        self, start: int, end: int, prose: Inline, write: Callable[[Inline], str | None]
    ) -> None:
        """As `add`, but `write` spells the whole translation, or gives None if it cannot."""
        if not has_words(prose):
            return
        segment = _Segment(Prose(tidy(prose)))
        segment.prose.line = self.line(start)
        self._segments.append(segment)

        def edit() -> str | None:
            if segment.translation is None:
                return None
            if (written := write(self._with_edits(segment.translation))) is None:
                self.warn(start, "stays untranslated: its markup does not fit the translation")
            return written

        self.replace(start, end, edit)

    def replace(self, start: int, end: int, edit: Callable[[], str | None]) -> None:
        """Once the translations are in, put what `edit` gives, if anything, at `start:end`."""
        self._edits.append((start, end, edit))

    def markup(self, start: int, end: int) -> str:
        """`text[start:end]`, for a `Kept` or `Marked`. Edits within it go wherever it goes."""
        markup = _Markup(self.text[start:end])
        markup.span = start, end
        return markup

    def part(self, text: str, at: int) -> Document:
        """A document of its own that is translated with this one, such as a catalogue's message."""
        part = Document(text, self.language)
        part._first_line, part._segments = self.line(at), self._segments
        return part

    def is_translated(self) -> bool:
        """For an edit: whether any prose has changed."""
        return any(segment.translation is not None for segment in self._segments)

    def line(self, offset: int) -> int:
        """The number of the line that holds `offset`."""
        return self._first_line + bisect_right(self._line_ends, offset)

    def warn(self, offset: int, predicate: str) -> None:
        """Log "Line N", followed by `predicate`."""
        _log.warning("Line %d %s.", self.line(offset), predicate)

    def _translated(self, translate: Callable[[list[Prose]], Sequence[Inline]]) -> str:
        segments = sorted(self._segments, key=lambda segment: segment.prose.line)
        answers = translate([segment.prose for segment in segments])
        for segment, answer in zip(segments, answers, strict=True):
            prose, translation = segment.prose, tidy(answer)
            if markup_of(translation) != markup_of(prose) or not has_words(translation, r"\S"):
                _log.warning("Line %d stays untranslated: the model lost part of it.", prose.line)
            elif outline(translation) != outline(prose):
                segment.translation = translation
        return self.edited()

    def edited(self) -> str:
        """The text with all edits made."""
        # An insertion goes first, and an edit before those within it.
        self._edits.sort(key=lambda edit: (edit[0], edit[0] < edit[1], -edit[1]))
        return self._splice(0, len(self.text))

    def _splice(self, start: int, end: int) -> str:
        pieces, done = [], start
        first, last = (bisect_left(self._edits, at, key=lambda e: e[0]) for at in (start, end + 1))
        for edit_start, edit_end, edit in self._edits[first:last]:
            if done <= edit_start and edit_end <= end and (new := edit()) is not None:
                pieces += [self.text[done:edit_start], new]
                done = edit_end
        return "".join(pieces) + self.text[done:end]

    def _with_edits(self, prose: Inline) -> Inline:
        def edited(markup: str) -> str:
            return self._splice(*markup.span) if isinstance(markup, _Markup) else markup

        return [
            Marked(edited(piece.opening), self._with_edits(piece.content), edited(piece.closing))
            if isinstance(piece, Marked)
            else Kept(edited(piece.source))
            if isinstance(piece, Kept)
            else piece
            for piece in prose
        ]
