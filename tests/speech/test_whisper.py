"""Whisper's token API on tiny random models, with CTranslate2 and Transformers as oracles."""

import json
import shutil

import ctranslate2
import numpy as np
import pytest
import torch

import tolka.models
from speech.speech_models import TEXT_TOKENS, convert, noise, save_whisper, view
from tolka.engine import Runner, read_checkpoint
from tolka.plugin import registry

START = ["<|startoftranscript|>", "<|de|>", "<|transcribe|>"]
START_IDS = [TEXT_TOKENS + 1, TEXT_TOKENS + 4, TEXT_TOKENS + 6]
PLAIN = [*START, "<|notimestamps|>"]
EARLIER = ["<|startofprev|>", "t9", "<|0.40|>", "t3"]
BUDGET = 16
MELS = noise(3, 80, 300)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whisper")
    save_whisper(folder)
    convert(folder, folder / "converted")
    return folder


@pytest.fixture(scope="module")
def theirs(folder):
    return ctranslate2.models.Whisper(str(folder / "converted"))


@pytest.fixture(scope="module", params=["", "converted"], ids=["huggingface", "ctranslate2"])
def ours(folder, request):
    return tolka.models.Whisper(folder / request.param, compute_type="float32")


def generate_both(ours, theirs, mels, prompt, **options):
    """With the same budget of steps, of which CTranslate2 takes half of max_length."""
    options |= {"return_scores": True, "return_no_speech_prob": True}
    head = 1 + max(i for i, token in enumerate(prompt) if token in PLAIN)
    results = ours.generate(mels, [prompt] * len(mels), max_length=BUDGET + head - 1, **options)
    for result, mel in zip(results, mels, strict=True):
        [expected] = theirs.generate(view(mel[None]), [prompt], max_length=2 * BUDGET, **options)
        assert result.sequences_ids == expected.sequences_ids
        assert result.sequences == expected.sequences
        assert result.scores == pytest.approx(expected.scores, abs=1e-4)
        assert result.no_speech_prob == pytest.approx(expected.no_speech_prob, rel=1e-3)
    return result, expected


@pytest.mark.parametrize("prompt", [START, PLAIN, [*START, "<|0.00|>", "t4"]], ids=" ".join)
def test_the_rules_hold_in_native_steps(folder, monkeypatch, prompt):
    def outcomes():
        model, runs[:] = tolka.models.Whisper(folder), []
        return [
            (result.sequences_ids, result.scores)
            for options in ({"beam_size": 3}, {"beam_size": 1, "sampling_topk": 0, "seed": 1})
            for result in model.generate(MELS, [prompt] * 3, return_scores=True, **options)
        ], runs.count("decoder")

    runs, run = [], Runner.run
    monkeypatch.setattr(Runner, "run", lambda *a: runs.append(a[1]) or run(*a))
    found, steps_in_python = outcomes()
    monkeypatch.delitem(registry().exports, "engines.native_steps")
    expected, steps = outcomes()
    assert found == expected
    assert steps_in_python <= 6 < steps


def test_both_kinds_of_folder_give_one_spec(folder):
    original, converted = read_checkpoint(folder), read_checkpoint(folder / "converted")
    assert original.spec == converted.spec
    assert dict(original.weights.items()).keys() == dict(converted.weights.items()).keys()


@pytest.mark.parametrize("frames", [1, 101, 3000])
def test_encode(ours, theirs, frames):
    mels = noise(2, 80, frames)
    expected = np.asarray(theirs.encode(view(mels)))
    np.testing.assert_allclose(np.asarray(ours.encode(mels)), expected, 0, 1e-4)


@pytest.mark.parametrize(
    "prompt",
    [START, PLAIN, START[:1], EARLIER + START, [*START, "<|0.00|>", "t4"], [*PLAIN, "t4", "t8"]],
    ids=" ".join,
)
@pytest.mark.parametrize("beam_size", [1, 4])
def test_prompts(ours, theirs, prompt, beam_size):
    generate_both(ours, theirs, MELS, prompt, beam_size=beam_size)


