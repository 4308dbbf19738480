"""The text of one gettext message, as the catalogue spells it, with its format directives."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise

from tolka_text._inline import Inline, Kept
from tolka_text.documents._document import Document
from tolka_text.documents._prose import leaves
from tolka_text.documents._tokens import TAG, Token, add_runs, disarm_tags, kept, scan, tag


@dataclass(frozen=True)
class _Syntax:
    directive: str
    escapes: dict[str, str]
    """For the characters that would start a directive: an escape, or else a look-alike."""


_CONVERSION = r"[\d*$]*(?:\.[\d*$]*)?(?:<\w+>|(?:hh?|ll?|[Lqjzt])?[A-Za-z@])"
_PRINTF = _Syntax(rf"%%|%\{{\w+\}}|%(?:\([^()]*\)|\d+\$)?[-+ #']*{_CONVERSION}", {"%": "%%"})
_BRACES = _Syntax(r"\{\{|\}\}|\{(?:[^{}]|\{[^{}]*\})*\}", {"{": "{{", "}": "}}"})
_NUMBERED = _Syntax(r"%L?(?:\d+|n)", {"%": "％"})
_TILDE = _Syntax(r"~[\d,:@]*\S", {"~": "~~"})
_SYNTAXES = {
    **dict.fromkeys(("python-brace", "csharp", "c++", "rust"), _BRACES),
    **dict.fromkeys(("qt", "qt-plural", "kde", "kde-kuit", "smalltalk", "ycp"), _NUMBERED),
    **dict.fromkeys(("lisp", "scheme"), _TILDE),
    "java": _Syntax(r"\{(?:[^{}]|\{[^{}]*\})*\}", {"{": "'{'", "}": "'}'", "'": "’"}),
    "perl-brace": _Syntax(r"\{\w+\}", {"{": "｛", "}": "｝"}),
    "sh": _Syntax(r"\$\w+|\$\{\w+\}", {"$": "＄"}),
}
# Catalogues often lack their flags, and the order of these matters all the same.
_UNFLAGGED = _Syntax(rf"%{_CONVERSION}|\{{\}}", {})
_UNNAMED = re.compile(r"%(?![%({]|L?\d+(\$|\Z))|\{[:!}]|~")

_ESCAPE = r"\\(?:[0-7]{1,3}|x[0-9A-Fa-f]+|.)"
# In a label such as E&xit or _Open, this marks the letter that selects it.
_ACCESS_KEY = re.compile(
    r"(?<![&A-Z])&(?=[A-Z][a-z])|(?<!&)&(?=[a-z]+(?![\w;=]))|(?:(?<!\S)|(?<=\A[A-Z]))_(?=[A-Za-z]+\b)"
)
_LABEL_WORDS = 6
_LAYOUT = r"(?:\\[nrt]| {2,})"


class Message:
    def __init__(self, catalogue: Document, text: str, at: int, flags: Collection[str]) -> None:
        names = [f.removesuffix("-format") for f in flags if re.fullmatch(r"(?!no-).*-format", f)]
        syntaxes = [_SYNTAXES.get(name, _PRINTF) for name in names] or [_UNFLAGGED]
        self._directive = "|".join(syntax.directive for syntax in syntaxes)
        escapes = {old: new for syntax in syntaxes for old, new in syntax.escapes.items()}
        self._escapes = str.maketrans({**escapes, '"': '\\"', "\\": "\\\\"})
        self.source = text
        self._closed = {tag(match).closes for match in re.finditer(TAG, text)}
        self._key = _ACCESS_KEY.search(text) if text.count(" ") < _LABEL_WORDS else None
        if self._key:
            text = text[: self._key.start()] + text[self._key.end() :]
        self._part = catalogue.part(text, at)
        self.directives = re.findall(self._directive, text)
        markup = re.compile(
            # A line end between two small letters only wraps a sentence.
            rf"(?P<wrap>(?<=[a-z,]) ?\\n(?=[a-z]))|(?P<layout>{_LAYOUT})|(?P<quoted>\\[\\\"])"
            rf"|(?P<tag>{TAG})|{_ESCAPE}|&#?\w+;|{self._directive}"
        )
        tokens = scan(self._part, 0, len(text), markup, self._token, str)
        add_runs(self._part, tokens, self._escape, self._set_apart)

    def _escape(self, text: str) -> str:
        return disarm_tags(text).translate(self._escapes)

    def _set_apart(self, source: Inline, translation: Inline) -> Inline:
        """A letter right after `$name`, or a digit after `%1`, would change the directive."""
        pieces = list(leaves(translation))
        for at, (before, text) in enumerate(pairwise(pieces), 1):
            if isinstance(before, Kept) and isinstance(text, str):
                longer = re.match(self._directive, before.source + text)
                pieces[at] = f" {text}" if longer and longer.end() > len(before.source) else text
        return pieces

    def _token(self, match: re.Match[str]) -> Token:
        if match["wrap"]:
            return Token(*match.span(), " ", is_break=True)
        if match["layout"]:
            return Token(*match.span())
        if match["quoted"]:
            return Token(*match.span(), match[0][1])
        # Without an end tag, <file> is a placeholder.
        if match["tag"] and ((token := tag(match)).closes or token.opens in self._closed):
            return token
        return kept(self._part, *match.span())

    def translation(self) -> tuple[str, bool]:
        """The translation, and whether directives had to be put back in the arguments' order."""
        if (text := self._part.edited()) == self._part.text:
            return self.source, False
        if self._key:
            text = self._with_key(text, self._key)
        unnamed = (directive for directive in self.directives if _UNNAMED.match(directive))
        ordered = re.sub(
            self._directive,
            lambda match: next(unnamed, match[0]) if _UNNAMED.match(match[0]) else match[0],
            text,
        )
        return ordered, ordered != text

    def _with_key(self, text: str, key: re.Match[str]) -> str:
        """The same letter selects the translation, or failing that its first."""
        found = re.finditer(
            rf"{TAG}|{_ESCAPE}|&#?\w+;|{self._directive}|(?P<letter>[^\W\d_])", text
        )
        letters = [match for match in found if match["letter"]]
        same = [match for match in letters if match[0].lower() == self.source[key.end()].lower()]
        at = (same or letters)[0].start() if letters else 0
        return text[:at] + key[0] + text[at:]
