"""Documents through the whole of translation, with models that misbehave and a real one."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

import hub
import tolka
from documents.samples import FORMATS, sample
from documents.test_properties import STRUCTURES
from tolka_cli.main import cli
from tolka_text.documents import format_of
from translation.scripted import Scripted, careless

CASES = Path(__file__).parent / "cases"
SEEDS = range(25)
# … stands for words that are the model's to choose.
EXPECTED = {
    "lines.txt": """\
Hallo! … 9. Ist das zu früh? … 555 …. …Dank….
… geschlossen. Ist das ein Problem? … 555 …. …Dank….
Dr. Ana Šimić …234…. Sie … in Łódź. … AB-99812. … ana@example.org…. …Dank…! 😀
Der Kuchen ist fertig. 🎂 … 12 ….
Hallo {name}, … %d neue Nachrichten von %(sender)s.
Klicken Sie auf <b>Speichern</b>, um ….
Öffnen Sie die Datei.
👍
""",
    "guide.md": """\
# …

Installieren Sie das **Paket** mit `pip install requests` und …
…[Be…](https://example.org/docs/guide_v2.html?x=1&y=2).
Dieser Satz … zwei Zeilen ….

- Erste…
  - … mit *…*
1. Öffnen Sie die Datei.

```python
import requests
for name in names:
    print("Hello, world")  # greet the user
```

| Option | … |
|---|---|
| `--force` | … alte Datei… |

> Hinweis: Diese Funktion ist experimentell.

![…](https://example.org/badge.svg)
""",
    "messages.po": """\
msgid ""
msgstr ""
"Content-Type: text/plain; charset=UTF-8\\n"

#: app.py:10
#, python-format
msgid "Hello %(name)s, you have %d new messages."
msgstr "Hallo %(name)s, … %d neue Nachrichten."

#, python-brace-format
msgid "Could not open {filename}: {error}"
msgstr "…{filename}…öffne…: {error}"
""",
    "scene.srt": """\
1
00:00:01,000 --> 00:00:03,500
Ich habe … gesagt, dass…
… kommen ….

2
00:00:04,000 --> 00:00:06,250
<i>Wo… gehen Sie…?</i>

3
00:01:07,120 --> 00:01:09,900
- …
- Warte… auf mich!
""",
    "shop.html": """\
<!DOCTYPE html>
<html lang="de">
<head><title>Unser …</title></head>
<body>
  <p>Klicken Sie <a href="/cart?id=3">hier</a>, um Ihren <b>Warenkorb</b> ….</p>
  <p>Tom &amp; Jerry sind <em>sehr</em> glücklich.<br>… bald….</p>
  <img src="cat.png" alt="Eine kleine Katze">
</body>
</html>
""",
}


def check_catalogue(text, tmp_path):
    if shutil.which("msgfmt"):
        command = ["msgfmt", "-c", "--use-fuzzy", "-o", tmp_path / "messages.mo", "-"]
        done = subprocess.run(command, input=text, capture_output=True, encoding="utf-8")
        assert done.returncode == 0, (done.stderr, text)


@pytest.mark.parametrize("format", FORMATS)
def test_a_model_that_copies_gives_the_document_back(format):
    for seed in SEEDS:
        text = sample(format, seed)
        assert Scripted(str).translate(text, format=format) == text, seed


@pytest.mark.parametrize("format", STRUCTURES)
def test_a_careless_model_changes_no_structure_and_loses_no_piece(format, caplog):
    for seed in SEEDS:
        text = sample(format, seed)
        found = careless(seed).translate(text, format=format)
        assert STRUCTURES[format](found) == STRUCTURES[format](text), seed
        for piece in ("Łódź", "😀", "{name}"):
            assert found.count(piece) == text.count(piece), seed
    assert "lost part" not in caplog.text


def test_a_careless_model_leaves_a_catalogue_valid(tmp_path):
    for seed in SEEDS:
        found = careless(seed).translate(sample("po", seed), "en", "German", format="po")
        check_catalogue(found, tmp_path)
        assert '"Language: de\\n"' in found
        assert "fuzzy" not in found


@pytest.fixture(scope="module")
def t5():
    return tolka.load(hub.hub_folder(hub.T5))


@pytest.mark.hub
@pytest.mark.parametrize("name", EXPECTED)
def test_real_model(t5, name, tmp_path, caplog):
    found = t5.translate((CASES / name).read_text("utf-8"), "en", "de", format=format_of(name))
    assert re.fullmatch(re.escape(EXPECTED[name]).replace("…", "[^<\n]*"), found), found
    assert not caplog.text
    if name.endswith(".po"):
        check_catalogue(found, tmp_path)


@pytest.mark.hub
def test_real_model_with_its_task_in_the_text_and_other_tasks(t5):
    task, text = "translate English to German: ", "The house is small. Open the file."
    expected = "Das Haus ist klein. Öffnen Sie die Datei."
    assert t5.translate(task + text) == t5.translate(text, text_prefix=task) == expected
    assert "".join(t5.stream(text, "en", "de")) == expected
    assert t5.translate(text, text_prefix="summarize: ") == t5.generate(f"summarize: {text}")


def test_a_document_takes_its_language_from_the_text_prefix(translator):
    page, task = '<html lang="en"><p>The house.</p></html>', "translate English to German: "
    found = translator.translate(page, format="html", text_prefix=task, max_tokens=4)
    assert found.startswith('<html lang="de">')


def test_command_line(translator, translator_folder, tmp_path):
    def run(*words, status=0, **arguments):
        flags = ["--from", "en", "--to", "de", "--max-tokens", "4", "--compute-type", "float32"]
        words = ["translate", translator_folder, *flags, *words]
        result = CliRunner().invoke(cli, list(map(str, words)), **arguments)
        assert result.exit_code == status, result.output
        return result

    text, page, terms = "# The house. A fox\r\n\r\n    code\r\n", tmp_path / "a.md", tmp_path / "g"
    page.write_bytes(text.encode())
    terms.write_text("fox,Fuchs\n")
    options = {"source": "en", "target": "de", "max_tokens": 4}
    expected = translator.translate(text, format="markdown", glossary=terms, **options)
    assert expected.endswith("Fuchs\r\n\r\n    code\r\n")
    run("-i", page, "-o", tmp_path / "b.md", "--glossary", terms)
    assert (tmp_path / "b.md").read_bytes() == expected.encode()
    assert (
        run("--format", "markdown", "--glossary", terms, input=text).stdout_bytes
        == expected.encode()
    )
    whole = translator.translate(text.replace("\r", ""), split_sentences=False, **options)
    assert run("-i", page, "--format", "text", "--no-split-sentences").stdout == whole
    assert run("-i", page, "--with-score").stdout.count(" ||| ") == 3
    assert "for lines of text" in run("a", "--format", "html", "--n-best", 2, status=2).stderr
    assert "no format 'doc'" in run("a", "--format", "doc", status=1).stderr
    assert "same file" in run("-i", page, "-o", page, status=1).stderr
