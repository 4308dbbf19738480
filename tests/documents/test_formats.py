"""Each format's right answers, mostly with a translator that writes capitals."""

import sys
from types import ModuleType

import pytest

from documents.translators import answer, shout
from manual.pages import block
from tolka.plugin import registry
from tolka_text._inline import Kept, Marked
from tolka_text.documents import decode_document, format_of

TIMES = "1\n00:00:01,000 --> 00:00:02,000\n"
VTT = "WEBVTT\n\nNOTE a note\n\nname\n00:01.000 --> 00:09.000 align:end\n"
HEADER = 'msgid ""\nmsgstr ""\n"Content-Type: text/plain; charset=UTF-8\\n"\n'


def asked(text, format):
    """Each segment's line and text, with a dot for each piece of markup."""
    found = []

    def shown(prose):
        return "".join(
            f"·{shown(p.content)}·" if isinstance(p, Marked) else "·" if isinstance(p, Kept) else p
            for p in prose
        )

    answer(text, format, lambda prose: found.append((prose.line, shown(prose))) or prose)
    return found


def backwards(prose):
    return prose[::-1]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("# Use `pip` ##\n", "# USE `pip` ##\n"),
        (
            "---\ntitle: a\n---\nsay\n\n---\nmore\n---\n",
            "---\ntitle: a\n---\nSAY\n\n---\nMORE\n---\n",
        ),
        ("> one two\n> six ten", "> ONE TWO\n> SIX TEN"),
        ("- [x] do  \n  it", "- [x] DO  \n  IT"),
        ('see [it](a_b "tip") ![cat](c)', 'SEE [IT](a_b "TIP") ![CAT](c)'),
        ("[go] [go][] ![go]\n\n[go]: u", "[GO][go] [GO][go] ![GO][go]\n\n[go]: u"),
        ("say[^a]\n\n[^a]: note", "SAY[^a]\n\n[^a]: NOTE"),
        ("| a\\|b | `c` |\n|-|-|", "| A\\|B | `c` |\n|-|-|"),
        ("a \\* b_c &lt;i> $x$", "A \\* B_C \\<I> $x$"),
        ("hit <kbd>tab</kbd> <i title=a>now</i>", 'HIT <kbd>tab</kbd> <i title="A">NOW</i>'),
        (
            '<div translate="no">\n\nstay\n\n</div>\n\ngo',
            '<div translate="no">\n\nstay\n\n</div>\n\nGO',
        ),
        ("a <code>\n\ngo", "A <code>\n\nGO"),
        ("> <p>one two\n> six ten</p>", "> <p>ONE TWO\n> SIX TEN</p>"),
        (":::tip\ngo\n:::\n\n!!! note\n    go", ":::tip\nGO\n:::\n\n!!! note\n    GO"),
        ("# a b\n# c {#d}\n[e](#a-b)", '# A B<a id="a-b"></a>\n# C {#d}\n[E](#a-b)'),
    ],
)
def test_markdown(text, expected):
    assert shout(text, "markdown") == expected


@pytest.mark.parametrize(
    ("text", "change", "expected"),
    [
        ("a", lambda p: ["1. # *b*"], "1\\. # \\*b\\*"),
        ("#a", lambda p: ["- b"], "\\- b"),
        ("# a", lambda p: ["1. C# #"], "# 1. C# \\#"),
        ("a", lambda p: ["See https://a.example/_b?c&d;"], "See https://a.example/_b?c&d;"),
        ("a _b_", lambda p: ["Haus", Marked("_", ["tür"], "_")], "Haus*tür*"),
        ("a *b*", lambda p: ["c", Marked("*", [" d "], "*"), "e"], "c *d* e"),
        (
            "a **b**",
            lambda p: ["是", Marked("**", ["「好」"], "**"), "的"],
            "是<strong>「好」</strong>的",
        ),
        ("a [b](u)", lambda p: ["Los!", p[1]], "Los\\![b](u)"),
        ("a `b` `c`", lambda p: ["d ", p[1], p[3]], "d `b` `c`"),
        ("a\\\nb", lambda p: ["c", p[1]], "c<br>"),
    ],
)
def test_markdown_spells_what_the_translation_needs(text, change, expected):
    assert answer(text, "markdown", change) == expected


