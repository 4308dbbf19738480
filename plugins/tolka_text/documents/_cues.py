"""The text of a subtitle, which SRT and WebVTT write alike."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from tolka_text.documents._document import LINE_END, Document
from tolka_text.documents._tokens import TAG, Token, kept, scan, tag

TIMESTAMP = r"<(?:\d+:)?\d\d:\d\d\.\d{3}>"

_MARKUP = re.compile(
    rf"(?P<tag>{TAG})|(?P<time>{TIMESTAMP})|\{{(?:\\|[A-Za-z]:)[^{{}}\r\n]*\}}"
    rf"|{LINE_END}[ \t]*(?={LINE_END})"
    # A dash that starts a line, even after its tags, brings in another speaker.
    r"|(?<=[\r\n>}])[ \t]*(?P<dash>[-‐–—])(?![-\d])|(?P<note>[♪♫])"
)


def cue_tokens(
    document: Document, start: int, end: int, unescape: Callable[[str], str]
) -> Iterator[Token]:
    done, has_text = start, False

    def token(match: re.Match[str]) -> Token:
        nonlocal done, has_text
        *above, before = re.split("[\r\n]", document.text[done : match.start()])
        done, has_text = match.end(), bool(before.strip()) or (has_text and not above)
        if match["tag"]:
            return tag(match)
        if match["time"]:
            return kept(document, *match.span())
        piece = match[0] if match["dash"] and has_text else None
        has_text = has_text or bool(match["dash"] or match["note"])
        return Token(*match.span(), piece)

    return scan(document, start, end, _MARKUP, token, unescape)
