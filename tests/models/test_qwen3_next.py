"""Qwen3-Next and Qwen3.5, whose gated DeltaNets keep a matrix for each head."""

import json

import numpy as np
import pytest
import torch
import transformers
from click.testing import CliRunner
from safetensors.numpy import load_file, save_file

import tolka
from core.texts import words
from tolka.errors import ModelError
from tolka.testing import (
    check_family,
    check_setting_matters,
    save_random_model,
    step_by_step_logits,
)
from tolka_cli.main import cli

LINEAR, FULL = "linear_attention", "full_attention"
TEXT = {"vocab_size": 104, "hidden_size": 48, "num_attention_heads": 4, "num_key_value_heads": 2}
TEXT |= {"head_dim": 16, "num_hidden_layers": 3, "layer_types": [LINEAR, FULL, LINEAR]}
TEXT |= {"linear_num_key_heads": 2, "linear_key_head_dim": 10}
TEXT |= {"linear_num_value_heads": 4, "linear_value_head_dim": 36}
DENSE = TEXT | {"intermediate_size": 56}
EXPERTS = TEXT | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 24}
EXPERTS |= {"shared_expert_intermediate_size": 20}
VISION = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 1, "patch_size": 2}
VISION |= {"out_hidden_size": 48, "num_position_embeddings": 4}
MODELS = {
    "dense": ("Qwen3_5ForCausalLM", DENSE),
    "experts": ("Qwen3_5MoeForCausalLM", EXPERTS),
    "next": ("Qwen3NextForCausalLM", DENSE | EXPERTS),
    "images": ("Qwen3_5ForConditionalGeneration", {"text_config": DENSE, "vision_config": VISION}),
    "images and experts": (
        "Qwen3_5MoeForConditionalGeneration",
        {"text_config": EXPERTS, "vision_config": VISION},
    ),
}
FREE = {"max_length": 14, "end_token": [], "include_prompt_in_result": False, "return_scores": True}


def tiny(kind, **changes):
    name, settings = MODELS[kind]
    model_class = getattr(transformers, name)
    torch.manual_seed(0)
    model = model_class(model_class.config_class(**settings | changes))
    for name, parameter in model.named_parameters():
        if name.endswith("A_log"):  # Transformers' rates forget nearly everything at each token.
            parameter.data.uniform_(-4, 0)
    return model


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("qwen3_next")
    save_random_model(tiny("next"), path)
    return path


def logits(folder, **settings):
    return np.array(tolka.Generator(folder, **settings).forward_batch([words(40, 0)]))


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
@pytest.mark.parametrize("kind", MODELS)
def test_logits(kind, backend):
    check_family(tiny(kind), backend=backend, lengths=(7, 1, 70))


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("images", {"tie_word_embeddings": True}),
        ("dense", {"attention_bias": True, "linear_conv_kernel_dim": 2}),
        ("dense", {"linear_num_key_heads": 4, "linear_key_head_dim": 128}),
        ("next", {"attention_bias": True, "layer_types": [FULL, LINEAR, FULL]}),
    ],
    ids=str,
)
def test_other_shapes(kind, changes):
    check_family(tiny(kind, **changes))


def test_a_configuration_from_transformers_4():
    model = tiny("next", rope_theta=50.0)
    config = DENSE | EXPERTS | {"model_type": "qwen3_next", "rope_theta": 50, "rope_scaling": None}
    check_family(model, config=config | {"layer_types": None, "full_attention_interval": 2})


@pytest.mark.parametrize(
    ("changes", "other"),
    [
        ({"rms_norm_eps": 0.1}, {"rms_norm_eps": 1e-6}),
        ({"partial_rotary_factor": 0.5}, {"rope_parameters": {"partial_rotary_factor": 0.25}}),
        ({"rope_theta": 50.0}, {"rope_parameters": {"rope_theta": 1e4}}),
        ({"norm_topk_prob": False}, {"norm_topk_prob": True}),
        ({"mlp_only_layers": [1]}, {"mlp_only_layers": []}),
        ({"decoder_sparse_step": 2}, {"decoder_sparse_step": 1}),
        ({}, {"num_experts_per_tok": 3}),
        ({}, {"linear_num_key_heads": 1, "linear_key_head_dim": 20}),
        ({}, {"layer_types": [FULL, LINEAR, LINEAR]}),
    ],
    ids=str,
)
def test_settings_matter(changes, other):
    check_setting_matters(tiny("next", **changes), lengths=[9], **other)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"linear_num_key_heads": 3}, "cannot share 3 key heads"),
        ({"linear_num_key_heads": 0}, "not a valid one"),
        ({"layer_types": [LINEAR, "conv", FULL]}, "layer_types must be"),
        ({"hidden_act": "gelu"}, "hidden_act"),
    ],
)
def test_bad_settings_are_refused(tmp_path, changes, message):
    save_random_model(tiny("dense"), tmp_path)
    path = tmp_path / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    with pytest.raises(ModelError, match=message):
        tolka.Generator(tmp_path)


