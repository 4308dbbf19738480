"""A command's text: its arguments, a file, or standard input."""

from __future__ import annotations

import logging
import os
import re
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

from tolka_ct2.lines import line_batches

_log = logging.getLogger("tolka")
_REMEDY = "Name its encoding with --encoding, such as --encoding cp1252 or --encoding utf-16-le."


def argument_text(argument: str) -> str:
    """An argument as text. Bytes that the locale could not decode are taken as UTF-8."""
    try:
        argument.encode()
    except UnicodeEncodeError:
        try:
            return os.fsencode(argument).decode()
        except UnicodeError:
            raise ValueError(
                f"The argument {argument!a} is not UTF-8 text. Put it in a file, and name that "
                "with -i and its encoding with --encoding."
            ) from None
    return argument


def warn_of_file_names(texts: Sequence[str]) -> None:
    """A forgotten -i would pass unseen, since a file's name is a text too."""
    if name := next((text for text in texts if "." in text and os.path.isfile(text)), None):
        _log.warning("Taking '%s' as text. To read the file of that name, put -i before it.", name)


class LineReader:
    """The lines of `texts` if there are any, else of the file `path`, else of standard input.

    Lines end at LF or CRLF, or at CR in a file that mostly uses that, and at nothing else.
    """

    def __init__(
        self, path: Path | None = None, encoding: str | None = None, texts: Sequence[str] = ()
    ) -> None:
        if texts and path:
            raise click.UsageError("Give the text as arguments or with -i, not both.")
        self._path = None if str(path) == "-" else path
        self.name = (
            "the arguments" if texts else f"'{self._path}'" if self._path else "standard input"
        )
        self._is_standard_input = not (texts or self._path)
        if self._is_standard_input and not sys.stdin:
            raise OSError("Standard input is closed. Name a file to read.")
        self._encoding = encoding
        self._texts = [argument_text(text) for text in texts]
        warn_of_file_names(texts)

    def __iter__(self) -> Iterator[str]:
        return (line for batch in self.batches() for line in batch)

    def batches(self) -> Iterator[list[str]]:
        """The lines that have arrived so far, so that a pipe or a person gets answers at once."""
        if self._texts:
            yield [line for text in self._texts for line in re.split(r"\r\n|\r|\n", text)]
            return
        file: Any
        with self._path.open("rb") if self._path else nullcontext(sys.stdin.buffer) as file:
            yield from line_batches(file, self.name, self._encoding, _REMEDY)

    def read(self) -> str:
        """All of the text, without its last line end."""
        return "\n".join(self)

    def count(self) -> int | None:
        """The number of lines, if the input is a file that can be read twice. Checks it too."""
        if self._texts or (self._path and self._path.is_file()):
            return sum(map(len, self.batches()))
        return None

    def _status(self) -> os.stat_result | None:
        """Of the regular file that is read, if there is one."""
        try:
            found = None if self._texts else os.stat(self._path or sys.stdin.fileno())
        except (OSError, ValueError, AttributeError):  # Standard input is closed, or no real file.
            return None
        return found if found and stat.S_ISREG(found.st_mode) else None
