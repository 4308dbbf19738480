"""A Hugging Face folder's tokens are those of its tokenizer, and of its converted copy."""

import json

import ctranslate2
import pytest

import hub
from tiny_translators import save_family
from tolka.engine import read_checkpoint


@pytest.mark.filterwarnings("ignore:Recommended")
@pytest.mark.parametrize("family", ["Bart", "MBart", "MBart50", "Pegasus", "MT5", "Marian"])
def test_without_tokenizer_json(family, tmp_path):
    _, tokenizer = save_family(family, tmp_path)
    (tmp_path / "tokenizer.json").unlink(missing_ok=True)
    vocabulary = read_checkpoint(tmp_path).vocabulary
    assert vocabulary.tokens == tokenizer.convert_ids_to_tokens(list(range(len(tokenizer))))
    assert (vocabulary.unk, vocabulary.eos) == (tokenizer.unk_token, tokenizer.eos_token)


def test_m2m_100_languages_that_no_file_lists(tmp_path):
    _, tokenizer = save_family("M2M100", tmp_path)
    (tmp_path / "tokenizer_config.json").unlink()
    vocabulary = read_checkpoint(tmp_path).vocabulary
    assert {t: vocabulary.id(t) for t in tokenizer.lang_token_to_id} == tokenizer.lang_token_to_id


@pytest.mark.hub
@pytest.mark.parametrize(
    "name",
    [hub.T5, hub.GPT2, *(pytest.param(n, marks=pytest.mark.slow) for n in (hub.FLAN, hub.SMOL))],
)
def test_real_folders_match_their_converted_copies(name, tmp_path):
    folder = hub.hub_folder(name)
    converter = ctranslate2.converters.TransformersConverter(folder)
    converter.convert(str(tmp_path), force=True)
    config = json.loads((tmp_path / "config.json").read_text())
    checkpoint = read_checkpoint(folder)
    vocabulary = checkpoint.vocabulary
    assert vocabulary.tokens == json.loads(next(tmp_path.glob("*vocabulary.json")).read_bytes())
    ours = {f"{kind}_token": getattr(vocabulary, kind) for kind in ("bos", "eos", "unk")}
    ours |= {key: getattr(checkpoint, key) for key in ("add_source_bos", "add_source_eos")}
    ours["decoder_start_token"] = checkpoint.decoder_start
    absent = {"add_source_bos": False, "add_source_eos": False, "decoder_start_token": None}
    assert ours == {key: (absent | config)[key] for key in ours}
    (tmp_path / "model.bin").unlink()
