import json
import sys

import pytest
import sentencepiece
import tokenizers
import transformers

import hub
import tiny
from text.samples import AWKWARD, SENTENCES, copy_model, train_sentencepiece, write_json
from tolka.engine import read_checkpoint
from tolka.errors import ModelError
from tolka.testing import save_random_model
from tolka.text import load_tokenizer

BERT = "sentence-transformers/all-MiniLM-L6-v2"
SPECIAL_TEXTS = ["a</s>b", "</s>", " <pad> <|im_end|>", "<|im_start|>[SEP][CLS]<|endoftext|>"]


def tokenizer_of(folder, location=None):
    return load_tokenizer(read_checkpoint(folder), location)


def without_tokenizer_json(name, folder):
    source = read_checkpoint(name).files.folder
    for path in source.iterdir():
        if path.name != "tokenizer.json":
            (folder / path.name).symlink_to(path)
    return folder


@pytest.mark.hub
@pytest.mark.parametrize("legacy", [False, True], ids=["tokenizer.json", "older files"])
@pytest.mark.parametrize("name", [hub.T5, hub.FLAN, hub.GPT2, hub.SMOL, BERT])
def test_ids_equal_transformers(name, legacy, tmp_path):
    oracle = transformers.AutoTokenizer.from_pretrained(hub.hub_folder(name))
    tokenizer = tokenizer_of(without_tokenizer_json(name, tmp_path) if legacy else name)
    # Transformers drops a trailing space that Flan-T5's own tokenizer.json keeps.
    for text in SENTENCES + [text for text in AWKWARD if text.strip() or name != hub.FLAN]:
        assert tokenizer.encode(text) == oracle.encode(text), text
    specials = set(oracle.all_special_ids) - {oracle.unk_token_id}
    for text in [*SPECIAL_TEXTS, "<extra_id_0>", "＜/s＞"]:
        assert not specials & set(tokenizer.encode(text, add_special_tokens=False)), text


@pytest.mark.hub
@pytest.mark.parametrize("name", [hub.T5, hub.SMOL])
def test_ids_equal_transformers_on_a_corpus(name, data_file):
    lines = [
        line for n in ("en", "de") for line in data_file(f"news.{n}").read_text("utf-8").split("\n")
    ]
    oracle, tokenizer = transformers.AutoTokenizer.from_pretrained(name), tokenizer_of(name)
    assert list(map(tokenizer.encode, lines)) == oracle(lines).input_ids


@pytest.mark.parametrize("without", [[], ["tokenizer.json"]], ids=str)
@pytest.mark.parametrize("kind", ["translator_folder", "generator_folder"])
def test_either_form_of_the_files(kind, without, request, tmp_path):
    folder = request.getfixturevalue(kind)
    oracle = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer = tokenizer_of(copy_model(folder, tmp_path / "model", without))
    for text in SENTENCES:
        assert tokenizer.encode(text) == oracle.encode(text).ids
        assert tokenizer.decode(tokenizer.encode(text)) == text
    for text in ["a</s>b", "</s>", "<pad> <|im_end|><|im_start|>"]:
        assert tokenizer.decode(tokenizer.encode(text)) == text
    markup = "a</s>b <|im_end|>c"
    assert tokenizer.parse(markup) == oracle.encode(markup, add_special_tokens=False).tokens
    assert tokenizer.parse(tokenizer.escape(markup)) == tokenizer.tokenize(
        markup, add_special_tokens=False
    )


@pytest.mark.parametrize("gap", [" " * 40, " ｌａｚｙ ｄｏｇ" * 5 + " "], ids=["spaces", "wide"])
def test_sentencepiece_finds_its_place_after_what_it_normalized(gap, translator_folder, tmp_path):
    tokenizer = tokenizer_of(copy_model(translator_folder, tmp_path / "model", ["tokenizer.json"]))
    text = f"The house{gap}is small."
    offsets = tokenizer.encoding(text, add_special_tokens=False).offsets
    assert "".join(text[start:end] for start, end in offsets) == "Thehouseissmall."


def test_unknown_token_stays_visible(translator):
    assert translator.tokenizer.decode(translator.tokenizer.encode("a 日 b")) == "a <unk> b"


