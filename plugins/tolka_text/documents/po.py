"""gettext catalogues. Only empty translations are filled in."""

from __future__ import annotations

import gettext
import re
from dataclasses import dataclass
from functools import cache, partial

from tolka.lazy import cached_property
from tolka_text.documents._document import LINE_END, Document, DocumentFormat
from tolka_text.documents._po_messages import Message

_STRING = r'"(?:[^"\\\r\n]|\\[^\r\n])*+"'
_STRINGS = rf"{_STRING}(?:\s*{_STRING})*+"
_COMMENTS = re.compile(r"(?:\s|#[^\r\n]*+|\x1a)*+")
_ENTRY = re.compile(
    rf"(?P<context>msgctxt\s*{_STRINGS}\s*)?msgid\s*(?P<id>{_STRINGS})"
    rf"(?:\s*msgid_plural\s*(?P<plural>{_STRINGS}))?"
    rf"\s*(?P<forms>msgstr\s*{_STRINGS}|msgstr\[0\]\s*{_STRINGS}(?:\s*msgstr\[\d+\]\s*{_STRINGS})*+)"
)
_PLURAL_FORMS = re.compile(r"nplurals\s*=\s*([1-9])\s*;\s*plural\s*=\s*([^;\\]+)")


@dataclass
class _Entry:
    comments: re.Match[str]
    body: re.Match[str]

    @property
    def flags(self) -> list[str]:
        lines = re.findall(r"(?<![^\r\n])#,([^\r\n]*)", self._own_comments)
        return [flag.strip() for line in lines for flag in line.split(",")]

    @property
    def _own_comments(self) -> str:
        """Those before an obsolete entry are that one's."""
        return re.split(r"(?<![^\r\n])#~", self.comments[0])[-1]

    @property
    def forms(self) -> list[str]:
        """Each translation, as it is written."""
        return re.findall(_STRINGS, self.body["forms"])

    def mark_fuzzy(self, newline: str) -> str:
        """Its comments, with the flag that keeps a translation out of use."""
        own = self._own_comments
        marked, count = re.subn(r"(?<![^\r\n])#,", "#, fuzzy,", own, count=1)
        return self.comments[0].removesuffix(own) + (marked if count else f"{own}#, fuzzy{newline}")


