"""Read lines of text as people save them.

Lines end at LF or CRLF, or at CR in a file that mostly uses that, and at nothing else.
"""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Iterator
from io import BufferedIOBase

_CHUNK_BYTES = 1 << 16
_MAX_LINE = 1 << 24
_MARKED = ("utf-8-sig", "utf-16", "utf-32")


def line_batches(
    file: BufferedIOBase, name: str, encoding: str | None, remedy: str
) -> Iterator[list[str]]:
    """The lines that have arrived so far. `remedy` is what to do about another encoding."""
    splitter = _Splitter()
    for text, fault in _decoded(file, encoding):
        if lines := splitter.split(text, final=not (text or fault)):
            yield lines
        number = splitter.count + 1 + splitter.rest.endswith("\r")
        if fault:
            raise ValueError(f"Line {number} of {name} {fault}. {remedy}")
        if len(splitter.rest) > _MAX_LINE:
            raise ValueError(
                f"Line {number} of {name} is over {_MAX_LINE:,} characters long. "
                "Break it into paragraphs."
            )


def _chunks(file: BufferedIOBase) -> Iterator[bytes]:
    """The first is long enough to show the encoding. The last, and only that, is empty."""
    chunk = file.read1(_CHUNK_BYTES)
    while 0 < len(chunk) < 4 and b"\n" not in chunk and (more := file.read1(_CHUNK_BYTES)):
        chunk += more
    while chunk:
        yield chunk
        chunk = file.read1(_CHUNK_BYTES)
    yield b""


def _decoded(file: BufferedIOBase, named: str | None) -> Iterator[tuple[str, str | None]]:
    """Pieces of text, each with what is wrong right after it. An empty one is the end."""
    decoder = None
    for chunk in _chunks(file):
        if decoder is None:
            encoding = _encoding(chunk, named)
            label = encoding.upper().removesuffix("-SIG")
            decoder = codecs.getincrementaldecoder(encoding)()
        fault = None
        try:
            text = decoder.decode(chunk, final=not chunk)
        except UnicodeDecodeError as error:
            text = error.object[: error.start].decode(encoding, "replace")
            fault = f"is not {label} text (byte 0x{error.object[error.start]:02X})"
        if "\0" in text:
            text = text[: text.index("\0")]
            fault = f"holds a NUL character, and so is no plain {label} text"
        if text or fault or not chunk:
            yield text, fault


def _encoding(start: bytes, named: str | None) -> str:
    """A byte order mark is surer than a name. Without either, zero bytes give UTF-16 away."""
    if (found := json.detect_encoding(start)) in _MARKED:
        return found
    if named == "utf-32":
        return "utf-32-be" if found == "utf-32-be" else "utf-32-le"
    if named and named != "utf-16":
        return named
    # That call looks at one character, which may be of any script. Most zeros are ASCII's.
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
