"""What holds for every document and every translator. Other parsers judge the structure."""

import gettext
import random
import re
import shutil
import subprocess
from collections import Counter
from html.parser import HTMLParser
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from documents.samples import FORMATS, sample
from documents.translators import HOSTILE, each, hostile, shout
from tolka_text.documents import decode_document, translate_document

SEEDS = range(150)
ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("[c-i]*.md"))]
_MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
_INLINE = {"a", "b", "br", "code", "del", "em", "i", "img", "kbd", "span", "strong", "t", "u"}


class Structure(HTMLParser):
    """The blocks in order, each with a count of the markup that follows it."""

    def __init__(self, text):
        super().__init__()
        self.blocks = [("", Counter())]
        self.feed(text)

    def note(self, tag, *details):
        tag = "del" if tag == "s" else tag
        if tag in _INLINE:
            self.blocks[-1][1][tag, *details] += 1
        else:
            self.blocks.append(((tag, *details), Counter()))

    def handle_starttag(self, tag, attrs):
        self.note(tag, *((key, key in ("alt", "title") or value) for key, value in attrs))

    def handle_startendtag(self, tag, attrs):
        self.handle_starttag(tag, attrs)

    def handle_endtag(self, tag):
        self.note(tag, "end")

    def handle_comment(self, data):
        self.note("span", data)


def markdown_structure(text):
    # This parser has no footnotes, and would take them for links.
    text = text.replace("[^n]:", "Note:")
    tokens = [child for token in _MARKDOWN.parse(text) for child in token.children or [token]]
    code = Counter(token.content for token in tokens if re.search("code|fence", token.type))
    return Structure(_MARKDOWN.render(text)).blocks, code


def cue_structure(text, markup=r"</?[a-z][^<>]*>"):
    blocks = []
    for block in re.split(r"(?:\r?\n[ \t]*){2,}", text.strip()):
        head, arrow, rest = block.partition("-->")
        times, _, cue = rest.partition("\n")
        assert bool(cue.strip()) == bool(arrow)
        assert "-->" not in cue
        tags = Counter(re.findall(markup, cue))
        blocks.append((head, times, tags, re.findall(r"<\d\d:[\d:.]+>", cue)))
    return blocks


STRUCTURES = {
    "html": lambda text: Structure(text).blocks,
    "markdown": markdown_structure,
    "srt": lambda text: cue_structure(text, r"</?[a-z][^<>]*>|\{\\.*?\}"),
    "text": lambda text: [bool(line.strip()) for line in text.splitlines()],
    "vtt": cue_structure,
}


@pytest.mark.parametrize("format", FORMATS)
def test_a_translator_that_changes_nothing_gives_the_document_back(format):
    for seed in SEEDS:
        text = sample(format, seed)
        assert translate_document(text, format, each(str)) == text, seed


@pytest.mark.parametrize("format", FORMATS)
def test_damaged_documents_come_back_or_are_refused(format):
    for seed in SEEDS:
        text = sample(format, seed)
        cut = seed * 7919 % len(text)
        text = text[:cut] + text[cut + 1 + seed % 9 :]
        try:
            same = translate_document(text, format, each(str))
        except ValueError as error:
            assert re.match("Line |This is not ", str(error)), seed  # noqa: PT017
        else:
            assert same == text, seed
            translate_document(text, format, hostile(seed))


@pytest.mark.parametrize("format", FORMATS)
def test_stray_markup_loses_no_text(format):
    for seed in SEEDS[:30]:
        text, rng = sample(format, seed), random.Random(seed)
        for stray in rng.choices([*HOSTILE, "\r", "\ufeff", "<![", "<?", "<a b='", "&#"], k=3):
            at = rng.randrange(len(text))
            text = text[:at] + stray + text[at:]
        try:
            result = translate_document(text, format, each(lambda s: s.replace("o", "ö")))
        except ValueError as error:
            assert re.match("Line |This is not |The HTML ", str(error)), seed  # noqa: PT017
        else:
            assert result.count("w") >= text.count("w"), seed


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_byte_order_mark_names_the_encoding(format, encoding):
    text = sample(format, 1)
    saved = decode_document(f"\ufeff{text}".encode(encoding), format)
    assert shout(saved, format).removeprefix("\ufeff") == shout(text, format)


@pytest.mark.parametrize("format", STRUCTURES)
def test_no_translation_changes_the_structure(format, caplog):
    for seed in SEEDS:
        text = sample(format, seed)
        translated = translate_document(text, format, hostile(seed))
        assert STRUCTURES[format](translated) == STRUCTURES[format](text), seed
        assert len(set(re.findall(r"\r?\n", text + translated))) == 1, seed
    assert len(caplog.records) <= len(SEEDS) // 10  # Keeping the source is the last resort.


@pytest.mark.skipif(not shutil.which("msgfmt"), reason="needs gettext")
def test_msgfmt_accepts_any_translation(tmp_path):
    path = tmp_path / "messages.mo"
    for seed in SEEDS[:60]:
        language = ["de", "ja", "ru", "ar", "fr", None][seed % 6]
        text = translate_document(sample("po", seed), "po", hostile(seed), language=language)
        command = ["msgfmt", "-c", "--use-fuzzy", "--statistics", "-o", path, "-"]
        done = subprocess.run(command, input=text, capture_output=True, encoding="utf-8")
        assert done.returncode == 0, (seed, done.stderr, text)
        assert "untranslated" not in done.stderr
        with path.open("rb") as file:
            assert gettext.GNUTranslations(file).charset() == "UTF-8"


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
    ],
    ids=["bom", "crlf", "cr"],
)
def test_a_file_as_it_was_saved_gives_the_clean_result(format, save):
    for seed in SEEDS[:20]:
        text = sample(format, seed).replace("\r", "")
        assert shout(save(text), format).split() == save(shout(text, format)).split(), seed


def test_the_manual(caplog):
    for page in PAGES:
        text = page.read_text("utf-8")
        assert translate_document(text, "markdown", each(str)) == text, page
        translated = re.sub(r'(?m)<a id="[^"]*"></a>$', "", shout(text, "markdown"))
        assert markdown_structure(translated) == markdown_structure(text), page
    assert caplog.messages == []