class _Catalogue:
    def __init__(self, document: Document) -> None:
        self._document = document
        self._newline = end[0] if (end := re.search(LINE_END, document.text)) else "\n"
        entries = _entries(document)
        header = next(
            (e for e in entries if not (_joined(e.body["id"]) or e.body["context"])), None
        )
        self._fields = _joined(header.body["forms"]) if header else ""
        named = re.search(r"(?:\A|\\n)Language: *([\w-]*)", self._fields)
        self._language = named[1] if named else None
        ours, wanted = (
            re.split("[-_]", tag or "")[0].lower() for tag in (self._language, document.language)
        )
        if named and header and ours and wanted and ours != wanted:
            document.warn(
                header.body.start(), f"says that the catalogue is for '{ours}', not '{wanted}'"
            )
        self._has_plurals = any(entry.body["plural"] for entry in entries)
        for entry in entries:
            if _joined(entry.body["id"]) and not all(map(_joined, entry.forms)):
                self._add(entry)
        span = header.body.span("forms") if header else (0, 0)
        document.replace(*span, partial(self._header, header is None))

    def _add(self, entry: _Entry) -> None:
        document, body = self._document, entry.body
        messages = [
            Message(document, _joined(body[name]), body.start(name), entry.flags)
            for name in ("id", "plural")
            if body[name]
        ]
        filling = cache(partial(self._fill, entry, messages))
        document.replace(*body.span("forms"), lambda: filling()[0])
        if "fuzzy" not in entry.flags:
            fuzzy = partial(entry.mark_fuzzy, self._newline)
            document.replace(*entry.comments.span(), lambda: fuzzy() if filling()[1] else None)

    def _fill(self, entry: _Entry, messages: list[Message]) -> tuple[str | None, bool]:
        """The entry's `msgstr` lines, and whether a person must check them."""
        texts, reordered = zip(*(message.translation() for message in messages), strict=True)
        if list(texts) == [message.source for message in messages]:
            return None, False
        line = entry.body.start("id")
        if is_doubtful := any(reordered):
            self._document.warn(
                line, "is marked fuzzy: it needs unnamed placeholders in a new order"
            )
        if len(messages) == 1:
            return f"msgstr {self._quoted(texts[0])}", is_doubtful
        count, table = _forms(self._plural_forms)
        if len(set(table)) > 2:
            self._document.warn(line, "is marked fuzzy: its plural forms need more than two texts")
            is_doubtful = True
        # In Russian 21 takes the form of 1, so that form must show its number.
        fits = table.count(table[1]) == 1 or sorted(messages[0].directives) == sorted(
            messages[1].directives
        )
        singular = table[1] if count > 1 and fits else None
        given = {index: form for index, form in enumerate(entry.forms) if _joined(form)}
        lines = (
            f"msgstr[{index}] {given.get(index) or self._quoted(texts[index != singular])}"
            for index in range(max(count, max(given, default=0) + 1))
        )
        return self._newline.join(lines), is_doubtful

    @cached_property
    def _plural_forms(self) -> str:
        from babel import UnknownLocaleError
        from babel.messages.plurals import get_plural

        if stated := _PLURAL_FORMS.search(self._fields):
            return stated[0] + ";"
        language = self._document.language or self._language or "en"
        try:
            return str(get_plural(language.replace("-", "_")))
        except (UnknownLocaleError, ValueError):
            raise ValueError(
                f"The plural forms of '{language}' are unknown. Give Plural-Forms in the header."
            ) from None

    def _header(self, is_missing: bool) -> str | None:
        """The header, with what the new translations need and it lacks."""
        if not self._document.is_translated():
            return None
        fields, language = self._fields, self._document.language
        if "charset=" not in fields:
            fields = _with_field(fields, "Content-Type", "text/plain; charset=UTF-8")
        if language and self._language == "":
            fields = _with_field(fields, "Language", language.replace("-", "_"))
        if not _PLURAL_FORMS.search(fields) and (self._has_plurals or "Plural-Forms" in fields):
            fields = _with_field(fields, "Plural-Forms", self._plural_forms)
        if fields == self._fields:
            return None
        header = f"msgstr {self._quoted(fields, always_below=True)}"
        return self._newline.join(['msgid ""', header, "", ""]) if is_missing else header

    def _quoted(self, text: str, always_below: bool = False) -> str:
        lines = re.findall(r"(?:[^\\]|\\[^n])*\\n|.+", text)
        lines = ["", *lines] if always_below or len(lines) > 1 else lines
        return self._newline.join(f'"{line}"' for line in lines)


def _entries(document: Document) -> list[_Entry]:
    text, entries, at = document.text, [], 0
    while (comments := _COMMENTS.match(text, at)) and comments.end() < len(text):
        if (body := _ENTRY.match(text, comments.end())) is None:
            raise ValueError(
                f"Line {document.line(comments.end())} starts no valid entry of a gettext "
                "catalogue. `msgfmt -c` says what is wrong with it."
            )
        entries.append(_Entry(comments, body))
        at = body.end()
    return entries


def _joined(strings: str) -> str:
    return "".join(string[1:-1] for string in re.findall(_STRING, strings))


def _with_field(fields: str, name: str, value: str) -> str:
    lines = fields.removesuffix("\\n").split("\\n") if fields else []
    at = next((n for n, line in enumerate(lines) if line.startswith(f"{name}:")), len(lines))
    lines[at : at + 1] = [f"{name}: {value}"]
    return "\\n".join([*lines, ""])


@cache
def _forms(plural_forms: str) -> tuple[int, list[int]]:
    """How many forms there are, and the form of each small number."""
    count, formula = _PLURAL_FORMS.findall(plural_forms)[0]
    try:
        return int(count), list(map(gettext.c2py(formula), range(200)))
    except (ValueError, ZeroDivisionError) as error:
        raise ValueError(f"The header's Plural-Forms is wrong: {error}. Correct it.") from None


def _read(document: Document) -> None:
    _Catalogue(document)


FORMAT = DocumentFormat(
    (".po", ".pot"),
    _read,
    # Only the first is the header's.
    re.compile(r'(?s)\A.*?(?:"|\\n)Content-Type:[^"]{0,99}charset=([\w-]+)'),
)
