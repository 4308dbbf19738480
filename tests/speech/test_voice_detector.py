"""Silero VAD, and how a stream is cut into stretches and windows."""

import struct

import ctranslate2
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import tolka
import tolka.converters
import tolka.models
from speech.recordings import RATE, SENTENCES, silence, speak
from speech.speech_models import noise, save_ctc, wav2vec2
from tolka.engine import read_checkpoint
from tolka.errors import ModelError
from tolka_speech import _transcriber
from tolka_speech._clips import CHUNK, Listener, windows
from tolka_speech._detectors import SoundDetector
from tolka_speech._silero_reader import GGML_START


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """The packaged weights, under the names and shapes of Silero's safetensors file."""
    ours = {n: w.array() for n, w in read_checkpoint(_transcriber._packaged_vad()).weights.items()}
    tensors = {
        "stft_conv.weight": ours.pop("stft.weight")[:, None],
        "final_conv.weight": ours.pop("head.weight")[:, :, None],
        "final_conv.bias": ours.pop("head.bias"),
    }
    for name, values in ours.items():
        *stem, part = name.split(".")
        tensors[f"lstm_cell.{part}" if stem == ["lstm"] else f"conv{int(stem[-1]) + 1}.{part}"] = (
            values
        )
    save_file(tensors, path := tmp_path_factory.mktemp("vad") / "weights.safetensors")
    return path


def test_each_format_matches_ctranslate2(published, tmp_path):
    samples = np.concatenate([speak(SENTENCES[0]), noise(RATE + 7) / 50])
    theirs = ctranslate2.converters.SileroVADConverter(str(published)).convert(str(tmp_path / "a"))
    expected = ctranslate2.models.SileroVAD(theirs).predict(samples)
    assert expected.max() > 0.9 > 0.1 > expected[-1]
    ours = tolka.converters.SileroVADConverter(published).convert(tmp_path / "b")
    for path in (_transcriber._packaged_vad(), published, theirs, ours):
        model = tolka.models.SileroVAD(path, compute_type="int8")
        np.testing.assert_allclose(model(samples), expected, 0, 1e-4)
    reference = tolka.models.SileroVAD(ours, backend="numpy")
    np.testing.assert_allclose(reference.predict(samples), expected, 0, 1e-4)


def test_the_onnx_file_gives_the_same(published, tmp_path):
    onnx = pytest.importorskip("onnx")
    names = {
        "stft_conv.weight": "stft.forward_basis_buffer",
        "final_conv": "decoder.decoder.2",
        "lstm_cell": "decoder.rnn",
        **{f"conv{n + 1}": f"encoder.{n}.reparam_conv" for n in range(4)},
    }

    def exported(prefix):
        graph = onnx.GraphProto(node=[onnx.NodeProto(op_type="Conv")])
        for name, values in load_file(published).items():
            [renamed] = [name.replace(old, names[old]) for old in names if name.startswith(old)]
            graph.initializer.append(onnx.numpy_helper.from_array(values, prefix + renamed))
        onnx.save(onnx.ModelProto(graph=graph), path := tmp_path / f"silero-{prefix}.onnx")
        return tolka.models.SileroVAD(path)

    samples = speak(SENTENCES[0])
    expected = tolka.models.SileroVAD(published).predict(samples)
    np.testing.assert_array_equal(exported("model.").predict(samples), expected)
    with pytest.raises(ModelError, match="Take silero_vad_16k_op15"):
        exported("")


def test_streams_keep_their_own_state_however_they_are_fed(published):
    model = tolka.models.SileroVAD(published)
    a, b = (speak(text)[: 90 * CHUNK].reshape(-1, CHUNK) for text in SENTENCES[:2])
    first, second, found = model._stream(), model._stream(), []
    for part in np.split(np.arange(90), [1, 2, 40, 40, 77]):
        found.append((first(a[part]), second(b[part])))
    for chunks, parts in zip((a, b), zip(*found, strict=True), strict=True):
        np.testing.assert_array_equal(np.concatenate(parts), model.predict(chunks.ravel()))


