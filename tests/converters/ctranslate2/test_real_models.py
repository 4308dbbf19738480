"""Real checkpoints, converted by CTranslate2.

The int8 path rotates weights and rounds them again, so weights that a converter has already
rounded are rounded twice. These tests measure what that costs. `pytest -s` prints the figures.
"""

import numpy as np
import pytest
import transformers

pytest.importorskip("ctranslate2")

import ctranslate2

import hub
import tolka
from converters.ctranslate2.oracle import assert_close, load_both

pytestmark = pytest.mark.hub


def convert(name, folder, quantization):
    converter = ctranslate2.converters.TransformersConverter(hub.hub_folder(name))
    return converter.convert(str(folder / quantization), quantization=quantization)


def tokenize(name, texts):
    tokenizer = transformers.AutoTokenizer.from_pretrained(hub.hub_folder(name))
    return [tokenizer.convert_ids_to_tokens(tokenizer.encode(text)) for text in texts]


def check_rounding_twice(kind, name, folder, inputs):
    def perplexity(engine, path, compute_type):
        results = getattr(engine, kind)(path, compute_type=compute_type).score_batch(*inputs)
        return float(np.exp(-np.mean([p for result in results for p in result.log_probs])))

    source, rounded = hub.hub_folder(name), convert(name, folder, "int8")
    figures = {
        "float folder, float32": perplexity(tolka, source, "float32"),
        "float folder, int8": perplexity(tolka, source, "int8"),
        "int8 folder, float32": perplexity(tolka, rounded, "float32"),
        "int8 folder, int8": perplexity(tolka, rounded, "int8"),
        "int8 folder, CTranslate2": perplexity(ctranslate2, rounded, "int8"),
    }
    print(name, {key: round(value, 3) for key, value in figures.items()})
    # The stored weights, run exactly, are the best that any engine can make of the folder.
    assert figures["int8 folder, int8"] < 1.04 * figures["int8 folder, float32"]


def test_t5_translates_as_ctranslate2_does(tmp_path):
    sources = tokenize(hub.T5, ["translate English to German: The house is wonderful."])
    ours, theirs = (
        engine.translate_batch(sources, beam_size=4, return_scores=True)[0]
        for engine in load_both("Translator", convert(hub.T5, tmp_path, "int8"))
    )
    assert ours.hypotheses == theirs.hypotheses == [["▁Das", "▁Haus", "▁ist", "▁wunderbar", "."]]
    assert_close(ours.scores, theirs.scores, 1e-3)


@pytest.mark.slow
def test_rounding_twice_in_a_translator(tmp_path, data_file):
    english, german = (
        data_file(name).read_text("utf-8").splitlines()[:64] for name in ("news.en", "news.de")
    )
    sources = tokenize(hub.T5, [f"translate English to German: {line}" for line in english])
    targets = [tokens[:-1] for tokens in tokenize(hub.T5, german)]
    check_rounding_twice("Translator", hub.T5, tmp_path, (sources, targets))


@pytest.mark.slow
@pytest.mark.parametrize("name", [hub.GPT2, hub.SMOL])
def test_rounding_twice_in_a_generator(tmp_path, data_file, name):
    (tokens,) = tokenize(name, [data_file("news.en").read_text("utf-8")[:20000]])
    windows = [tokens[start : start + 256] for start in range(0, 2048, 256)]
    check_rounding_twice("Generator", name, tmp_path, (windows,))
