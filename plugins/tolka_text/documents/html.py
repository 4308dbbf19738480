"""HTML, whole pages or fragments."""

from __future__ import annotations

import html
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from html.parser import HTMLParser

from tolka_text.documents._document import Document, DocumentFormat
from tolka_text.documents._prose import join
from tolka_text.documents._tokens import Token, add_runs, kept, prose_of, words


def _names(names: str) -> frozenset[str]:
    return frozenset(names.split())


_VOID = _names("area base br col embed hr img input link meta param source track wbr")
_CODE = _names("code kbd listing math pre samp script style svg textarea tt var xmp")
# These end a segment. Any other element, such as a custom one, may be part of a sentence.
_BLOCKS = _names(
    "address article aside blockquote center dd details dialog div dl dt fieldset figcaption "
    "figure footer form h1 h2 h3 h4 h5 h6 header hgroup hr li main menu nav ol p pre section "
    "summary table ul"
)
_APART = _BLOCKS | _names(
    "area audio base body canvas caption col colgroup datalist head html iframe legend link meta "
    "noscript object optgroup option rp rt script select source style tbody td template tfoot th "
    "thead title tr track video"
)
# The elements whose end tag may be left out, and the start tags that then end them.
_ENDED_BY = {
    "p": _BLOCKS | _names("td th tr"),
    "li": _names("li"),
    "head": _names("body"),
    "option": _names("option optgroup"),
    **dict.fromkeys(("dd", "dt"), _names("dd dt")),
    **dict.fromkeys(("td", "th"), _names("td th tr tbody tfoot")),
    "tr": _names("tr tbody tfoot"),
    **dict.fromkeys(("thead", "tbody"), _names("tbody tfoot")),
}
_ATTRIBUTE = re.compile(r"""([^\s/>=]+)(?:\s*=\s*("[^"]*"|'[^']*'|[^\s>]*))?""")
# Templates' statements and server code, which the parser takes for text.
_STATEMENT = re.compile(r"(\{%[^{}]*%\}|\{#[^{}]*#\}|<%[^<]*?%>)|\{\{[^{}]*\}\}")

_Attributes = list[tuple[str, str | None]]


class _Lexer(HTMLParser):
    """Notes where each thing starts, which is where the one before it ends."""

    def __init__(self, text: str) -> None:
        super().__init__()
        self._lines = [0, *(end.end() for end in re.finditer("\n", text))]
        self.found: list[tuple[int, str, str, _Attributes]] = []
        self.feed(text)
        # Python's versions differ on markup without an end, and some take quadratic time.
        if re.match("<[A-Za-z/!?]", self.rawdata):
            self._note("unfinished")
        else:
            self.close()

    def _note(self, kind: str, name: str = "", attributes: _Attributes | None = None) -> None:
        line, column = self.getpos()
        if kind != "text" or not self.found or self.found[-1][1] != "text":
            self.found.append((self._lines[line - 1] + column, kind, name, attributes or []))

    def handle_starttag(self, tag: str, attrs: _Attributes) -> None:
        self._note("empty" if tag in _VOID else "start", tag, attrs)

    def handle_startendtag(self, tag: str, attrs: _Attributes) -> None:
        self._note("empty", tag, attrs)

    def handle_endtag(self, tag: str) -> None:
        self._note("end", tag)

    def handle_data(self, data: str) -> None:
        self._note("text")

    def handle_comment(self, data: str) -> None:
        self._note("other")

    handle_decl = handle_pi = unknown_decl = handle_comment  # type: ignore[assignment]


