from types import SimpleNamespace

import pytest
import sentencepiece
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st

from text.samples import train_sentencepiece
from tolka.text import TextStream

TEXTS = st.text("ab .\né日本😀", max_size=24)
seeded = settings(derandomize=True, deadline=None, database=None)


@pytest.fixture(scope="module", params=["byte level", "sentencepiece", "byte fallback"])
def codec(request, generator):
    """A way to tokenize, and a tokenizer that joins those tokens."""
    if request.param == "byte level":
        return generator.tokenizer.tokenize, generator.tokenizer
    proto = train_sentencepiece(
        byte_fallback=True,
        vocab_size=400,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
    )
    model, decoders = sentencepiece.SentencePieceProcessor(model_proto=proto), tokenizers.decoders
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    chain = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    join = model.decode_pieces if request.param == "sentencepiece" else chain.decode
    return model.encode_as_pieces, SimpleNamespace(detokenize=lambda t: join(t) if t else "")


@seeded
@given(text=TEXTS)
def test_pieces_are_whole_characters_and_add_up(codec, text):
    tokenize, tokenizer = codec
    assert "".join(TextStream(tokenizer).read(tokenize(text))) == text


@seeded
@given(prompt=TEXTS.filter(str.strip), text=TEXTS)
def test_continuation_keeps_its_leading_space(codec, prompt, text):
    tokenize, tokenizer = codec
    before, everything = tokenize(prompt), tokenize(f"{prompt} {text}")
    if everything[: len(before)] == before:
        new = everything[len(before) :]
        assert "".join(TextStream(tokenizer, before).read(new)) == f" {text}"
        assert TextStream(tokenizer, before)._whole(new) == f" {text}"


@seeded
@given(text=TEXTS, stop=st.text("ab 日", min_size=1, max_size=3))
def test_text_ends_before_a_stop_string(codec, text, stop):
    tokenize, tokenizer = codec
    stream = TextStream(tokenizer, stop=[stop, "never"])
    assert "".join(stream.read(tokenize(text))) == text.partition(stop)[0]
    assert stream.stopped == (stop in text)


def test_character_cut_by_the_length_limit_is_left_out(codec):
    tokenize, tokenizer = codec
    tokens = tokenize("a 日😀")[:-1]
    assert "".join(TextStream(tokenizer).read(tokens)) == "a 日"
    assert TextStream(tokenizer)._whole(tokens) == "a 日"


def test_text_is_not_held_longer_than_it_must_be(generator):
    stream = TextStream(generator.tokenizer, stop="abc")
    assert [stream.push(token) for token in "xabd"] == ["x", "", "", "abd"]
