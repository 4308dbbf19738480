"""Terms with a fixed translation."""

from __future__ import annotations

import csv
import logging
import os
import unicodedata
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

import regex

from tolka_ct2.lines import line_batches
from tolka_models.languages import is_language
from tolka_text.translation.runs import LETTER

Terms = Mapping[str, str | None]

_log = logging.getLogger("tolka")
_EDGE = regex.compile(rf"(?:(?<!{LETTER})|(?!{LETTER}))")
_SOURCE = regex.compile(r"(?i)(source|original)([ _](term|text))?|terms?").fullmatch
_TARGET = regex.compile(r"(?i)target([ _](term|text))?|translations?").fullmatch
_LONGEST_TITLE = 3
"""In rows."""
_ADD_HEADINGS = "put a row of headings, such as source and target, above the terms"


class Glossary:
    """A term matches whole words. One in lower case also matches with capitals."""

    def __init__(self, terms: tuple[tuple[str, str | None], ...]) -> None:
        self._targets = {_plain(_tidied(term)): _tidied(target or "") for term, target in terms}
        edge = _EDGE.pattern
        self._pattern = regex.compile(rf"{edge}(?i:\L<terms>){edge}", terms=list(self._targets))

    def find(self, text: str) -> Iterator[tuple[int, int, str]]:
        """The range of each term, and what it becomes."""
        plain, at = _plain(text), 0
        while match := self._pattern.search(plain, at):
            start, at = match.start(), match.start() + 1
            # A longer term with other capitals must not hide a shorter one.
            for end in range(match.end(), start, -1):
                if _EDGE.match(plain, end) and (new := self._target(plain[start:end])) is not None:
                    yield start, end, new or text[start:end]
                    at = end
                    break

    def _target(self, found: str) -> str | None:
        if found in self._targets:
            return self._targets[found]
        target = self._targets.get(found.lower())
        if target and found[0].isupper() and target.islower():
            return target.upper() if found.isupper() else target[0].upper() + target[1:]
        return target


def as_glossary(given: Terms | str | os.PathLike[str] | None) -> Glossary | None:
    terms = read_glossary(given) if isinstance(given, str | os.PathLike) else given
    if terms is not None and not isinstance(terms, Mapping):
        raise TypeError(f"glossary must be a dict or a file's path, not {type(terms).__name__}")
    for term, target in (terms or {}).items():
        if not (isinstance(term, str) and term.strip() and isinstance(target, str | None)):
            raise ValueError(
                "A glossary maps each term to its translation, or to None to keep it as it is. "
                f"This one maps {term!r} to {target!r}."
            )
    return _compiled(tuple(terms.items())) if terms else None


_compiled = lru_cache(4)(Glossary)


class _Row(NamedTuple):
    line: int
    cells: dict[int, str]
    """Those that are not empty, by their column."""


def read_glossary(path: str | os.PathLike[str]) -> dict[str, str]:
    """Terms and their translations, as a spreadsheet saves them. An empty one keeps the term."""
    name = f"the glossary '{os.fspath(path)}'"
    rows = _rows(path, name)
    if (at := _find_headings(rows, name)) is None:
        source = min((min(row.cells) for row in rows), default=0)
        target = source + 1
        known = {source, target}
        _check_title(rows, name)
    else:
        source, target = _named_columns(rows[at])
        known, rows = set(rows[at].cells), rows[at + 1 :]
    terms: dict[str, str] = {}
    for line, cells in rows:
        # It may be a note, another language, or the rest of a term with a comma.
        if strays := sorted(cells.keys() - known):
            remedy = f"{_ADD_HEADINGS}, with" if at is None else "give it"
            raise ValueError(
                f"Line {line} of {name} has '{cells[strays[0]]}' in column {strays[0] + 1}. Put a "
                f"term with a comma in quotes. To have that column ignored, {remedy} a heading "
                "such as notes."
            )
        term, translation = cells.get(source, ""), cells.get(target, "")
        if translation and not term:
            raise ValueError(
                f"Line {line} of {name} needs a term in column {source + 1}, for the translation "
                f"'{translation}' in column {target + 1}."
            )
        if term and terms.setdefault(term, translation) != translation:
            raise ValueError(f"Line {line} of {name} gives '{term}' a second translation.")
    if not terms:
        _log.warning("There are no terms in %s.", name)
    return terms


