"""Properties, results, arrays, `forward_batch` and the module's functions."""

import logging
import re
from pathlib import Path

import numpy as np
import pytest

import tolka

ctranslate2 = pytest.importorskip("ctranslate2")

TEXTS = [["t5", "t6", "t7"], ["t8"], ["t9", "unseen"]]
IDS = np.array([[5, 6, 7, 0], [8, 0, 0, 0], [9, 3, 0, 0]], np.int32)
LENGTHS = np.array([3, 1, 2], np.int32)


def assert_same_repr(ours, theirs):
    number = r"-?\d+\.\d+(e[-+]\d+)?"
    assert re.sub(number, "#", repr(ours)) == re.sub(number, "#", repr(theirs))


def assert_same_rows(ours, theirs):
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    assert ours.shape == theirs.shape
    for row, expected, length in zip(ours, theirs, LENGTHS, strict=True):
        np.testing.assert_allclose(row[:length], expected[:length], atol=1e-4)
        assert not row[length:].any()


def arguments_for(engine, form):
    view = engine.StorageView.from_array
    ids = [row[:length] for row, length in zip(IDS.tolist(), LENGTHS, strict=True)]
    return {"tokens": [TEXTS], "ids": [ids], "array": [view(IDS), view(LENGTHS)]}[form]


@pytest.mark.parametrize("form", ["tokens", "ids", "array"])
@pytest.mark.parametrize("log_probs", [False, True])
def test_generator_forward(generators, form, log_probs):
    ours, theirs, _ = generators
    assert_same_rows(
        ours.forward_batch(*arguments_for(tolka, form), return_log_probs=log_probs),
        theirs.forward_batch(*arguments_for(ctranslate2, form), return_log_probs=log_probs),
    )


@pytest.mark.parametrize("form", ["tokens", "ids", "array"])
@pytest.mark.parametrize("typed", [False, True])
def test_encoder_forward(load_pair, form, typed):
    ours, theirs, _ = load_pair("encoder")
    types = [[0, 1, 1, 0], [1, 0, 0, 0], [1, 0, 0, 0]] if typed else None
    if typed and form != "array":
        types = [row[:length] for row, length in zip(types, LENGTHS, strict=True)]
    found = ours.forward_batch(*arguments_for(tolka, form), token_type_ids=types)
    expected = theirs.forward_batch(*arguments_for(ctranslate2, form), token_type_ids=types)
    assert_same_rows(found.last_hidden_state, expected.last_hidden_state)
    np.testing.assert_allclose(found.pooler_output, expected.pooler_output, atol=1e-4)


def test_encoder_splits_a_large_batch_and_skips_empty_inputs(load_pair):
    ours, theirs, _ = load_pair("encoder")
    batch = np.random.default_rng(0).integers(4, 61, (40, 30)).tolist()
    states = np.asarray(ours.forward_batch([[], *batch]).last_hidden_state)
    np.testing.assert_allclose(states[1:], theirs.forward_batch(batch).last_hidden_state, atol=1e-4)
    assert not states[0].any()


def test_empty_batches(translator, generator, load_pair):
    assert translator.translate_batch([]) == translator.score_batch([], []) == []
    assert generator.generate_batch([]) == list(generator.generate_tokens([])) == []
    assert generator.forward_batch([]).shape == [0, 0, 61]
    assert load_pair("encoder").ours.forward_batch([]).last_hidden_state.shape == [0, 0, 32]


def test_result_reprs(translators, generators):
    kept = {"return_scores": True, "return_logits_vocab": True, "beam_size": 1}
    for models, call in (
        (translators, lambda m: m.translate_batch(TEXTS, max_decoding_length=2, **kept)),
        (translators, lambda m: m.translate_batch([*TEXTS, []], return_attention=True)[-1]),
        (translators, lambda m: m.translate_batch([[]], **kept)),
        (translators, lambda m: m.score_batch(TEXTS, TEXTS)),
        (generators, lambda m: m.generate_batch(TEXTS[:1], max_length=3, **kept)),
        (generators, lambda m: list(m.generate_tokens(TEXTS[0], max_length=2))),
    ):
        assert_same_repr(call(models.ours), call(models.theirs))


