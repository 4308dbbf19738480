"""Bad calls raise CTranslate2's exception types, with its key words."""

import math

import numpy as np
import pytest

import tolka

ctranslate2 = pytest.importorskip("ctranslate2")

SOURCE = [["t5", "t6"]]


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"source": ["t5"]}, TypeError, "source"),
        ({"source": [[5]]}, TypeError, "source"),
        ({"source": [None]}, TypeError, "source"),
        ({"target_prefix": ["t5"]}, TypeError, "target_prefix"),
        ({"beam_size": -1}, TypeError, "beam_size"),
        ({"beam_size": 2.0}, TypeError, "beam_size"),
        ({"length_penalty": "1"}, TypeError, "length_penalty"),
        ({"return_scores": "no"}, TypeError, "return_scores"),
        ({"suppress_sequences": ["t5"]}, TypeError, "suppress_sequences"),
        ({"end_token": 5}, TypeError, "end_token"),
        ({"callback": 5}, TypeError, "callback"),
        ({"batch_type": "lines"}, ValueError, "Invalid batch type"),
        ({"beam_size": 0}, ValueError, "beam size must be > 0"),
        ({"patience": 0}, ValueError, "patience factor must be > 0"),
        ({"num_hypotheses": 0}, ValueError, "number of hypotheses must be > 0"),
        ({"num_hypotheses": 0, "return_alternatives": True}, ValueError, "hypotheses must be > 0"),
        ({"max_decoding_length": 0, "min_decoding_length": 0}, ValueError, "length must be > 0"),
        ({"repetition_penalty": 0}, ValueError, "repetition penalty must be > 0"),
        ({"num_hypotheses": 3}, ValueError, r"greater than beam_size \* patience"),
        ({"min_decoding_length": 300}, ValueError, "minimum decoding length is greater"),
        ({"prefix_bias_beta": 1}, ValueError, "beta value .* < 1"),
        ({"callback": print}, ValueError, "not compatible"),
        ({"prefix_bias_beta": 0.5, "return_alternatives": True}, ValueError, "not compatible"),
        ({"sampling_topp": 1.5}, ValueError, "between 0 and 1"),
        (
            {"return_alternatives": True, "min_alternative_expansion_prob": 2},
            ValueError,
            "between 0 and 1",
        ),
        ({"sampling_topk": 62}, ValueError, "greater than the vocabulary size"),
        ({"end_token": "absent"}, ValueError, "Token absent is not in the vocabulary"),
        ({"end_token": [61]}, ValueError, "outside the vocabulary"),
        ({"suppress_sequences": [["absent"]]}, ValueError, "Token absent is not in the vocabulary"),
        ({"source": SOURCE * 2, "target_prefix": SOURCE}, RuntimeError, "less examples"),
    ],
    ids=str,
)
def test_translation_options(translators, options, error, words):
    for model in translators[:2]:
        with pytest.raises(error, match=words):
            model.translate_batch(**{"source": SOURCE} | options)
        arguments = {"source": SOURCE * 2, "asynchronous": True} | options
        if error is ValueError and "batch_type" not in options:
            first, second = model.translate_batch(**arguments)
            for pending in (first, first, second):
                with pytest.raises(error, match=words):
                    pending.result()
        else:
            with pytest.raises(error, match=words):
                model.translate_batch(**arguments)


def test_asynchronous_generation(generators):
    for model in generators[:2]:
        assert model.generate_batch([], beam_size=0, asynchronous=True) == []
        [pending] = model.generate_batch(SOURCE, beam_size=0, asynchronous=True)
        with pytest.raises(ValueError, match="beam size must be > 0"):
            pending.result()
        assert pending.done()
        with pytest.raises(ValueError, match="beam size must be > 0"):
            list(model.generate_iterable(SOURCE, beam_size=0))


@pytest.mark.parametrize("kind", ["Translator", "Generator", "Encoder"])
@pytest.mark.parametrize("value", [None, 8, ["int8"], {"cpu": 8}, {0: "int8"}], ids=str)
def test_a_compute_type_of_the_wrong_type(kind, value):
    for engine, error in ((ctranslate2, TypeError), (tolka, TypeError), (tolka, ValueError)):
        with pytest.raises(error, match="incompatible constructor arguments"):
            getattr(engine, kind)("./unread", compute_type=value)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"length_penalty": math.nan}, ValueError, "finite"),
        ({"beam_size": 10**9}, ValueError, "<= 1024"),
        ({"beam_size": 1, "sampling_topk": 0, "num_hypotheses": 10**9}, ValueError, "<= 4096"),
        ({"length_penalty": 10**400}, ValueError, "finite"),
        ({"patience": 1e308}, ValueError, "patience factor must be <= 1000000"),
        ({"sampling_temperature": 1e39}, ValueError, "temperature must be <= 1000000"),
        ({"repetition_penalty": 1e39}, ValueError, "penalty must be <= 1000000"),
        ({"repetition_penalty": 1e-45}, ValueError, "penalty must be >= 0.000001"),
        ({"sampling_temperature": -1}, ValueError, "temperature"),
        ({"seed": "1"}, TypeError, "seed"),
        ({"logit_bias": [1]}, TypeError, "logit_bias"),
        ({"logit_bias": {61: 1}}, ValueError, "outside the vocabulary"),
        ({"logit_bias": {5: math.nan}}, ValueError, "logit_bias"),
        ({"logit_bias": dict.fromkeys(range(61), -math.inf)}, ValueError, "bans every token"),
        ({"logits_processors": print}, TypeError, "logits_processors"),
    ],
    ids=str,
)
def test_options_that_only_tolka_checks(translator, options, error, words):
    with pytest.raises(error, match=words):
        translator.translate_batch(SOURCE, **options)