def test_the_layer_for_a_second_token_is_left_out(tmp_path):
    save_random_model(tiny("images"), tmp_path)
    expected, path = logits(tmp_path), tmp_path / "model.safetensors"
    extra = {"mtp.layers.0.input_layernorm.weight": np.ones(48, np.float32)}
    save_file({name: x.copy() for name, x in load_file(path).items()} | extra, path)
    np.testing.assert_array_equal(logits(tmp_path), expected)


@pytest.mark.parametrize("compute_type", ["float32", "int8"])
def test_batches_steps_and_threads_change_no_bit(folder, compute_type):
    sequences = [np.random.default_rng(n).integers(0, 104, n).tolist() for n in (70, 3, 33)]
    one, two = (
        tolka.Generator(folder, backend="cpu", compute_type=compute_type, intra_threads=n)
        for n in (1, 2)
    )
    alone = [step_by_step_logits(one.engine, [ids])[0] for ids in sequences]
    for prompt in (1, 32, 70):
        together = step_by_step_logits(two.engine, sequences, prompt=prompt)
        np.testing.assert_array_equal(np.concatenate(together), np.concatenate(alone))


def test_beams_are_those_of_transformers(folder):
    oracle = transformers.AutoModelForCausalLM.from_pretrained(folder)
    beams = {"num_beams": 4, "num_return_sequences": 4, "eos_token_id": None}
    expected = oracle.generate(torch.tensor([[5, 17, 60]]), max_new_tokens=14, **beams)[:, 3:]
    model = tolka.Generator(folder)
    [result] = model.generate_batch([["t5", "t17", "t60"]], beam_size=4, num_hypotheses=4, **FREE)
    assert result.sequences_ids == expected.tolist()


def test_reuse_speculation_and_preemption_change_nothing(folder, monkeypatch):
    prompts = [words(20 + i, 0, kinds=4) for i in range(6)]

    def run(draft=None, **options):
        model = tolka.Generator(folder, backend="cpu", draft_model=draft)
        for _ in range(2):
            results = model.generate_batch(prompts, **FREE | options)
        return [(result.sequences, result.scores) for result in results]

    plain, beams = run(cache_static_prompt=False), run(cache_static_prompt=False, beam_size=3)
    for megabytes in ("100", "0.2"):
        monkeypatch.setenv("TOLKA_KV_CACHE_MB", megabytes)
        for options in ({}, {"speculative_tokens": 4}, {"draft": folder}):
            assert run(**options) == plain
        assert run(beam_size=3) == beams


@pytest.mark.parametrize(("quantization", "tolerance"), [("float32", 0), ("int8", 0.1)])
def test_a_converted_model_gives_the_same_logits(folder, tmp_path, quantization, tolerance):
    arguments = ["convert", str(folder), "-o", str(tmp_path / "out")]
    result = CliRunner().invoke(cli, [*arguments, "--quantization", quantization])
    assert result.exit_code == 0, result.output
    assert np.median(abs(logits(tmp_path / "out") - logits(folder))) <= tolerance


@pytest.mark.parametrize(
    ("kind", "changes"),
    [("images", {}), ("dense", {"rms_norm_eps": 0.01, "layer_types": [FULL, LINEAR, LINEAR]})],
)
def test_a_ctranslate2_folder(tmp_path, kind, changes):
    pytest.importorskip("ctranslate2")
    from converters.ctranslate2.oracle import check_folder, convert_random_model

    converted = convert_random_model(tiny(kind, **changes), tmp_path)
    check_folder(converted)
    np.testing.assert_allclose(logits(converted), logits(tmp_path), atol=1e-5)
