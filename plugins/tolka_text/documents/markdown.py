"""Markdown: CommonMark, with GitHub's extensions and front matter."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import groupby
from urllib.parse import unquote

from tolka_text._inline import Inline, Marked
from tolka_text.documents._document import Document, DocumentFormat
from tolka_text.documents._markdown_tree import EMPHASIS, Node, parse, walk
from tolka_text.documents._markdown_writer import Place, escape_title, write
from tolka_text.documents._tokens import (
    Token,
    add_runs,
    breaks_of,
    kept,
    marked,
    nest,
    prose_of,
)
from tolka_text.documents.html import Elements, escape

_FRONT_MATTER = re.compile(
    r"\s*?(---|\+\+\+)[ \t]*\r?\n(?!\s*\n).*?^(\1|\.\.\.)[ \t]*\r?$", re.S | re.M
)
_TITLE = re.compile(
    r"""\s(?:"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|\(((?:\\.|[^()\\])*)\))\s*\)\Z"""
)
_PREFIX = re.compile(r"[ \t>]*")
_HASHES = re.compile(r"#{1,6}[ \t]")
# Lines that site generators act on, such as `:::tip`, `!!! note` and `{% include a %}`.
_DIRECTIVE = re.compile(r":::|!!!|\?\?\?|\{[%:]|\{\{[<%]")
_BREAKS = ("SoftBreak", "HardBreak")
_BLOCKS = {
    *("BlockQuote", "CodeBlock", "FootnoteDefinition", "Heading", "HtmlBlock", "Item", "List"),
    *("Paragraph", "Rule", "Table", "TableCell", "TableHead", "TableRow", "TaskListMarker"),
}


