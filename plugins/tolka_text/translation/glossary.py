"""Terms with a fixed translation."""

from __future__ import annotations

import csv
import logging
import os
import unicodedata
from collections.abc import Iterator, Mapping
from functools import lru_cache

import regex

from tolka.lines import line_batches
from tolka_models.languages import is_language
from tolka_text.translation.runs import LETTER

Terms = Mapping[str, str | None]

_log = logging.getLogger("tolka")
_EDGE = regex.compile(rf"(?:(?<!{LETTER})|(?!{LETTER}))")
_HEADINGS = regex.compile(r"(?i)(source|target|original)([ _](term|text))?|terms?|translations?")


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


def read_glossary(path: str | os.PathLike[str]) -> dict[str, str]:
    """Two columns, as a spreadsheet saves them. An empty second one keeps the term."""
    name = f"the glossary '{os.fspath(path)}'"
    with open(path, "rb") as file:
        batches = line_batches(file, name, None, "Save it as CSV in UTF-8.")
        lines = [f"{line}\n" for batch in batches for line in batch]
    # The right delimiter parts the most rows. Excel's depends on the country.
    bare = [regex.sub('"[^"]*"', "", line) for line in lines]
    marks = "\t" if os.fspath(path).lower().endswith(".tsv") else "\t;,"
    delimiter = max(marks, key=lambda mark: sum(mark in line for line in bare))
    rows = _rows(lines, delimiter, name)
    rows = [(line, cells) for line, cells in rows if any(cells) and not cells[0].startswith("sep=")]
    used = {column for _, cells in rows for column, cell in enumerate(cells) if cell}
    rows = [(line, [cell for n, cell in enumerate(cells) if n in used]) for line, cells in rows]
    headings = [n for n, (_, cells) in enumerate(rows[:4]) if _is_heading(cells)]
    # A title may stand above the headings.
    if headings and not any(any(cells[1:]) for _, cells in rows[: headings[0]]):
        rows = rows[headings[0] + 1 :]
    terms: dict[str, str] = {}
    for line, cells in rows:
        term, target, *more = *cells, ""
        if not term or any(more):
            raise ValueError(
                f"Line {line} of {name} needs a term in its first column, the translation or "
                "nothing in the second, and no more. Put a term with a comma in quotes."
            )
        if terms.setdefault(term, target) != target:
            raise ValueError(f"Line {line} of {name} gives '{term}' a second translation.")
    if not terms:
        _log.warning("There are no terms in %s.", name)
    return terms


def _rows(lines: list[str], delimiter: str, name: str) -> list[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        return [(reader.line_num, list(map(_tidied, row))) for row in reader]
    except csv.Error as error:
        raise ValueError(f"Line {reader.line_num} of {name} is not CSV: {error}") from None


def _is_heading(cells: list[str]) -> bool:
    named = [cell for cell in cells[:2] if _HEADINGS.fullmatch(cell) or is_language(cell)]
    return len(set(named)) == 2


def _tidied(term: str) -> str:
    return " ".join(unicodedata.normalize("NFC", term).split())


def _plain(text: str) -> str:
    """Of the same length, without the characters that word processors put in as one types."""
    return text.replace("\xa0", " ").replace("’", "'").replace("\u2011", "-")
