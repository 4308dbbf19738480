"""Extreme arguments give the right result or a clear error, and harm no other request."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import tolka
from core.texts import words
from tolka.decoding.options import MAX_FACTOR
from tolka.engine import read_checkpoint
from tolka.engine.runner import Runner
from tolka.errors import NumericalError
from tolka.vocabulary import Vocabulary

PROMPT = [words(3, 0)]
FREE = {"max_length": 8, "end_token": [], "include_prompt_in_result": False, "return_scores": True}
FLOATS = st.sampled_from([0, 1e-320, 1e-45, 1e-6, 0.5, 1, 1e6, 1e39, 1e308, -1e308, math.nan])
COUNTS = st.sampled_from([0, 1, 3, -1, 2**31, 10**30, np.uint8(3), np.int8(70)])
OPTIONS = {
    **dict.fromkeys(("patience", "length_penalty", "repetition_penalty"), FLOATS),
    **dict.fromkeys(("sampling_topp", "sampling_temperature"), FLOATS),
    **dict.fromkeys(("beam_size", "num_hypotheses", "no_repeat_ngram_size", "seed"), COUNTS),
    **dict.fromkeys(("min_length", "max_batch_size", "speculative_tokens"), COUNTS),
}


@pytest.fixture(scope="module")
def model(folders):
    return tolka.Generator(folders["llama"], intra_threads=1)


@pytest.mark.filterwarnings("error")
@settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(data=st.data(), names=st.sets(st.sampled_from(list(OPTIONS)), min_size=1, max_size=2))
def test_extreme_options_are_refused_or_obeyed(model, data, names):
    options = {name: data.draw(OPTIONS[name]) for name in sorted(names)}
    options |= {"sampling_topk": data.draw(st.sampled_from([0, 1])), "logit_bias": {7: -math.inf}}
    try:
        [result] = model.generate_batch(PROMPT, **FREE | options)
    except (TypeError, ValueError) as error:
        assert any(word in str(error) for word in ("must be", "cannot be", "greater", "needs"))  # noqa: PT017
    else:
        assert len(result.sequences[0]) == 8
        assert 7 not in result.sequences_ids[0]
        assert not math.isnan(result.scores[0])


def test_the_highest_temperature_lifts_no_ban(model):
    bans = dict.fromkeys(range(4, 101), -math.inf)
    [result] = model.generate_batch(
        PROMPT, sampling_topk=0, sampling_temperature=MAX_FACTOR, logit_bias=bans, **FREE
    )
    assert max(result.sequences_ids[0]) < 4


def test_numpy_numbers_mean_what_python_s_do(model):
    def run(small, unsigned):
        options = {"beam_size": small(70), "no_repeat_ngram_size": unsigned(3)}
        return model.generate_batch(PROMPT, **FREE | options)

    assert run(np.int8, np.uint8) == run(int, int)


def test_absurd_alternatives_of_an_empty_source(load):
    with pytest.raises(ValueError, match="<= 4096"):
        load("t5").translate_batch([[]], return_alternatives=True, num_hypotheses=10**12)


def test_a_token_without_a_logit_fails_only_its_own_example(folders):
    checkpoint = read_checkpoint(folders["llama"])
    vocabulary = Vocabulary([*checkpoint.vocabulary.tokens, "<image>"])
    model = tolka.Generator(replace(checkpoint, vocabulary=vocabulary))
    batch = [["t5", "<image>"], ["t5", "t6"]]
    bad, good = model.score_batch(batch, asynchronous=True)
    with pytest.raises(ValueError, match="Token id 101 is out of range"):
        bad.result()
    assert [good.result()] == model.score_batch(batch[1:])


@pytest.mark.parametrize(
    "options",
    [{}, {"beam_size": 2}, {"sampling_topk": 0}, {"logits_processors": [lambda *_: None]}],
    ids=["greedy", "beams", "sampling", "processor"],
)
def test_logits_that_are_not_finite_are_blamed_on_the_model(model, monkeypatch, options):
    def run(self, name, inputs, outputs, widths):
        results = real(self, name, inputs, outputs, widths)
        return {key: a * np.nan if a.dtype.kind == "f" else a for key, a in results.items()}

    real = Runner.run
    monkeypatch.setattr(Runner, "run", run)
    with pytest.raises(NumericalError, match="likely causes are damaged weights"):
        model.generate_batch(PROMPT, **FREE | options)


def test_cutting_an_input_at_the_default_length_is_reported(model, caplog):
    model.score_batch([words(30, 0)], max_input_length=10)
    assert not caplog.messages
    [result] = model.score_batch([["t5"] * 1025])
    assert caplog.messages == ["An input of 1025 tokens is cut to max_input_length=1024"]
    assert len(result.tokens) == 1023


def test_a_vocabulary_map_keeps_the_logits_in_the_backend(folders, monkeypatch):
    files = {path.name: path.read_bytes() for path in folders["t5"].iterdir()}
    model = tolka.Translator("t5", files=files | {"vmap.txt": b"\tt9 t20\nt5\tt30\n"})
    asked, real = set(), Runner.run

    def run(self, name, inputs, outputs, *widths):
        asked.update(outputs)
        return real(self, name, inputs, outputs, *widths)

    monkeypatch.setattr(Runner, "run", run)
    [result] = model.translate_batch([["t5"]], use_vmap=True, max_decoding_length=9)
    vocabulary = model.engine.checkpoint.vocabulary
    always = {vocabulary.unk, vocabulary.bos, model.engine.checkpoint.decoder_start}
    assert set(result.hypotheses[0]) <= {"t9", "t20", "t30", *always}
    assert asked == {"top_ids", "top_log_probs"}


@pytest.mark.parametrize("is_multimodal", [False, True])
def test_a_prompt_beyond_the_trained_length_is_warned_of_once(load, caplog, is_multimodal):
    model = load("longrope")
    if is_multimodal:
        checkpoint = model.engine.checkpoint
        model = tolka.Generator(replace(checkpoint, config={"text_config": checkpoint.config}))
    for length in (256, 300, 400):
        model.generate_batch([["t5"] * length], max_length=1, include_prompt_in_result=False)
    [record] = caplog.records
    assert "300 tokens" in record.message
    assert "made for 256" in record.message
