"""WebVTT subtitles."""

import html
import re

from tolka_text._inline import Inline, Kept
from tolka_text.documents._cues import TIMESTAMP, cue_tokens
from tolka_text.documents._document import LINE_END, Document, DocumentFormat
from tolka_text.documents._prose import leaves
from tolka_text.documents._tokens import add_runs
from tolka_text.documents.html import escape

# Only a line of times may hold an arrow, so notes, styles and regions never match.
_CUE = re.compile(rf"-->[^\r\n]*((?:{LINE_END}(?![^\r\n]*-->)[^\r\n]+)*)")
_BLOCK = re.compile(rf"\S[^\r\n]*(?:{LINE_END}[^\r\n]+)*")
_NO_CUE = re.compile(r"\ufeff?WEBVTT|NOTE|STYLE|REGION|\W*\Z")


def _read(document: Document) -> None:
    if document.text.strip() and not document.text.lstrip().startswith("WEBVTT"):
        raise ValueError("This is not WebVTT, which starts with WEBVTT. Choose another format.")
    for block in _BLOCK.finditer(document.text):
        if "-->" not in block[0] and not _NO_CUE.match(block[0]):
            document.warn(block.start(), "stays untranslated: its block has no times with -->")
    for cue in _CUE.finditer(document.text):
        add_runs(document, cue_tokens(document, *cue.span(1), html.unescape), escape, _keep_time)


def _keep_time(source: Inline, translation: Inline) -> Inline:
    """Times within a cue must rise, wherever their words went."""
    times = filter(_is_time, leaves(source))
    return [next(times) if _is_time(leaf) else leaf for leaf in leaves(translation)]


def _is_time(leaf: str | Kept) -> bool:
    return isinstance(leaf, Kept) and bool(re.search(TIMESTAMP, leaf.source))


FORMAT = DocumentFormat((".vtt",), _read)
