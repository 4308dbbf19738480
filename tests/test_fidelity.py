"""Published models: float32 against Transformers, and int8 against float32."""

from pathlib import Path

import numpy as np
import pytest
import sacrebleu
import torch
import transformers

import tolka
from hub import FLAN, GPT2, SMOL, T5, hub_folder
from tolka.testing import step_by_step_logits

pytestmark = pytest.mark.hub

TEXTS = [
    "The ferry leaves at seven, unless the fog has not lifted by then.",
    "Nobody expected the old bridge to outlast the new one, but in 1987 it did, and the town "
    "council spent the following winter arguing about whose fault that was.",
]


@pytest.mark.parametrize("name", [T5, FLAN, SMOL, pytest.param(GPT2, marks=pytest.mark.slow)])
def test_float32_has_the_logits_and_greedy_output_of_transformers(name):
    folder, translates = hub_folder(name), name in (T5, FLAN)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    auto = transformers.AutoModelForSeq2SeqLM if translates else transformers.AutoModelForCausalLM
    # In float32, torch's own error on GPT-2 exceeds the tolerance on some CPUs.
    oracle = auto.from_pretrained(folder, dtype=torch.float64)
    model = (tolka.Translator if translates else tolka.Generator)(folder, compute_type="float32")
    for text in TEXTS:
        ids = tokenizer.encode("translate English to German: " * translates + text)
        tokens, inputs = tokenizer.convert_ids_to_tokens(ids), torch.tensor([ids])
        output = oracle.generate(inputs, do_sample=False, num_beams=1, max_new_tokens=32)
        expected = tokenizer.convert_ids_to_tokens(output[0])
        if translates:
            options = {"beam_size": 1, "max_decoding_length": 32, "return_end_token": True}
            assert model.translate_batch([tokens], **options)[0].hypotheses == [expected[1:]]
            logits = oracle(inputs, decoder_input_ids=output).logits
        else:
            options = {
                "max_length": 32,
                "include_prompt_in_result": False,
                "return_end_token": True,
            }
            assert model.generate_batch([tokens], **options)[0].sequences == [expected[len(ids) :]]
            logits = oracle(output).logits
        found = step_by_step_logits(model.engine, output.tolist(), [ids] if translates else None)
        np.testing.assert_allclose(found, logits.detach(), rtol=0, atol=1e-3)


@pytest.mark.parametrize(("name", "limit"), [(SMOL, 0.1), (GPT2, 0.1)])
def test_int8_keeps_each_token_s_probability(name, limit):
    """On a text of the project's own, so that this needs no outside data."""
    text = " ".join(Path(__file__).with_name("harbour.txt").read_text("utf-8").split())
    tokens = transformers.AutoTokenizer.from_pretrained(hub_folder(name)).tokenize(text)
    quantized, exact = (
        tolka.Generator(hub_folder(name), compute_type=kind).score_batch([tokens])[0].log_probs
        for kind in ("int8", "float32")
    )
    assert np.mean(np.abs(np.subtract(quantized, exact))) < limit


@pytest.mark.slow
@pytest.mark.parametrize(("name", "limit"), [(SMOL, 1.007), (GPT2, 1.007)])
def test_int8_keeps_the_perplexity(data_file, name, limit):
    text = " ".join(data_file("news.en").read_text("utf-8").splitlines()[:200])
    tokens = transformers.AutoTokenizer.from_pretrained(hub_folder(name)).tokenize(text)
    windows = [tokens[start : start + 256] for start in range(0, 2048, 256)]

    def perplexity(compute_type):
        results = tolka.Generator(hub_folder(name), compute_type=compute_type).score_batch(windows)
        return np.exp(-np.mean([result.log_probs for result in results]))

    assert 1 / limit < perplexity("int8") / perplexity("float32") < limit


@pytest.mark.slow
def test_int8_keeps_the_bleu_and_the_length(data_file):
    source, reference = (
        data_file(n).read_text("utf-8").splitlines() for n in ("news.en", "news.de")
    )

    def bleu(compute_type):
        model = tolka.load(hub_folder(T5), compute_type=compute_type)
        lines = model.translate(source, source="en", target="de", beam_size=4)
        return sacrebleu.corpus_bleu(lines, [reference])

    quantized, exact = bleu("int8"), bleu("float32")
    print(f"int8: {quantized}\nfloat32: {exact}")
    assert quantized.score == pytest.approx(exact.score, abs=0.5)
    assert quantized.sys_len == pytest.approx(exact.sys_len, rel=0.02)