@pytest.mark.parametrize(
    "options",
    [
        {"num_hypotheses": 3, "length_penalty": 0.5, "patience": 2},
        {"length_penalty": 0},
        {"repetition_penalty": 1.7, "no_repeat_ngram_size": 2},
        {"suppress_tokens": None, "suppress_blank": False},
        {"suppress_tokens": [-1, *range(10, 50)]},
        {"max_initial_timestamp_index": 3},
        {"max_initial_timestamp_index": 5000},
    ],
    ids=str,
)
def test_options(ours, theirs, options):
    generate_both(ours, theirs, MELS, START, **options)


def test_logits(ours, theirs):
    options = {"beam_size": 1, "return_logits_vocab": True}
    result, expected = generate_both(ours, theirs, MELS[:1], START, **options)
    np.testing.assert_allclose(np.array(result.logits), np.array(expected.logits), 0, 1e-4)


def test_decoding_uses_all_of_max_length(ours):
    for max_length, count in ((40, 37), (64, 61), (10_000, 61)):
        options = {"max_length": max_length, "suppress_tokens": [TEXT_TOKENS]}
        [result] = ours.generate(MELS[:1], [PLAIN], **options)
        assert len(result.sequences_ids[0]) == count


def test_a_batch_may_mix_prompts_and_take_encoded_windows(ours):
    prompts = [START, EARLIER + PLAIN, START_IDS]
    pending = ours.generate(ours.encode(MELS), prompts, asynchronous=True, max_length=30)
    for result, mel, prompt in zip(pending, MELS, prompts, strict=True):
        assert isinstance(result, tolka.models.WhisperGenerationResultAsync)
        assert [result.result()] == ours.generate(mel[None], [prompt], max_length=30)


def test_samples_keep_the_timestamp_rules(ours):
    options = {"beam_size": 1, "num_hypotheses": 8, "sampling_topk": 0, "seed": 1}
    [result] = ours.generate(MELS[:1], [START], **options)
    assert [result] == ours.generate(MELS[:1], [START], **options)
    assert len(set(map(tuple, result.sequences))) == 8
    for tokens in result.sequences:
        times = [float(token[2:-2]) for token in tokens if "." in token]
        assert tokens[0] == f"<|{times[0]:.2f}|>"
        assert times[0] <= 1
        assert times == sorted(times)


def test_detect_language(ours, theirs):
    pairs = zip(ours.detect_language(MELS), theirs.detect_language(view(MELS)), strict=True)
    for result, expected in pairs:
        assert list(dict(result)) == list(dict(expected))
        assert dict(result) == pytest.approx(dict(expected), abs=1e-5)


@pytest.mark.parametrize("width", [1, 3, 7])
@pytest.mark.parametrize("frames", [[300, 121, 40], [7, 4, 0]], ids=str)
def test_align(ours, theirs, frames, width):
    texts = [list(range(3, 30)), [8, 8, 4], [5]]
    results = ours.align(MELS, START_IDS, texts, frames, median_filter_width=width)
    for result, mel, text, count in zip(results, MELS, texts, frames, strict=True):
        [expected] = theirs.align(
            view(mel[None]), START_IDS, [text], count, median_filter_width=width
        )
        assert result.alignments == expected.alignments
        assert result.text_token_probs == pytest.approx(expected.text_token_probs, abs=1e-5)


@pytest.mark.parametrize(
    "shape",
    [
        {"num_mel_bins": 128, "encoder_layers": 3, "decoder_layers": 1},
        {"multilingual": False},
    ],
    ids=["large-v3, turbo and distilled", "English only"],
)
def test_other_shapes(tmp_path, shape):
    save_whisper(tmp_path, **shape)
    theirs = ctranslate2.models.Whisper(convert(tmp_path, tmp_path / "converted"))
    for path in (tmp_path, tmp_path / "converted"):
        ours = tolka.models.Whisper(path, compute_type="float32")
        for name in ("is_multilingual", "n_mels", "num_languages"):
            assert getattr(ours, name) == getattr(theirs, name)
        generate_both(ours, theirs, noise(1, ours.n_mels, 200), START[:1])
        if not ours.is_multilingual:
            with pytest.raises(RuntimeError, match="only be called on multilingual"):
                ours.detect_language(MELS)