@pytest.mark.parametrize(
    "change", [lambda p: p[:1], lambda p: p * 2, lambda p: [" ", p[1]], lambda p: [p[1], " b"]]
)
def test_a_translation_that_cannot_be_used_leaves_the_source(change, caplog):
    assert answer("\n\na <!-- b -->", "markdown", change) == "\n\na <!-- b -->"
    assert caplog.messages[0].startswith("Line 3 stays untranslated")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<p>a &amp;&nbsp;b<br>c</p>", "<p>A &amp;&nbsp;B<br>C</p>"),
        ("<p>a <img id=b alt='c' title=d> e", "<p>A <img id=b alt='C' title=\"D\"> E"),
        (
            "<p translate=no>a <b translate=yes>b</b><p>c",
            "<p translate=no>a <b translate=yes>B</b><p>C",
        ),
        ("<i class='x notranslate' title=a>b</i> c", "<i class='x notranslate' title=a>b</i> C"),
        ("<style>a{}</style><pre>b</pre><!-- c -->d", "<style>a{}</style><pre>b</pre><!-- c -->D"),
        (
            '{% if a %}b {{ c }}<i title="{% t "d" %}">',
            '{% if a %}B {{ c }}<i title="{% t "d" %}">',
        ),
        ("<html lang=en><meta charset=latin1>a", "<html lang=de><meta charset=UTF-8>A"),
        ("<html lang=en>A", "<html lang=en>A"),
    ],
)
def test_html(text, expected):
    assert shout(text, "html", language="de") == expected


def test_what_the_translator_is_asked():
    page = "<nav><a>One</a> <a>Two</a></nav>\n<p><b>Click\n <a title=Go>here</a>.</b></p>"
    assert asked(page, "html") == [(1, "One"), (1, "Two"), (2, "Click ·here·."), (3, "Go")]
    assert asked("é\n\nA *b*\nc `d`.", "markdown") == [(1, "é"), (3, "A ·b· c ·.")]
    cues = f"{TIMES}I said\nno.\n{TIMES}<i>- Home.\n- Wait - now!</i>\n"
    assert asked(cues, "srt") == [(3, "I said no."), (7, "Home."), (8, "Wait - now!")]
    assert asked(f"{VTT}<v Ann>a &lt; b", "vtt") == [(7, "a < b")]
    entry = 'msgid "Put <x> in\\n"\n"the \\"%s\\".\\nOr not\\n"\nmsgstr ""'
    assert asked(entry, "po") == [(1, 'Put · in the "·".'), (1, "Or not")]
    assert asked(" a\tb \n\n👍\nc", "text") == [(1, "a"), (1, "b"), (4, "c")]


def test_cues_keep_their_lines_and_times():
    longer = answer(f"{TIMES}a b\nc\n", "srt", lambda p: ["one two --> six <b> ten"])
    assert longer == f"{TIMES}one two →\nsix ‹b> ten\n"
    moved = answer(f"{VTT}a<00:02.000>b<00:03.000>c", "vtt", backwards)
    assert moved == f"{VTT}c<00:02.000>b<00:03.000>a"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("E&xit", "E&XIT"),
        ("_Open %s", "_OPEN %s"),
        ("R&D a_b", "R&D A_B"),
        ("a &amp; b", "A &amp; B"),
    ],
)
def test_access_keys(source, expected):
    entry = f'{HEADER}\nmsgid "{source}"\nmsgstr '
    assert shout(f'{entry}""', "po") == f'{entry}"{expected}"'
    assert answer(f'{entry}""', "po", list) == f'{entry}""'


def test_only_empty_translations_are_filled_and_a_header_is_added():
    text = '# note\nmsgctxt "a"\nmsgid "go"\nmsgstr ""\n\nmsgid "go"\nmsgstr ""\n"los"\n'
    assert shout(text, "po") == HEADER + "\n" + text.replace('msgstr ""', 'msgstr "GO"', 1)


@pytest.mark.parametrize(
    ("language", "one", "forms", "is_fuzzy"),
    [
        ("de", "a file", ["A FILE", "%d FILES"], False),
        ("ja", "a file", ["%d FILES"], False),
        ("ru", "%d file", ["%d FILE", "%d FILES", "%d FILES"], True),
        ("ru", "a file", ["%d FILES"] * 3, True),
    ],
)
def test_plurals(language, one, forms, is_fuzzy):
    text = f'{HEADER}\nmsgid "{one}"\nmsgid_plural "%d files"\nmsgstr[0] ""\nmsgstr[1] ""\n'
    result = shout(text, "po", language=language)
    assert f'"Plural-Forms: nplurals={len(forms)};' in result
    assert result.endswith("".join(f'msgstr[{n}] "{form}"\n' for n, form in enumerate(forms)))
    assert ("#, fuzzy" in result) == is_fuzzy


def test_unnamed_placeholders_keep_the_order_of_their_arguments(caplog):
    text = f'{HEADER}\n#, c-format\nmsgid "%s of %d"\nmsgstr ""\n'
    expected = f'{HEADER}\n#, fuzzy, c-format\nmsgid "%s of %d"\nmsgstr "%s 5%% %d"\n'
    assert answer(text, "po", lambda p: [p[2], " 5% ", p[0]]) == expected
    assert caplog.messages[0].startswith("Line 6 is marked fuzzy")
    named = f'{HEADER}\n#, c-format\nmsgid "%1$s of %2$d"\nmsgstr '
    assert answer(f'{named}""', "po", backwards) == f'{named}"%2$d of %1$s"'


