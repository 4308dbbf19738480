"""Read lines of text as people save them."""

from __future__ import annotations

import codecs
import os
import re
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

_CHUNK_BYTES = 1 << 16
_MAX_LINE = 1 << 24
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}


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


class LineReader:
    """The lines of `texts` if there are any, else of the file `path`, else of standard input.

    Lines end at LF or CRLF, or at CR in a file that mostly uses that, and at nothing else.
    """

    def __init__(
        self, path: Path | None = None, encoding: str | None = None, texts: Sequence[str] = ()
    ) -> None:
        if texts and path:
            raise click.UsageError("Give the text as arguments or with -i, not both.")
        self.path = None if str(path) == "-" else path
        self.name = (
            "the arguments" if texts else f"'{self.path}'" if self.path else "standard input"
        )
        self.is_standard_input = not (texts or self.path)
        self._encoding = encoding
        self._texts = [argument_text(text) for text in texts]

    def __iter__(self) -> Iterator[str]:
        return (line for batch in self.batches() for line in batch)

    def batches(self) -> Iterator[list[str]]:
        """The lines that have arrived so far, so that a pipe or a person gets answers at once."""
        if self._texts:
            yield [line for text in self._texts for line in re.split(r"\r\n|\r|\n", text)]
            return
        splitter = _Splitter()
        for text, problem in self._decoded():
            lines = splitter.split(text, final=text == "" and not problem)
            if lines:
                yield lines
            if not problem and len(splitter.rest) > _MAX_LINE:
                problem = f"is over {_MAX_LINE:,} characters long. Break it into paragraphs."
            if problem:
                number = splitter.count + 1 + splitter.rest.endswith("\r")
                raise ValueError(f"Line {number} of {self.name} {problem}")

    def read(self) -> str:
        """All of the text, without its last line end."""
        return "\n".join(self)

    def count(self) -> int | None:
        """The number of lines, if the input is a file that can be read twice. Checks it too."""
        if self._texts or (self.path and self.path.is_file()):
            return sum(map(len, self.batches()))
        return None

    def status(self) -> os.stat_result | None:
        """Of the regular file that is read, if there is one."""
        try:
            found = None if self._texts else os.stat(self.path or sys.stdin.fileno())
        except (OSError, ValueError, AttributeError):  # Standard input is closed, or no real file.
            return None
        return found if found and stat.S_ISREG(found.st_mode) else None

    def _chunks(self) -> Iterator[bytes]:
        """The first is long enough to show the encoding. The last, and only that, is empty."""
        file: Any
        with self.path.open("rb") if self.path else nullcontext(sys.stdin.buffer) as file:
            chunk = file.read1(_CHUNK_BYTES)
            while 0 < len(chunk) < 4 and b"\n" not in chunk and (more := file.read1(_CHUNK_BYTES)):
                chunk += more
            while chunk:
                yield chunk
                chunk = file.read1(_CHUNK_BYTES)
            yield b""

    def _decoded(self) -> Iterator[tuple[str, str | None]]:
        """Pieces of text, each with what is wrong right after it. An empty one is the end."""
        decoder = None
        for chunk in self._chunks():
            if decoder is None:
                encoding = _encoding(chunk, self._encoding)
                decoder = codecs.getincrementaldecoder(encoding)()
            problem = None
            try:
                text = decoder.decode(chunk, final=not chunk)
            except UnicodeDecodeError as error:
                text = error.object[: error.start].decode(encoding, "replace")
                problem = (
                    f"is not {encoding.upper()} text (byte 0x{error.object[error.start]:02X}). "
                    "Name the file's encoding with --encoding, such as --encoding cp1252."
                )
            if "\0" in text:
                text = text[: text.index("\0")]
                problem = (
                    "holds a NUL character. Save it as plain text, or name its encoding with "
                    "--encoding, such as --encoding utf-16-le."
                )
            if text or problem or not chunk:
                yield text, problem


def _encoding(start: bytes, named: str | None) -> str:
    """A byte order mark is surer than a name. Without either, zero bytes give UTF-16 away."""
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    if named not in (None, "utf-16", "utf-32"):
        return str(named)
    if named == "utf-32":
        return "utf-32-be" if start.startswith(b"\0\0") else "utf-32-le"
    even, odd = start[::2].count(0), start[1::2].count(0)
    if named or (max(even, odd) > len(start) / 32 and min(even, odd) < max(even, odd) / 8):
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8"


class _Splitter:
    """A stray CR among LF line ends stays within its line, or the corpus would lose its place."""

    def __init__(self) -> None:
        self.rest = ""
        self.count = 0
        self._end: re.Pattern[str] | None = None

    def split(self, text: str, final: bool) -> list[str]:
        text = self.rest + text
        # A last CR may be half of a CRLF.
        body = text if final else text.rstrip("\r")
        if self._end is None and re.search("[\r\n]", body):
            mostly_cr = len(re.findall("\r(?!\r*\n)", body)) > body.count("\n")
            self._end = re.compile("\r\n|\r|\n" if mostly_cr else "\n")
        *lines, rest = self._end.split(body) if self._end else [body]
        self.rest = rest + text[len(body) :]
        # DOS editors end a file with Ctrl-Z.
        if final and (last := self.rest.removesuffix("\x1a")).lstrip("\ufeff"):
            lines.append(last)
        self.count += len(lines)
        # Files that were joined have a byte order mark at the start of each.
        return [line.lstrip("\ufeff").rstrip("\r").replace("\r", " ") for line in lines]