class Elements:
    """Reads HTML piece by piece, and knows which elements are open."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self.open: list[tuple[str, bool]] = []
        """Each one's name, and whether its text is translated."""
        self._counts = Counter[str]()

    def close_from(self, depth: int) -> None:
        while len(self.open) > depth:
            self._pop()

    @property
    def translates(self) -> bool:
        return not self.open or self.open[-1][1]

    def tokens(self, text: str, offset: int) -> Iterator[Token]:
        """The tokens of `text`, which lies at `offset`. Adds the prose of its attributes."""
        try:
            found = _Lexer(text).found
        except (AssertionError, ValueError) as error:
            line = self._document.line(offset)
            raise ValueError(f"The HTML from line {line} on is broken: {error}.") from None
        ends = [start for start, *_ in found[1:]] + [len(text)]
        for (start, kind, name, attributes), end in zip(found, ends, strict=False):
            source, span = text[start:end], (offset + start, offset + end)
            if kind == "text" and self.translates:
                yield from self._text(source, span[0])
                continue
            if kind == "unfinished":
                self._document.warn(span[0], "starts markup that never ends, so the rest stays")
                yield Token(*span)
                continue
            if kind == "end":
                self._close(name)
            elif name:
                self._open(name, dict(attributes))
                self._attributes(name, source, span[0])
                if kind == "empty":
                    self._pop()
            if name in _APART or (kind == "other" and not source.startswith("<!--")):
                yield Token(*span)
            elif kind == "start":
                yield Token(*span, opens=name)
            elif kind == "end":
                yield Token(*span, closes=name)
            else:
                yield kept(self._document, *span)

    def _text(self, text: str, offset: int) -> Iterator[Token]:
        done = 0
        for match in _STATEMENT.finditer(text):
            yield from words(text[done : match.start()], offset + done, html.unescape)
            span = offset + match.start(), offset + match.end()
            yield Token(*span) if match[1] else kept(self._document, *span)
            done = match.end()
        yield from words(text[done:], offset + done, html.unescape)

    def _open(self, name: str, attributes: dict[str, str | None]) -> None:
        while self.open and name in _ENDED_BY.get(self.open[-1][0], ()):
            self._pop()
        wish = (attributes.get("translate", "inherit") or "yes").lower()
        if name in _CODE or "notranslate" in (attributes.get("class") or "").split():
            wish = "no"
        self.open.append((name, {"yes": True, "no": False}.get(wish, self.translates)))
        self._counts[name] += 1

    def _pop(self) -> str:
        name, _ = self.open.pop()
        self._counts[name] -= 1
        return name

    def _close(self, name: str) -> None:
        while self._counts[name] and self._pop() != name:
            pass

    def _attributes(self, name: str, source: str, offset: int) -> None:
        if not self.translates or name == "link":  # A style sheet's title is its identifier.
            return
        document = self._document
        for match in _ATTRIBUTE.finditer(source, len(name) + 1):
            key, value = match[1].lower(), match[2]
            start, end = (offset + at for at in match.span(2))
            if value and key in ("alt", "title"):
                self._attribute(start, end, value)
            elif value and document.language and name == "html" and key in ("lang", "xml:lang"):
                document.replace(start, end, partial(self._language, _quote(value)))

    def _language(self, quote: str) -> str | None:
        return (
            f"{quote}{self._document.language}{quote}" if self._document.is_translated() else None
        )

    def _attribute(self, start: int, end: int, value: str) -> None:
        # A template's code may hold quotes, and then this is only the start of it.
        if re.search(r"\{[%#]|<[?%]", value) or value.count("{{") != value.count("}}"):
            return
        quote = _quote(value)
        prose = prose_of(self._text(value.strip(quote), start + len(quote)))
        quote = quote or '"'

        def spell(text: str) -> str:
            # A bar would end a cell of a Markdown table.
            return re.sub(f"[{quote}|]", lambda mark: f"&#{ord(mark[0])};", escape(text))

        self._document.rewrite(start, end, prose, lambda new: quote + join(new, spell) + quote)


def _quote(value: str) -> str:
    return value[0] if value[0] in "\"'" else ""


def escape(text: str) -> str:
    return html.escape(text, quote=False).replace("\xa0", "&nbsp;")


def _read(document: Document) -> None:
    add_runs(document, Elements(document).tokens(document.text, 0), escape)


FORMAT = DocumentFormat(
    (".html", ".htm", ".xhtml"),
    _read,
    re.compile(
        r"(?i)(?:<meta\s(?:[^<>]*?[\s;])?charset|\A\ufeff?<\?xml\s[^<>]*?encoding)"
        r"""\s*=\s*["']?([\w-]+)"""
    ),
)