@pytest.mark.filterwarnings("ignore:Recommended")
def test_two_sentencepiece_models_and_a_shared_vocabulary(tmp_path):
    sides = {"source.spm": SENTENCES[:2], "target.spm": SENTENCES[2:4]}
    pieces = ["</s>", "<unk>"]
    for name, sentences in sides.items():
        proto = train_sentencepiece(sentences, pad_id=-1, unk_id=0, eos_id=2, bos_id=1)
        (tmp_path / name).write_bytes(proto)
        model = sentencepiece.SentencePieceProcessor(model_proto=proto)
        pieces += sorted(model.id_to_piece(list(range(3, len(model)))))
    ids = {piece: i for i, piece in enumerate(dict.fromkeys([*pieces, "<pad>"]))}
    sizes = {
        f"{side}_{key}": 1
        for side in ("encoder", "decoder")
        for key in ("layers", "attention_heads")
    }
    config = transformers.MarianConfig(
        vocab_size=len(ids),
        d_model=16,
        encoder_ffn_dim=16,
        decoder_ffn_dim=16,
        pad_token_id=len(ids) - 1,
        decoder_start_token_id=len(ids) - 1,
        **sizes,
    )
    transformers.MarianMTModel(config).save_pretrained(tmp_path)
    (tmp_path / "vocab.json").write_text(json.dumps(ids))
    paths = (str(tmp_path / name) for name in (*sides, "vocab.json"))
    oracle = transformers.MarianTokenizer(*paths)
    tokenizer = tokenizer_of(tmp_path)
    for text in SENTENCES:
        assert tokenizer.encode(text) == oracle(text).input_ids
        assert tokenizer.target.encode(text) == oracle(text_target=text).input_ids
    assert tokenizer.target.decode(tokenizer.target.encode(SENTENCES[2])) == SENTENCES[2]
    # The decoder may copy pieces that only the source's model has.
    assert tokenizer.target.decode(tokenizer.encode(SENTENCES[1])) == SENTENCES[1]


def test_word_pieces_with_a_pair(tmp_path):
    trained = tokenizers.BertWordPieceTokenizer(lowercase=False)
    trained.train_from_iterator(SENTENCES, 150, 1, show_progress=False)
    save_random_model(tiny.gpt2(vocab_size=trained.get_vocab_size()), tmp_path)
    (tmp_path / "tokenizer.json").unlink()
    [path] = trained.save_model(str(tmp_path))
    write_json(tmp_path / "tokenizer_config.json", do_lower_case=False)
    expected = tokenizers.BertWordPieceTokenizer(path, lowercase=False).encode(*SENTENCES[2:4])
    found = tokenizer_of(tmp_path).encoding(*SENTENCES[2:4])
    assert (found.ids, found.type_ids) == (expected.ids, expected.type_ids)
    assert (found.offsets, found.sequences) == (expected.offsets, expected.sequence_ids)


def test_unusual_older_files_go_through_transformers(generator_folder, tmp_path, monkeypatch):
    """This vocabulary joins a stop and a line end, which the usual rule for words never does."""
    folder = copy_model(generator_folder, tmp_path / "model", ["tokenizer.json"])
    ids = json.loads((folder / "vocab.json").read_text("utf-8"))
    ids[".Ċ"] = ids.pop(max(ids, key=ids.get))
    (folder / "vocab.json").write_text(json.dumps(ids))
    merges = (folder / "merges.txt").read_text("utf-8").splitlines()
    (folder / "merges.txt").write_text("\n".join([*merges[:-1], ". Ċ\n"]), "utf-8")
    write_json(folder / "tokenizer_config.json", tokenizer_class="Qwen2Tokenizer")
    assert ".Ċ" in tokenizer_of(folder).tokenize("small.\nThe")
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ModelError, match=r"tolka\[transformers\]"):
        tokenizer_of(folder)


def test_tokenizer_of_another_model(translator_folder, generator_folder):
    for model, other in [
        (translator_folder, generator_folder),
        (generator_folder, translator_folder),
    ]:
        with pytest.raises(ModelError, match="belongs to another model"):
            tokenizer_of(model, other)


@pytest.mark.parametrize("name", ["tokenizer.json", "spiece.model"])
@pytest.mark.parametrize("content", [b"", b"{}", b"\xff" * 99, b"version https://git-lfs.github"])
def test_damaged_file(name, content, translator_folder, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ModelError, match=f"Cannot read '{name}'"):
        tokenizer_of(translator_folder, tmp_path)


def test_bad_text(translator):
    with pytest.raises(ValueError, match="lone surrogate"):
        translator.tokenizer.encode("caf\udce9")
    with pytest.raises(TypeError, match="not bytes"):
        translator.tokenizer.encode(b"cafe")