def test_a_catalogue_of_another_language_gets_a_warning(caplog):
    shout(HEADER + '"Language: fr_FR\\n"\n', "po", language="de")
    assert caplog.messages == ["Line 1 says that the catalogue is for 'fr', not 'de'."]


def test_decoding():
    catalogue = HEADER + '\nmsgid "ł"\nmsgstr ""\r\n'
    assert (
        decode_document(catalogue.replace("UTF-8", "ISO-8859-2").encode("latin2"), "po")
        == catalogue
    )
    assert decode_document(b"<meta charset=iso-8859-1>\x80", "html") == "<meta charset=UTF-8>€"
    assert decode_document("é\r\n".encode("utf-16"), "srt") == "é\r\n"
    page = '<?xml version="1.0" encoding="{0}"?><meta charset={0}><meta content="a; charset={0}">ł'
    assert decode_document(page.format("latin2").encode("latin2"), "html") == page.format("UTF-8")
    quoting = catalogue + '\nmsgid "Content-Type: a; charset=latin1"\nmsgstr ""'
    assert decode_document(quoting.encode(), "po") == quoting
    with pytest.raises(ValueError, match="'undefined', is unknown"):
        decode_document(b"<meta charset=undefined>", "html")
    assert decode_document(b"\xe9", "text", "cp1252") == "é"
    with pytest.raises(ValueError, match="Line 2 is not UTF-8"):
        decode_document(b"a\n\xe9", "markdown")
    with pytest.raises(ValueError, match="NUL"):
        decode_document("ab".encode("utf-16-le"), "markdown")


@pytest.mark.parametrize(
    ("text", "format", "message"),
    [
        ("a", "docx", "Choose from html, markdown, po, srt, text, vtt"),
        ("a", "srt", "not SRT"),
        ("a", "vtt", "not WebVTT"),
        ('# a\nmsgid "a\nmsgstr ""', "po", "Line 2 starts no valid entry"),
        (">" * 500 + " a", "markdown", "Line 1 nests"),
        ("a\nlone surrogate \ud800", "markdown", "Line 2 holds a lone"),
        (f"&#{'1' * 5000};", "html", "line 1 on is broken"),
    ],
    ids=lambda value: value[:12],
)
def test_errors(text, format, message):
    with pytest.raises(ValueError, match=message):
        shout(text, format)


def test_deep_html():
    assert shout("<b>a" * 2000 + "</b>" * 2000, "html") == "<b>A" * 2000 + "</b>" * 2000


@pytest.mark.parametrize(
    ("format", "start", "run", "count"),
    [
        ("text", "a", "\r", 100_000),
        ("srt", f"{TIMES}a", "\n", 30_000),
        ("srt", f"{TIMES}a", "-", 200_000),
        ("html", "a", "<a ", 50_000),
        ("html", "a", "<b></i>", 10_000),
    ],
    ids=range(5),
)
def test_long_runs_take_no_quadratic_time(format, start, run, count):
    text = f"{start}{run * count}b"
    assert shout(text, format).lower() == text


@pytest.mark.parametrize("arrow", ["->", "–>", "→", "-- >", "-"])
def test_times_with_a_spoilt_arrow_are_no_prose(arrow):
    assert asked(f"{TIMES}a\n\n{TIMES.replace('-->', arrow)}b", "srt") == [(3, "a"), (7, "b")]


@pytest.mark.parametrize(
    ("text", "format", "line"),
    [
        (f"\nstay\n\n{TIMES}go", "srt", 2),
        (f"{VTT}go\n\n00:10.000 -> 00:11.000\nstay", "vtt", 9),
        (f"{VTT}go\n\nstay", "vtt", 9),
        ('go\n<a href="stay>stay</a>', "html", 2),
        ("go\n<!-- stay <p>stay", "html", 2),
    ],
)
def test_text_that_damage_hides_gets_a_warning(text, format, line, caplog):
    assert shout(text, format) == text.replace("go", "GO")
    [message] = caplog.messages
    assert message.startswith(f"Line {line} ")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyromark", None)
    with pytest.raises(ImportError, match=r"tolka\[documents\]"):
        shout("a", "markdown")


def test_format_of():
    names = ["A.MD", "a.en.srt", "a.htm", "a.pot", "a.vtt", "news.en", "md"]
    assert list(map(format_of, names)) == ["markdown", "srt", "html", "po", "vtt", "text", "text"]


def test_the_plugin_of_the_manual(monkeypatch):
    plugin = ModuleType("example")
    exec(block("docs/documents.md", "def tolka_exports"), vars(plugin))
    monkeypatch.setattr(registry(), "exports", dict(registry().exports))
    registry().add_plugin(plugin, "example")
    text = '/* a */\n"key" = "say \\"hi\\"";\n'
    assert shout(text, format_of("a.strings")) == '/* a */\n"key" = "SAY \\"HI\\"";\n'
