"""SubRip subtitles."""

import re

from tolka_text.documents._cues import cue_tokens
from tolka_text.documents._document import LINE_END, Document, DocumentFormat
from tolka_text.documents._tokens import add_runs, disarm_tags

_HEAD = re.compile(
    rf"(?<![^\r\n])(?:[ \t\ufeff]*\d+[ \t]*{LINE_END})?[ \t\ufeff]*"
    # Word processors spoil the arrow, and whole times are no prose even then.
    r"(?:\d+:[\d:,. ]+-+>[ \t]*|\d+:\d\d:\d\d[,.]\d+[^\w\r\n]+)\d+:[^\r\n]*"
)


def _read(document: Document) -> None:
    heads = list(_HEAD.finditer(document.text))
    if not heads and document.text.strip():
        raise ValueError(
            "This is not SRT: no line has times such as 00:00:01,000 --> 00:00:03,500. "
            "Choose another format."
        )
    if heads and (stray := re.search(r"\w", document.text[: heads[0].start()])):
        document.warn(stray.start(), "stays untranslated: no line of times comes before it")
    ends = [head.start() for head in heads[1:]] + [len(document.text.rstrip("\x1a"))]
    for head, end in zip(heads, ends, strict=False):
        add_runs(document, cue_tokens(document, head.end(), end, str), _escape)


def _escape(text: str) -> str:
    """SRT has no escapes, so look-alikes stand in for what players would act on."""
    text = re.sub(r"\\(?=[Nnh])|(?<=\{)\\", "＼", disarm_tags(text))
    return re.sub(r"(?<!-)-+>", "→", re.sub(r"\{(?=[A-Za-z]:)", "｛", text))


FORMAT = DocumentFormat((".srt",), _read)
