"""Documents, of which only the prose is translated. docs/documents.md is the guide."""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Callable, Sequence

from tolka.plugin import registry
from tolka_text._inline import Inline
from tolka_text.documents._document import Document, DocumentFormat, Prose

__all__ = [
    "Document",
    "DocumentFormat",
    "Prose",
    "decode_document",
    "format_names",
    "format_of",
    "translate_document",
]

_PREFIX = "formats."
_BOM = "\ufeff"


def format_names() -> list[str]:
    return sorted(n.removeprefix(_PREFIX) for n in registry().exports if n.startswith(_PREFIX))


def format_of(path: str | os.PathLike[str]) -> str:
    """The format that a file's ending stands for, or else `text`."""
    name = os.fspath(path).lower()
    # Built-ins come first in the registry, and a plugin may take over one of their endings.
    for key, entry in reversed(registry().exports.items()):
        if key.startswith(_PREFIX) and name.endswith(entry.get().endings):
            return key.removeprefix(_PREFIX)
    return "text"


def decode_document(data: bytes, format: str, encoding: str | None = None) -> str:
    """A file's text, with its line ends and byte order mark, ready to be saved as UTF-8.

    It is read by that mark, or else in `encoding`, in the one that it declares, or in UTF-8.
    """
    kind = _find(format)
    if data.startswith(codecs.BOM_UTF8):
        encoding = "utf-8"
    elif data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif not encoding and kind.charset and (declared := kind.charset.search(str(data, "latin-1"))):
        # Templates say CHARSET, and browsers read the other two in this way.
        aliases = {"charset": "utf-8", "utf-16": "utf-8", "iso-8859-1": "cp1252"}
        encoding = aliases.get(declared[1].lower(), declared[1])
    encoding = encoding or "utf-8"
    remedy = "Save it as UTF-8, or name its encoding."
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"Line {line} is not {encoding.upper()} text. {remedy}") from None
    except (LookupError, UnicodeError):
        raise ValueError(f"The document's encoding, '{encoding}', is unknown. {remedy}") from None
    if "\0" in text:
        raise ValueError(f"The document holds NUL, so it is not {encoding.upper()} text. {remedy}")
    return text if text.isascii() else _declare_utf8(text, kind)


def translate_document(
    text: str,
    format: str,
    translate: Callable[[list[Prose]], Sequence[Inline]],
    *,
    language: str | None = None,
) -> str:
    """`text` with its prose translated, in one call of `translate`.

    `language` is the target's BCP 47 tag, for the formats that state theirs.
    """
    kind = _find(format)
    bom = _BOM if text.startswith(_BOM) else ""
    document = Document(text.removeprefix(bom), language)
    kind.read(document)
    result = bom + document._translated(translate)
    return result if result == text else _declare_utf8(result, kind)


def _find(name: str) -> DocumentFormat:
    if (entry := registry().exports.get(_PREFIX + name)) is None:
        raise ValueError(f"There is no format '{name}'. Choose from {', '.join(format_names())}.")
    found: DocumentFormat = entry.get()
    return found


def _declare_utf8(text: str, kind: DocumentFormat) -> str:
    def corrected(declared: re.Match[str]) -> str:
        if declared[1].lower() in ("utf-8", "utf8"):
            return declared[0]
        start, end = declared.span(1)
        return f"{text[declared.start() : start]}UTF-8{text[end : declared.end()]}"

    return kind.charset.sub(corrected, text) if kind.charset else text
