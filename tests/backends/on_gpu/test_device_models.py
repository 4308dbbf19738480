"""Whole models on a GPU, held to the CPU. `python -m benchmarks.gpu` runs it."""

import os
from functools import cache, partial

import numpy as np
import pytest

import tiny_translators
import tolka
import tolka.models
from backends.on_gpu.device import BACKEND, each_type, needs_gpu
from backends.on_gpu.families import FAMILIES, save_family
from speech import speech_models
from tolka.engine import Engine, Placement, read_checkpoint
from tolka.testing import save_random_model, step_by_step_logits
from tolka_testing.families import _hidden_states

pytestmark = needs_gpu

SPEECH = {"whisper": "Whisper", "wav2vec2": "Wav2Vec2", "wav2vec2-bert": "Wav2Vec2Bert"}
SPEECH |= {f"parakeet_{head}": "Parakeet" for head in ("ctc", "rnnt", "tdt")}
CHECKPOINTS = list(filter(None, os.environ.get("TOLKA_TEST_CHECKPOINTS", "").split(os.pathsep)))
ROUNDING = {"float32": 1e-4, "float16": 5e-3, "bfloat16": 4e-2}


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    @cache
    def make(family, in_int4=False):
        folder = tmp_path_factory.mktemp(family)
        if in_int4:
            kind = "OpusMT" if family == "marian+ssru" else "Transformers"
            converter = getattr(tolka.converters, f"{kind}Converter")(make(family))
            converter.convert(folder := folder / "int4", quantization="int4")
        else:
            save_family(family, folder)
        return folder

    return make


def parakeet_rows(model, spec, runner):
    """The encoder's, and those of a transducer's first step for each of them."""
    features = [speech_models.noise(length, spec.audio.channels) for length in (290, 9)]
    frames = np.concatenate(model._encode(features, runner))
    if not (transducer := spec.transducer):
        return frames
    states = speech_models.noise(len(frames), 2 * transducer.layer_count * transducer.width)
    given = {"ids": np.arange(len(frames)) % spec.vocabulary_size, "state": states}
    predicted = runner.run("predictor", given, ["hidden"])["hidden"]
    return [*frames, *predicted, *runner.run("joint", {"frames": frames}, ["hidden"])["hidden"]]


def speech_rows(checkpoint, backend, compute_type):
    kind = SPEECH[checkpoint.family.name]
    model = getattr(tolka.models, kind)(
        checkpoint, "auto", backend=backend, compute_type=compute_type
    )
    if kind == "Parakeet":
        return model.engine.call(partial(parakeet_rows, model, checkpoint.spec))
    if kind != "Whisper":
        shape = (1, 1, 9001) if kind == "Wav2Vec2" else (1, 30, 160)
        return np.asarray(model.encode(speech_models.noise(*shape)))[0]
    encoded = model.encode(speech_models.noise(1, model.n_mels, 200))
    start = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    options = {"beam_size": 1, "max_length": 10, "return_logits_vocab": True}
    logits = np.asarray(model.generate(encoded, [start], **options)[0].logits[0][0])
    # The decoder's first logits count as much as all of the encoder's rows.
    states = np.asarray(encoded)[0]
    return [*states, *[logits[logits > -1e30]] * len(states)]


def rows(folder, backend, compute_type):
    """Logits or hidden states, of a ragged batch that is fed as a prompt and then step by step."""
    checkpoint = read_checkpoint(folder)
    if checkpoint.family.name in SPEECH:
        return speech_rows(checkpoint, backend, compute_type)
    engine = Engine(checkpoint, Placement("auto", compute_type=compute_type, backend=backend))
    random = np.random.default_rng(0)
    sequences = [random.integers(4, len(checkpoint.vocabulary), n).tolist() for n in (7, 1, 21)]
    if not checkpoint.spec.decoder:
        return np.concatenate(_hidden_states(engine, sequences))
    sources = sequences[::-1] if checkpoint.spec.encoder else None
    return np.concatenate(step_by_step_logits(engine, sequences, sources, prompt=14))


def errors(found, expected):
    pairs = zip(found, expected, strict=True)
    return np.array([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs])


def check_against_cpu(folder, compute_type):
    """The CPU is held to Transformers. The GPU may be about as far from float32 as it is."""
    exact = rows(folder, "cpu", "float32")
    on_cpu = "int8_float32" if compute_type.startswith("int8") else compute_type
    usual = errors(rows(folder, "cpu", on_cpu), exact)
    found = errors(rows(folder, BACKEND, compute_type), exact)
    rounding = ROUNDING[compute_type.removeprefix("int8_").replace("int4", "float16")]
    assert np.isfinite(found).all()
    # Below float32, a router near a tie may send a few rows to another expert.
    share = 1 if compute_type == "float32" else 0.8
    assert np.quantile(found, share) <= 2 * np.quantile(usual, share) + rounding


@each_type
@pytest.mark.parametrize("family", FAMILIES)
def test_tiny_model(folder_of, family, compute_type):
    check_against_cpu(folder_of(family, compute_type == "int4"), compute_type)


def test_t5_whose_states_overflow_float16(tmp_path):
    model = save_random_model(tiny_translators.model("T5", decoder_start_token_id=0), tmp_path)
    for name, parameter in model.named_parameters():
        if "DenseReluDense" in name:
            parameter.data *= 4e4 if ".wi." in name else 10
    model.save_pretrained(tmp_path)
    check_against_cpu(tmp_path, "float16")


@each_type
@pytest.mark.parametrize("folder", CHECKPOINTS)
def test_checkpoint(folder, compute_type):
    if compute_type == "int4" != read_checkpoint(folder).saved_type:
        pytest.skip("this model's weights are not int4")
    check_against_cpu(folder, compute_type)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "int32"])
def test_arrays_are_shared_with_torch(dtype):
    import torch

    if not torch.cuda.is_available():
        pytest.skip("this build of PyTorch sees no GPU")
    tensor = torch.arange(6, device="cuda").to(getattr(torch, dtype)).reshape(2, 3)
    view = tolka.StorageView.from_array(tensor)
    assert (view.device, view.dtype.name) == ("cuda", dtype)
    assert torch.from_dlpack(view).data_ptr() == tensor.data_ptr()
    copy = view.to_device(tolka.Device.cpu).to_device(tolka.Device.cuda)
    assert torch.equal(torch.from_dlpack(copy), tensor)
    if dtype != "bfloat16":
        assert torch.equal(torch.as_tensor(copy, device="cuda"), tensor)
