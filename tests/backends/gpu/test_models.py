"""Whole models give on a GPU what they give on the CPU."""

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import tiny
import tiny_encoders
import tolka
import tolka_specs
from backends.gpu.harness import BACKEND
from backends.on_gpu.families import FAMILIES, save_family
from speech.speech_models import noise, save_whisper
from tolka.engine import Engine, Placement, read_checkpoint
from tolka.engine.recurrent import RecurrentState
from tolka.testing import check_family, save_random_model, step_by_step_logits
from tolka_cli.main import cli

ON_GPU = {"device": "cuda", "backend": BACKEND}
PROMPTS = [[f"t{(7 * i + start) % 90 + 4}" for i in range(start)] for start in (1, 6, 19)]


def on_both(kind, folder):
    return [kind(str(folder), compute_type="float32", **p) for p in ({"device": "cpu"}, ON_GPU)]


def assert_same(expected, results, field):
    for theirs, ours in zip(expected, results, strict=True):
        assert getattr(ours, field) == getattr(theirs, field)
        assert ours.scores == pytest.approx(theirs.scores, abs=1e-3)


def test_t5(device, folders):
    options = {"beam_size": 3, "max_decoding_length": 6, "repetition_penalty": 1.2}
    options |= {"return_scores": True, "return_attention": True}
    models = on_both(tolka.Translator, folders["t5"])
    expected, results = (model.translate_batch(PROMPTS, **options) for model in models)
    assert_same(expected, results, "hypotheses")
    np.testing.assert_allclose(results[2].attention[0], expected[2].attention[0], 0, 1e-4)


@pytest.mark.parametrize(
    ("name", "options"),
    [("llama", {"sampling_topk": 20, "sampling_topp": 0.9}), ("windowed", {"beam_size": 2})],
)
def test_llama(device, folders, name, options):
    def generate(model):
        tolka.set_random_seed(1)
        return model.generate_batch(PROMPTS, max_length=24, return_scores=True, **options)

    assert_same(*map(generate, on_both(tolka.Generator, folders[name])), "sequences_ids")


@pytest.fixture(scope="module")
def recurrent(tmp_path_factory):
    """It has both a convolution and a DeltaNet."""
    save_family("qwen3_5_text", folder := tmp_path_factory.mktemp("recurrent"))
    return folder


def test_beams_fork_recurrent_state(device, recurrent):
    options = {"beam_size": 3, "num_hypotheses": 3, "max_length": 6, "return_scores": True}
    options |= {"include_prompt_in_result": False}
    models = on_both(tolka.Generator, recurrent)
    assert_same(*(model.generate_batch(PROMPTS, **options) for model in models), "sequences_ids")
    command = ["info", str(recurrent), "--device", "cuda", "--backend", BACKEND]
    assert "runs on 'cpu'" not in CliRunner().invoke(cli, command).output


@pytest.mark.parametrize("drafts", [False, True])
def test_prefixes_and_draft_tokens_keep_recurrent_state(device, recurrent, monkeypatch, drafts):
    options = {"max_length": 5, "include_prompt_in_result": False, "return_scores": True}
    options |= {"end_token": [], "static_prompt": PROMPTS[2]}
    prompts, steps, append = [["t5", "t9"], ["t8"]], [], RecurrentState.append
    on_cpu = tolka.Generator(recurrent, compute_type="float32")
    expected = on_cpu.generate_batch(prompts, cache_static_prompt=False, **options)
    draft = recurrent if drafts else None
    on_gpu = tolka.Generator(recurrent, compute_type="float32", draft_model=draft, **ON_GPU)
    on_gpu.generate_batch([["t7"]], **options)

    def spy(state, count, revocable=0):
        steps.append((state.length, revocable))
        append(state, count, revocable)

    monkeypatch.setattr(RecurrentState, "append", spy)
    assert_same(expected, on_gpu.generate_batch(prompts, **options), "sequences_ids")
    starts, undone = zip(*steps, strict=True)
    assert any(undone) if drafts else min(starts) == len(PROMPTS[2])


def test_whisper(device, tmp_path):
    save_whisper(tmp_path)
    prompts = [["<|startoftranscript|>", "<|de|>", "<|transcribe|>"]] * 2
    options = {"beam_size": 2, "max_length": 10, "return_scores": True}
    models = on_both(tolka.models.Whisper, tmp_path)
    results = (model.generate(noise(2, 80, 100), prompts, **options) for model in models)
    assert_same(*results, "sequences_ids")


def test_a_real_device_gets_every_family():
    names = {path.stem for path in tolka_specs.FOLDER.rglob("[!_]*.yaml")}
    # Older layouts of the weights of Falcon, Phi and GTE, which run as those do.
    layouts = {"RefinedWeb", "RefinedWebModel", "mixformer-sequential", "phi-msft", "new"}
    assert names - layouts <= FAMILIES.keys()


def test_bert(device):
    check_family(tiny_encoders.model("Bert"), backend=BACKEND)


def logits_of(folder, compute_type, **place):
    engine = Engine(read_checkpoint(folder), Placement(compute_type=compute_type, **place))
    sequences = [[5, 9, 33, 70, 8], [60, 11, 4]]
    sources = sequences[::-1] if "encoder" in engine.programs else None
    return np.concatenate(step_by_step_logits(engine, sequences, sources, prompt=2))


def relative_error(folder, compute_type):
    expected = logits_of(folder, "float32", device="cpu")
    return np.linalg.norm(logits_of(folder, compute_type, **ON_GPU) - expected) / np.linalg.norm(
        expected
    )


@pytest.mark.parametrize(
    ("compute_type", "limit"),
    [("float16", 4e-3), ("bfloat16", 3e-2), ("int8_float16", 6e-2), ("int8_bfloat16", 7e-2)],
)
def test_llama_in_narrow_types(device, folders, compute_type, limit):
    assert relative_error(folders["llama"], compute_type) < limit


def test_t5_in_float16_with_activations_beyond_its_range(device, tmp_path):
    """As in the real T5, the feed-forward layers and the residual stream pass 65,504."""
    model = save_random_model(tiny.t5(d_kv=16), tmp_path)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if "DenseReluDense.wi" in name:
                parameter *= 5e4
    model.save_pretrained(tmp_path)
    assert relative_error(tmp_path, "float16") < 2e-2