def test_a_translation_is_still_a_list_of_dictionaries(translator):
    [result] = translator.translate_batch(TEXTS[:1], num_hypotheses=2, return_scores=True)
    assert len(result) == 2
    with pytest.deprecated_call():
        assert result[1] == {"tokens": result.hypotheses[1], "score": result.scores[1]}
    with pytest.raises(AttributeError):
        result.scores = []


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "int16", "int32"])
@pytest.mark.parametrize("shape", [(), (0, 2), (6,), (3, 4)], ids=str)
def test_storage_view(dtype, shape):
    array = np.asarray(np.random.default_rng(0).normal(0, 9, shape)).astype(dtype)
    ours, theirs = (engine.StorageView.from_array(array) for engine in (tolka, ctranslate2))
    assert (repr(ours), str(ours), ours.shape) == (repr(theirs), str(theirs), theirs.shape)
    assert (ours.dtype.name, ours.device, ours.device_index) == (dtype, "cpu", 0)
    assert array.size == 0 or np.shares_memory(np.asarray(ours), array)
    np.testing.assert_array_equal(ours.to_device(tolka.Device.cpu), array)


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_float_conversions(name):
    array = np.array([1.00390625, 1.01171875, -3.14159, 1e-3, np.inf, np.nan], np.float32)
    found, expected = (
        e.StorageView.from_array(array).to(getattr(e.DataType, name)).to(e.DataType.float32)
        for e in (tolka, ctranslate2)
    )
    np.testing.assert_array_equal(found, expected)


def test_a_scalar_stays_on_the_cpu_through_bfloat16():
    view = tolka.StorageView.from_array(np.array(1.5, np.float32))
    for dtype in (tolka.DataType.bfloat16, tolka.DataType.float32):
        view = view.to(dtype)
        assert (view.device, view.shape) == ("cpu", [])
    assert np.asarray(view) == 1.5


def test_properties_and_unloading(translators):
    names = "device device_index compute_type tensor_parallel num_translators model_is_loaded"
    settings = {"device_index": [0, 0], "inter_threads": 2, "intra_threads": 1}
    model = tolka.Translator(Path(translators.folder), **settings)
    theirs = ctranslate2.Translator(translators.folder, **settings)
    assert [getattr(model, n) for n in names.split()] == [getattr(theirs, n) for n in names.split()]
    before = model.translate_batch(TEXTS)
    model.unload_model(to_cpu=True)
    assert model.model_is_loaded
    model.unload_model()
    assert not model.model_is_loaded
    with pytest.raises(RuntimeError, match="was unloaded"):
        model.translate_batch(TEXTS)
    model.load_model()
    assert model.translate_batch(TEXTS) == before


def test_each_supported_compute_type_loads(translators):
    supported = tolka.get_supported_compute_types("cpu")
    assert supported >= ctranslate2.get_supported_compute_types("cpu")
    for name in supported:
        model = tolka.Translator(translators.folder, compute_type={"cpu": name})
        assert model.compute_type == {"int8": "int8_float32"}.get(name, name)


def test_contains_model(translators, tmp_path):
    assert tolka.contains_model(translators.folder)
    assert not tolka.contains_model(tmp_path)


def test_log_level(translators, caplog):
    caplog.set_level(logging.NOTSET, "tolka")  # Restores the level afterwards.
    assert tolka.get_log_level() == logging.WARNING
    for level in (0, logging.INFO):
        tolka.set_log_level(level)
        assert tolka.get_log_level() == level
    tolka.Translator(translators.folder)
    assert f"Loaded model {translators.folder} on device cpu" in caplog.text


@pytest.mark.parametrize("name", ["t5", "gpt2"])
def test_a_hugging_face_folder_behaves_as_its_converted_copy(load_pair, name):
    ours, theirs, folder = load_pair(name)
    original = type(ours)(Path(folder).parent, compute_type="float32")
    options = {"beam_size": 3, "return_scores": True, "end_token": [7, 8, 9]}
    for text in TEXTS[:2]:
        found, expected = (
            model.translate_batch([text], max_decoding_length=9, **options)[0]
            if name == "t5"
            else model.generate_batch([text], max_length=9, **options)[0]
            for model in (original, theirs)
        )
        assert_same_repr(found, expected)
        assert found.scores == pytest.approx(expected.scores, abs=1e-3)