@pytest.mark.parametrize("engine", [tolka, ctranslate2])
@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"device": "abacus"}, ValueError, "unsupported device"),
        ({"device": 0}, TypeError, "device"),
        ({"device_index": 1}, ValueError, "Invalid CPU device index"),
        ({"device_index": -1}, ValueError, "Invalid CPU device index"),
        ({"device_index": "0"}, TypeError, None),
        ({"compute_type": "int3"}, ValueError, "Invalid compute type"),
        ({"intra_threads": -1}, TypeError, "intra_threads"),
        ({"max_queued_batches": "1"}, TypeError, "max_queued_batches"),
        ({"files": []}, TypeError, "files"),
        ({"model_path": "./no such folder"}, RuntimeError, "Unable to open file 'model.bin'"),
    ],
    ids=str,
)
def test_constructor(translators, engine, options, error, words):
    with pytest.raises(error, match=words):
        engine.Translator(**{"model_path": translators.folder} | options)


@pytest.mark.parametrize("side", [0, 1], ids=["tolka", "ctranslate2"])
def test_other_calls(translators, generators, side):
    engine, translator, generator = (tolka, ctranslate2)[side], translators[side], generators[side]
    view = engine.StorageView.from_array
    frozen = np.frombuffer(bytes(8), np.float32)
    for call, error, words in (
        (lambda: engine.Generator(translators.folder), RuntimeError, "as a sequence generator"),
        (lambda: engine.Encoder(translators.folder), RuntimeError, "as a sequence encoder"),
        (lambda: engine.Translator(generators.folder), RuntimeError, "as a sequence-to-sequence"),
        (lambda: generator.generate_batch([[]]), ValueError, "no decoder start token"),
        (
            lambda: generator.forward_batch(view(np.ones((1, 2), "i4"))),
            ValueError,
            "lengths vector",
        ),
        (lambda: list(translator.translate_iterable(SOURCE, None, 0)), ValueError, ">= 1"),
        (lambda: list(translator.score_iterable(SOURCE, [])), ValueError, "the same length"),
        (lambda: view([1]), ValueError, "array interface"),
        (lambda: view(np.zeros(2)), ValueError, "Unsupported type"),
        (lambda: view(np.zeros((2, 3), "f4").T), ValueError, "non contiguous"),
        (lambda: view(frozen), ValueError, "read-only"),
        (lambda: view(np.zeros(2, "i4")).to(engine.DataType.float32), ValueError, "Conversion"),
        (lambda: engine.set_log_level(5), ValueError, "not a valid logging level"),
    ):
        with pytest.raises(error, match=words):
            _use(call())


def _use(made):
    """CTranslate2 may find a model to be of the wrong kind only when it is called."""
    for method in ("translate_batch", "generate_batch", "forward_batch"):
        if hasattr(made, method):
            getattr(made, method)(SOURCE)


def test_token_types_in_the_place_of_lengths(load_pair):
    encoders = load_pair("encoder")
    for model in encoders[:2]:
        with pytest.raises(TypeError, match="token_type_ids"):
            model.forward_batch([[5, 6], [7]], [[0, 1], [0]])
    assert encoders.ours.forward_batch([[5, 6], [7]], [2, 1]).last_hidden_state.shape[:2] == [2, 2]


@pytest.mark.parametrize("prompt", ["t5", None])
def test_a_stream_names_the_prompt_that_it_was_given(generator, prompt):
    with pytest.raises(TypeError, match=f"prompt must be .* not {prompt!r}"):
        next(generator.generate_tokens(prompt))


@pytest.mark.parametrize("name", ["generator", "encoder"])
def test_bad_ids_and_lengths(load_pair, name):
    model, view = load_pair(name).ours, tolka.StorageView.from_array
    ids = view(np.ones((1, 2), np.int32))
    for arguments, words in (
        ([[[61]]], "out of range"),
        ([[[-1]]], "out of range"),
        ([[[2**40]]], "out of range"),
        ([ids, view(np.array([3], np.int32))], "between 0 and 2"),
        ([ids, view(np.array([1, 1], np.int32))], "shape"),
        ([ids, view(np.array([1], np.float32))], "int32"),
    ):
        with pytest.raises(ValueError, match=words):
            model.forward_batch(*arguments)


def test_a_device_in_capitals(folders):
    assert tolka.get_supported_compute_types("CPU") == tolka.get_supported_compute_types("cpu")
    assert tolka.Generator(folders["llama"], "CPU").device == "cpu"