def _rows(path: str | os.PathLike[str], name: str) -> list[_Row]:
    """Those that are not empty."""
    with open(path, "rb") as file:
        batches = line_batches(file, name, None, "Save it as CSV in UTF-8.")
        lines = [f"{line}\n" for batch in batches for line in batch]
    # The right delimiter parts the most rows. Excel's depends on the country.
    bare = regex.sub('"[^"]*"', "", "".join(lines)).split("\n")
    marks = "\t" if os.fspath(path).lower().endswith(".tsv") else "\t;,"
    delimiter = max(marks, key=lambda mark: sum(mark in line for line in bare))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        rows = [
            _Row(reader.line_num, {n: cell for n, cell in enumerate(map(_tidied, row)) if cell})
            for row in reader
        ]
    except csv.Error as error:
        raise ValueError(f"Line {reader.line_num} of {name} is not CSV: {error}") from None
    return [row for row in rows if row.cells and not row.cells.get(0, "").startswith("sep=")]


def _named_columns(row: _Row) -> list[int]:
    """Those whose cells could head terms or translations. Any of translations come last."""
    named = [
        n for n, cell in row.cells.items() if _SOURCE(cell) or _TARGET(cell) or is_language(cell)
    ]
    return sorted(named, key=lambda column: bool(_TARGET(row.cells[column])))


def _find_headings(rows: list[_Row], name: str) -> int | None:
    """The index of their row. Any rows above it are a title."""
    for at, row in enumerate(rows[: _LONGEST_TITLE + 1]):
        columns = _named_columns(row)
        headings = [row.cells[column] for column in columns]
        if len({heading.lower() for heading in headings}) < 2:
            continue
        # Some exports name the languages beside each term.
        if len(row.cells) > 2 and any(_named_columns(r) == columns for r in rows[at + 1 : at + 2]):
            return None
        if pairs := [above for above in rows[:at] if len(above.cells) > 1]:
            if max(map(len, headings)) == 2:  # Such as English "no" and Czech "ne".
                return None
            raise ValueError(
                f"Line {row.line} of {name} looks like headings, but line {pairs[0].line} looks "
                f"like a term. If that is a title, delete it. If not, {_ADD_HEADINGS}."
            )
        # A later "source" may say where a term was found, and "id" is also Indonesian's code.
        if len(row.cells) > 2 and (
            len(columns) > 2 or _SOURCE(headings[1]) or "id" in headings[:1]
        ):
            raise ValueError(
                f"Line {row.line} of {name} has the headings {', '.join(headings)}. Head the terms "
                "source and their translations target, and the other columns notes."
            )
        return at
    return None


def _check_title(rows: list[_Row], name: str) -> None:
    """Without headings, a title looks like a term that stays as it is."""
    if not (any(len(row.cells) > 1 for row in rows) and len(rows[0].cells) == 1):
        return
    line, [text] = rows[0].line, rows[0].cells.values()
    remedy = f"If it is a title, delete it. If not, {_ADD_HEADINGS}."
    if rows[1].line > line + 1:
        raise ValueError(f"Line {line} of {name} has '{text}' above an empty row. {remedy}")
    _log.warning("Line %d of %s keeps '%s' untranslated. %s", line, name, text, remedy)


def _tidied(term: str) -> str:
    return " ".join(unicodedata.normalize("NFC", term).split())


def _plain(text: str) -> str:
    """Of the same length, without the characters that word processors put in as one types."""
    return text.replace("\xa0", " ").replace("’", "'").replace("\u2011", "-")
