"""The same results from every version of `tokenizers`. `tox -e tokenizers` runs these on 1.0.

Earlier versions report offsets and words themselves, so their runs confirm the values here.
"""

import json
import random
import string

import pytest
import tokenizers

from tolka.errors import ModelError
from tolka.files import TOKENIZER_FILES, locate
from tolka.vocabulary import Vocabulary
from tolka_text._libraries import PipelineTokenizer
from tolka_text._tokenizer import _BYTE_OF
from tolka_text._tokenizer_json import read_pipeline

SPECIALS = ["<unk>", "<s>", "</s>"]
LETTERS = [*string.ascii_letters, *'é東,"</>']
SPACE = {"String": " "}


def numbered(tokens):
    return {token: index for index, token in enumerate(tokens)}


def described(model, **parts):
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    added = [{"id": i, "content": t, "special": True, **flags} for i, t in enumerate(SPECIALS)]
    whole = {"version": "1.0", "added_tokens": added, "model": model, **parts}
    return {"tokenizer.json": json.dumps(whole)}


def normalizers(*items):
    return {"type": "Sequence", "normalizers": items}


FILES = {
    "word pieces": {
        "vocab.txt": "\n".join(
            ["[UNK]", "[CLS]", "[SEP]", "cafe", *LETTERS, *(f"##{c}" for c in LETTERS)]
        ),
        "added_tokens.json": '{"New York": 200}',
    },
    "byte pairs": {
        "vocab.json": json.dumps(numbered([*SPECIALS, *_BYTE_OF, "Ġa", "Ã©"])),
        "merges.txt": "#version: 0.2\nĠ a\nÃ ©\n",
    },
    "unigram": described(
        {
            "type": "Unigram",
            "unk_id": 0,
            "vocab": [[token, -1.0] for token in [*SPECIALS, "▁", "▁a", *LETTERS]],
        },
        normalizer=normalizers(
            {"type": "Replace", "pattern": {"String": "``"}, "content": '"'}, {"type": "NFKC"}
        ),
        pre_tokenizer={"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"},
        decoder={"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"},
    ),
    "byte fallback": described(
        {
            "type": "BPE",
            "vocab": numbered(
                [*SPECIALS, *(f"<0x{byte:02X}>" for byte in range(256)), "▁", "▁a", *LETTERS]
            ),
            "merges": [["▁", "a"]],
            "unk_token": "<unk>",
            "byte_fallback": True,
        },
        normalizer=normalizers(
            {"type": "Prepend", "prepend": "▁"},
            {"type": "Replace", "pattern": SPACE, "content": "▁"},
        ),
    ),
    "no unknown token": described(
        {"type": "BPE", "vocab": numbered([*SPECIALS, "a"]), "merges": []}
    ),
}


@pytest.fixture
def load(tmp_path):
    def load(kind, has_encoder=True, **settings):
        for name, content in FILES[kind].items():
            (tmp_path / name).write_text(content, "utf-8")
        files = locate(tmp_path, TOKENIZER_FILES)
        pipeline = read_pipeline(files, settings, has_encoder=has_encoder)
        tokens = [pipeline.id_to_token(id_) for id_ in range(pipeline.get_vocab_size())]
        return PipelineTokenizer(pipeline, files, Vocabulary(tokens, unk=tokens[0]), settings, [])

    return load


def placed(tokenizer, text):
    """Each token with its word and the text that it covers, less the spaces around that."""
    found = tokenizer.encoding(text, add_special_tokens=False)
    assert found.tokens == tokenizer.tokenize(text, add_special_tokens=False)
    rows = zip(found.tokens, found.words, found.offsets, strict=True)
    return " ".join(f"{token}:{word}:{text[slice(*span)].strip()}" for token, word, span in rows)


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        ("word pieces", " CAFÉs,  東a", "cafe:0:CAFÉ ##s:0:s ,:1:, 東:2:東 a:3:a"),
        ("word pieces", "a😀b ▁ \x00İ\xadb", "[UNK]:0:a😀b [UNK]:1:▁ i:2:İ ##b:2:b"),
        ("byte pairs", "é  a東", "Ã©:0:é Ġ:1: Ġa:2:a æ:2:東 Ŀ:2:東 ±:2:東"),
        ("unigram", "aﬁ a😀😀b", "▁a:0:a f:0:ﬁ i:0:ﬁ ▁a:1:a <unk>:1:😀😀 b:1:b"),
        ("unigram", "ab  a", "▁a:0:a b:0:b ▁:1: ▁a:2:a"),
        ("unigram", "a<s>", "▁a:0:a <:0:<s> s:0:<s> >:0:<s>"),
        ("byte fallback", "añ  a", "▁a:0:a <0xC3>:0:ñ <0xB1>:0:ñ ▁:0: ▁a:0:a"),
    ],
)
def test_offsets_and_words(load, kind, text, expected):
    assert placed(load(kind), text) == expected


def test_an_added_token_is_one_word_and_keeps_its_name(load):
    tokenizer = load("word pieces")
    found = tokenizer.encoding("a NEW york b", add_special_tokens=False)
    assert found.tokens == ["a", "New York", "b"]
    assert tokenizer.detokenize(found.tokens).lower() == "a new york b"
    assert (found.offsets, found.words) == ([(0, 1), (2, 10), (11, 12)], [0, 1, 2])


@pytest.mark.parametrize("kind", ["word pieces", "byte pairs", "unigram", "byte fallback"])
def test_a_letter_is_found_among_any_neighbours(load, kind):
    tokenizer, chance = load(kind), random.Random(0)
    parts = [*"a, \n\t東😀ﬁ½İ▁\x00\xa0\u200b", "e\u0301", "👨‍👩‍👧", "한", "</s>", "``", "  ", " z "]
    for _ in range(200):
        text = "".join(chance.choices(parts, k=8))
        found = tokenizer.encoding(text)
        spans = [s for token, s in zip(found.tokens, found.offsets, strict=True) if token == "z"]
        assert spans == [(i, i + 1) for i, letter in enumerate(text) if letter == "z"], text


def test_the_frame_of_a_pair(load):
    found = load("word pieces").encoding("a b", "c")
    assert found.tokens == ["[CLS]", "a", "b", "[SEP]", "c", "[SEP]"]
    assert found.type_ids == [0, 0, 0, 0, 1, 1]
    assert found.sequences == [None, 0, 0, None, 1, None]
    assert found.offsets == [(0, 0), (0, 1), (2, 3), (0, 0), (0, 1), (0, 0)]


def test_special_tokens_come_only_from_markup(load):
    tokenizer = load("byte pairs", has_encoder=False, add_bos_token=True)
    assert tokenizer.tokenize("</s>") == ["<s>", *"</s>"]
    assert tokenizer.parse("b</s> a") == ["b", "</s>", "Ġa"]
    assert tokenizer.decode(tokenizer.encode("é </s>  😀")) == "é </s>  😀"


@pytest.mark.skipif(tokenizers.__version__ < "1", reason="earlier versions report offsets")
def test_offsets_are_never_guessed(load):
    """This tokenizer drops the letter that it lacks, so its tokens do not spell the text."""
    tokenizer = load("no unknown token")
    assert tokenizer.tokenize("aba") == ["a", "a"]
    with pytest.raises(ModelError, match='pip install "tokenizers<1"'):
        tokenizer.encoding("aba")