@pytest.mark.parametrize("backend", ["numpy", None])
def test_matches_transformers(tmp_path, backend):
    settings = {"activation_function": "relu", "tie_word_embeddings": False}
    model = save_whisper(tmp_path, max_source_positions=150, decoder_attention_heads=2, **settings)
    ours = tolka.models.Whisper(tmp_path, compute_type="float32", backend=backend)
    options = {"suppress_tokens": None, "suppress_blank": False, "return_logits_vocab": True}
    prompt = [*START_IDS, TEXT_TOKENS + 10]
    [result] = ours.generate(MELS[:1], [prompt], beam_size=1, max_length=20, **options)
    with torch.no_grad():
        ids = torch.tensor([prompt + result.sequences_ids[0]])
        expected = model(torch.tensor(MELS[:1]), decoder_input_ids=ids).logits[0, 3:]
    logits = np.array(result.logits[0])
    np.testing.assert_allclose(logits, expected[: len(logits)], 0, 1e-4)


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (noise(1, 128, 300), "Invalid input features shape.*80 mel bins"),
        (noise(1, 80, 3001), "at most 3000 frames"),
        (noise(1, 80, 0), "no frames"),
        (noise(1, 0, 32), "no frames"),
        (noise(80, 300), "3 dimensions"),
        (noise(1, 80, 300) * np.nan, "NaN"),
        (noise(1, 150, 32) * np.inf, "infinity"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_features(ours, features, message):
    with pytest.raises(ValueError, match=message):
        ours.generate(features, [START])
    with pytest.raises(ValueError, match=message):
        ours.detect_language(features)
    with pytest.raises(ValueError, match=message):
        ours.align(features, START_IDS, [[4]], 300)


@pytest.mark.parametrize(
    ("prompts", "options", "error", "message"),
    [
        ([["t3"] * 70 + START], {}, ValueError, "only 64 positions"),
        ([START + ["t3"] * 70], {}, ValueError, "only 64 positions"),
        ([PLAIN], {"max_length": 3}, ValueError, "take all of max_length"),
        ([["t3"]], {}, ValueError, "token was not found"),
        ([[]], {}, ValueError, "token was not found"),
        ([START, START], {}, ValueError, "number of prompts must match"),
        ([[*START_IDS, 10**6]], {}, ValueError, "out of range"),
        ([START], {"suppress_tokens": [10**6]}, ValueError, "out of range"),
        ([START], {"beam_size": 0}, ValueError, "must be > 0"),
        ([START], {"beam_size": -1}, TypeError, "beam_size"),
        (START[:1], {}, TypeError, "list of token"),
    ],
)
def test_bad_requests(ours, prompts, options, error, message):
    with pytest.raises(error, match=message):
        ours.generate(MELS[:1], prompts, **options)


def test_bad_and_empty_alignments(ours):
    with pytest.raises(RuntimeError, match="No position encodings"):
        ours.align(MELS[:1], START_IDS, [[4] * 70], 300)
    with pytest.raises(ValueError, match="Invalid batch size for argument num_frames"):
        ours.align(MELS[:1], START_IDS, [[4]], [300, 300])
    with pytest.raises(ValueError, match="odd"):
        ours.align(MELS[:1], START_IDS, [[4]], 300, median_filter_width=4)
    [result] = ours.align(MELS[:1], START_IDS, [[]], 10**6)
    assert result.alignments == [(0, frame) for frame in range(150)]
    assert ours.generate(MELS[:0], []) == ours.detect_language(MELS[:0]) == []
    assert ours.encode(noise(2, 80, 0)).shape == [2, 0, 32]


def test_alignment_heads(folder, tmp_path):
    def align(heads):
        shutil.copytree(folder / "converted", tmp_path, dirs_exist_ok=True)
        config = json.loads((tmp_path / "config.json").read_text())
        (tmp_path / "config.json").write_text(json.dumps(config | {"alignment_heads": heads}))
        return tolka.models.Whisper(tmp_path).align(MELS[:1], START_IDS, [[4, 5, 6]], 300)

    assert align(None) == align([[1, head] for head in range(4)]) != align([[0, 0]])
    for heads in ([[2, 0]], [[0, 4]], [[-1, 0]], [], [3], "all"):
        with pytest.raises(RuntimeError, match="alignment_heads"):
            align(heads)