class _Reader:
    def __init__(self, document: Document) -> None:
        self._document = document
        self._elements = Elements(document)
        if half := re.search(r"[\ud800-\udfff]", document.text):
            line = document.line(half.start())
            raise ValueError(f"Line {line} holds a lone surrogate. Decode the text strictly.")
        # The parser's copy has the same offsets. It would find front matter anywhere.
        self._text = re.sub(r"\r(?!\n)", "\n", document.text.replace("\r\r\n", " \r\n"))
        if front := _FRONT_MATTER.match(self._text):
            self._text = "\n" * front.end() + self._text[front.end() :]
        tree = parse(self._text)
        links = (node.value["dest_url"] for node in walk([tree]) if node.kind == "Link")
        self._targets = {unquote(target).lower() for target in links}
        self._headings = Counter[str]()
        self._block(tree)

    def _block(self, node: Node) -> None:
        if node.kind == "HtmlBlock":
            self._html(node)
        elif node.kind != "CodeBlock":
            # The items of a tight list hold their text without a paragraph.
            for is_block, group in groupby(node.children, key=lambda child: child.kind in _BLOCKS):
                if is_block:
                    for child in group:
                        self._block(child)
                else:
                    for nodes in self._between_directives(list(group)):
                        self._segment(nodes, node)

    def _between_directives(self, nodes: Sequence[Node]) -> list[list[Node]]:
        parts: list[list[Node]] = [[]]
        is_directive = False
        for index, node in enumerate(nodes):
            if index == 0 or nodes[index - 1].kind in _BREAKS:
                was_directive, is_directive = (
                    is_directive,
                    bool(_DIRECTIVE.match(self._text, node.start)),
                )
                if is_directive and not was_directive:
                    parts[-1:] = [parts[-1][:-1], []]
            if not is_directive:
                parts[-1].append(node)
        return parts

    def _html(self, node: Node) -> None:
        text, done = "", node.start
        for line in node.children:
            # What lies between is the prefix of a list or a quotation.
            text += " " * (line.start - done) + self._text[max(line.start, done) : line.end]
            done = max(line.end, done)
        tokens = list(self._elements.tokens(text, node.start))
        # The first tag makes this a block of HTML, so it must not move.
        first = next((n for n, token in enumerate(tokens) if token.piece != " "), len(tokens))
        add_runs(self._document, tokens[first + 1 :], escape)

    def _segment(self, nodes: Sequence[Node], parent: Node) -> None:
        in_cell, depth = parent.kind == "TableCell", len(self._elements.open)
        tokens = self._tokens(nodes, in_cell)
        self._elements.close_from(depth)
        if not tokens:
            return
        starts_line = not (in_cell or _HASHES.match(self._text, parent.start))
        place = Place(nodes, starts_line, in_cell, breaks_of(self._document, tokens))
        anchor = self._anchor(parent) if parent.kind == "Heading" else ""
        start, end = tokens[0].start, tokens[-1].end
        self._document.rewrite(start, end, prose_of(tokens), partial(_write, place, anchor))

    def _anchor(self, heading: Node) -> str:
        """GitHub names a heading after its text, so the page's links to it need the old name."""
        text = "".join(node.value for node in walk([heading]) if node.kind in ("Text", "Code"))
        name = re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")
        self._headings[name] += 1
        name += f"-{self._headings[name] - 1}" if self._headings[name] > 1 else ""
        is_needed = f"#{name}" in self._targets and not heading.value["id"]
        return f'<a id="{name}"></a>' if is_needed else ""

    def _tokens(self, nodes: Sequence[Node], in_cell: bool) -> list[Token]:
        document = self._document
        tokens: list[Token] = []
        for node in nodes:
            start, end = node.start, node.end
            if node.kind in _BREAKS and (prefix := _PREFIX.match(self._text, end)):
                end = prefix.end()
            if node.kind == "Text" and self._elements.translates:
                tokens.append(Token(start, end, node.value))
            elif node.kind == "SoftBreak":
                tokens.append(Token(start, end, " ", is_break=True))
            elif node.kind == "InlineHtml":
                tokens += self._elements.tokens(self._text[start:end], start)
            elif node.kind in ("Link", "Image") and node.children:
                tokens.append(self._link(node, in_cell))
            elif node.kind in EMPHASIS:
                tokens.append(self._enclosing(node, in_cell))
            else:
                tokens.append(kept(document, start, end))
        return [
            kept(document, token.start, token.end) if token.piece is None else token
            for token in nest(document, tokens)
        ]

    def _enclosing(self, node: Node, in_cell: bool) -> Token:
        inner = self._tokens(node.children, in_cell)
        opening, closing = Token(node.start, inner[0].start), Token(inner[-1].end, node.end)
        return marked(self._document, opening, inner, closing)

    def _link(self, node: Node, in_cell: bool) -> Token:
        document, kind = self._document, node.value["link_type"]
        whole = kept(document, node.start, node.end)
        if kind in ("Autolink", "Email"):
            return whole
        text_end = node.children[-1].end
        title = _TITLE.search(self._text, text_end, node.end) if node.value["title"] else None
        if title and kind == "Inline" and self._elements.translates:
            document.add(*title.span(title.lastindex or 0), [node.value["title"]], escape_title)
        token = self._enclosing(node, in_cell)
        if not isinstance(piece := token.piece, Marked):
            return token
        start, end, label = token.inner[0].start, token.inner[-1].end, ""
        if kind in ("Shortcut", "Collapsed"):
            # Its text is also its label, which the definition goes on using.
            label = f"][{document.text[start:end]}]"
            token.piece = Marked(piece.opening, piece.content, label)
        if node.kind == "Link":
            return token
        # A description is no part of the sentence around its image.
        place = Place(node.children, False, in_cell, [])
        document.rewrite(
            start, node.end if label else end, piece.content, partial(_write, place, label)
        )
        return whole


def _write(place: Place, ending: str, translation: Inline) -> str | None:
    written = write(place, translation)
    return written and written + ending


def _read(document: Document) -> None:
    _Reader(document)


FORMAT = DocumentFormat((".md", ".markdown", ".mdown", ".mkd"), _read)
