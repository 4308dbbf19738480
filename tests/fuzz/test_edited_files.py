"""Side files give the same model however an editor has saved them."""

import pytest

from fuzz.models import sound_files
from tolka.engine import read_checkpoint
from tolka.errors import ModelError

LISTS = [
    ("ctranslate2-int8", "vocabulary.txt"),
    ("sentence-modules", "vocab.txt"),
    ("opennmt-tf", "vocab.txt"),
    ("fairseq", "dict.de.txt"),
    ("marian", "opus.vocab.yml"),
    ("student-text", "lex.s2t"),
]
SETTINGS = [
    ("huggingface", "config.json"),
    ("ctranslate2", "config.json"),
    ("tolka", "model.yaml"),
    ("marian", "decoder.yml"),
]
EDITS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "mixed": lambda text: text.replace("\n", "\r\n", 15).encode(),
    "no final newline": lambda text: text.removesuffix("\n").encode(),
    "blank lines": lambda text: f"{text}\n \n".encode(),
    "trailing spaces": lambda text: text.replace("\n", " \n").encode(),
}


def read(files):
    checkpoint = read_checkpoint("edited", files)
    shortlist = checkpoint.files.has("vmap.txt") and checkpoint.files.read("vmap.txt")
    return checkpoint.spec, list(checkpoint.vocabulary.tokens), checkpoint.vocabulary.eos, shortlist


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize(("form", "name"), LISTS + SETTINGS)
def test_the_same_model(form, name, edit):
    files = sound_files(form)
    assert read(files | {name: EDITS[edit](files[name].decode())}) == read(files)


@pytest.mark.parametrize(("form", "name"), LISTS)
def test_a_legacy_encoding(form, name):
    files = sound_files(form)
    content = files[name].replace(b"\n", "\né".encode("latin-1"), 1)
    with pytest.raises(ModelError, match=f"'{name}'.*line 2 is not UTF-8"):
        read(files | {name: content})