def test_bad_input(published, tmp_path):
    model = tolka.models.SileroVAD(published)
    assert model.predict([]).shape == (0,)
    for arguments, words in [([np.zeros((2, 600))], "1-D"), ([[np.nan]], "NaN"), ([[0], 9], "512")]:
        with pytest.raises(ValueError, match=words):
            model(*arguments)
    (cut := tmp_path / "cut.bin").write_bytes(_transcriber._packaged_vad().read_bytes()[:9999])
    with pytest.raises(ModelError, match="cut short"):
        tolka.models.SileroVAD(cut)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("silero_vad.safetensors", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("ggml-silero.bin", b"<!DOCTYPE html>", "not Silero VAD"),
        ("a.bin", GGML_START + bytes(30), "no weights"),
        # The product of so many sizes would take minutes.
        ("a.bin", GGML_START + bytes(88) + struct.pack("<3I", 2**19, 0, 0) + b"z" * 2**21, "malf"),
    ],
    ids=["pointer", "page", "header", "rank"],
)
def test_damaged_files(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ModelError, match=message):
        read_checkpoint(tmp_path / name)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"data_type": 1, "dims": [2], "raw_data": b"1"}, "malformed"),
        ({"data_type": 0}, "malformed"),
        ({"data_type": 99}, "malformed"),
        ({"data_type": 1, "data_location": 1}, "another file"),
    ],
)
def test_damaged_onnx_tensors(fields, message, tmp_path):
    onnx = pytest.importorskip("onnx")
    graph = onnx.GraphProto(initializer=[onnx.TensorProto(name="model.a", **fields)])
    (path := tmp_path / "silero.onnx").write_bytes(onnx.ModelProto(graph=graph).SerializeToString())
    with pytest.raises(ModelError, match=message):
        read_checkpoint(path)


def test_weights_from_a_file_or_from_nowhere(published, tmp_path, monkeypatch, caplog):
    save_ctc(wav2vec2(), tmp_path)
    model, swelling = tolka.load(tmp_path), noise(3 * RATE) / 9 * (np.arange(3 * RATE) // 5000 % 2)
    assert not model.transcribe(swelling, vad=published).text
    assert "found no speech" in caplog.text
    assert model.transcribe(swelling, vad=False).text
    monkeypatch.setattr(_transcriber, "find_spec", lambda name: None)
    monkeypatch.setattr(_transcriber, "_packaged_vad", _transcriber._packaged_vad.__wrapped__)
    assert model.transcribe(swelling) == model.transcribe(swelling, vad=False)
    assert "pip install" in caplog.text


def sounds(samples):
    return Listener(SoundDetector(), 1000).hear(samples, is_last=True)


@pytest.mark.parametrize("seed", range(5))
def test_hiss_is_no_sound_but_one_word_under_it_is(seed):
    hiss = noise(30 * RATE, seed=seed) / 20
    assert not sounds(silence(1) + 0.2 + noise(RATE) * 2**-15)
    assert not sounds(hiss)
    assert not sounds(hiss + np.sin(np.arange(len(hiss)) / 6, dtype=np.float32) / 2)
    word = speak("yes")
    hiss[(seed + 1) * RATE :][: len(word)] += word * (hiss.std() / word.std() / 2)
    assert sounds(hiss)


@pytest.mark.parametrize("seed", range(20))
def test_windows_hold_all_speech_once_however_it_arrives(seed):
    chance = np.random.default_rng(seed)
    longest = int(chance.integers(40, 300))
    flags = np.repeat(np.arange(24) % 2 == seed % 2, chance.choice([4, 9, 17, 40, 400], 24))
    samples = (np.repeat(flags, CHUNK) * chance.uniform(0.5, 1, len(flags) * CHUNK)).astype("f4")[
        :-9
    ]
    found = []
    for count in (1, 50):
        listener = Listener(lambda chunks: (chunks[:, 0] > 0).astype("f4"), longest)
        parts = np.split(samples, np.sort(chance.integers(0, len(samples), count)))
        stretches = [each for part in parts for each in listener.hear(part)]
        clips = list(windows(stretches + listener.hear(silence(0), is_last=True), longest))
        assert max(map(len, clips)) <= longest
        places = np.concatenate([clip.places[clip.speech] for clip in clips])
        np.testing.assert_array_equal(places, np.flatnonzero(flags))
        for clip in clips:
            np.testing.assert_array_equal(clip.samples[::CHUNK], samples[clip.places * CHUNK])
        found.append([clip.places.tolist() for clip in clips])
    assert found[0] == found[1]
