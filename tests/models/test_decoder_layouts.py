"""Configurations and checkpoints in forms that Transformers 5 does not save by default."""

import json
import re

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import tolka
from tiny_decoders import CONFIGS, config, model
from tolka.engine.loading import build_programs, read_checkpoint
from tolka.errors import ModelError
from tolka.plugin import registry
from tolka.testing import check_family, save_random_model

IDS = [5, 17, 60, 33, 8, 91, 17, 40, 22]


def describe(settings):
    description = registry().families[settings["model_type"]].get().describe(settings, {})
    return description.spec, description.token_ids


def rewrite(folder, settings=None, change=lambda tensors: tensors):
    path = folder / "model.safetensors"
    tensors = {name: t.clone().contiguous() for name, t in change(load_file(path)).items()}
    save_file(tensors, path)
    if settings:
        (folder / "config.json").write_text(json.dumps(settings))


def assert_same_logits(folder, oracle):
    logits = tolka.Generator(str(folder), compute_type="float32").forward_batch([IDS])
    with torch.no_grad():
        expected = oracle(torch.tensor([IDS])).logits.numpy()
    np.testing.assert_allclose(np.asarray(logits), expected, 0, 1e-4)


@pytest.mark.parametrize(
    "name", [name for name in CONFIGS if name not in ("ministral", "mistral3")]
)
def test_every_default_is_transformers_own(name):
    saved = json.loads(transformers.AutoConfig.for_model(name).to_json_string())
    assert describe({"model_type": name}) == describe(saved)


@pytest.mark.parametrize("model_type", ["mixformer-sequential", "phi-msft", "phi"])
def test_phi_in_the_mixformer_layout(tmp_path, model_type):
    oracle = save_random_model(model(config("phi", {"num_key_value_heads": 2})), tmp_path)
    flat = model_type == "mixformer-sequential"
    first, last = ("layers.0", "layers.3") if flat else ("transformer.embd", "lm_head")

    def older(tensors):
        for name in [name for name in tensors if "q_proj" in name]:
            parts = [tensors.pop(name.replace("q_proj", f"{part}_proj")) for part in "qkv"]
            tensors[name.replace("self_attn.q_proj", "mixer.Wqkv")] = torch.cat(parts)
        renames = {
            r"^lm_head": f"{last}.linear",
            r"model.final_layernorm": f"{last}.ln",
            r"model.embed_tokens": f"{first}.wte",
            r"model.layers.(\d)": lambda m: (
                f"layers.{int(m[1]) + 1}" if flat else f"transformer.h.{m[1]}"
            ),
            r"input_layernorm": "ln",
            r"self_attn.dense": "mixer.out_proj",
        }
        for old, new in renames.items():
            tensors = {re.sub(old, new, name): tensor for name, tensor in tensors.items()}
        return tensors

    settings = {"vocab_size": 101, "n_embd": 48, "n_layer": 2, "n_head": 6, "n_head_kv": 2}
    settings |= {"n_inner": 72, "rotary_dim": 4, "model_type": model_type}
    rewrite(tmp_path, settings, older)
    assert_same_logits(tmp_path, oracle)


@pytest.mark.parametrize(
    ("current", "original"),
    [
        ({}, {"model_type": "RefinedWebModel", "multi_query": True, "parallel_attn": True}),
        (
            {"multi_query": False, "parallel_attn": False, "alibi": True, "bias": True},
            {"model_type": "RefinedWebModel", "alibi": True, "bias": True},
        ),
        (
            {"new_decoder_architecture": True, "num_kv_heads": 2},
            {"model_type": "RefinedWeb", "n_head_kv": 2, "parallel_attn": True},
        ),
    ],
)
def test_falcon_as_first_released(tmp_path, current, original):
    oracle = save_random_model(model(config("falcon", current)), tmp_path)
    rewrite(tmp_path, {"vocab_size": 101, "hidden_size": 48, "n_layer": 2, "n_head": 6} | original)
    assert_same_logits(tmp_path, oracle)


@pytest.mark.parametrize("name", ["mixtral", "qwen3_moe", "gemma3", "gpt_neox"])
def test_tensors_as_transformers_holds_them_in_memory(tmp_path, name):
    oracle = save_random_model(model(config(name)), tmp_path)
    rewrite(tmp_path, change=lambda _: oracle.state_dict())
    assert_same_logits(tmp_path, oracle)


@pytest.mark.parametrize("name", ["bloom", "opt", "gpt_bigcode", "qwen3_moe"])
def test_checkpoint_of_the_base_model(tmp_path, name):
    oracle = save_random_model(model(config(name, {"tie_word_embeddings": True})), tmp_path)
    rewrite(tmp_path, change=lambda _: oracle.base_model.state_dict())
    assert_same_logits(tmp_path, oracle)


@pytest.mark.parametrize("name", ["mistral3", "gemma3"])
@pytest.mark.parametrize(
    ("outer", "inner"), [(True, False), (False, True), (None, False), (False, False)]
)
def test_either_level_of_a_configuration_may_tie_the_head(tmp_path, name, outer, inner):
    """None leaves the key out, and Transformers then ties."""
    oracle = save_random_model(model(config(name, {"tie_word_embeddings": True})), tmp_path)
    settings = json.loads((path := tmp_path / "config.json").read_text())
    settings["text_config"]["tie_word_embeddings"], settings["tie_word_embeddings"] = inner, outer
    path.write_text(
        json.dumps({key: value for key, value in settings.items() if value is not None})
    )
    if outer is inner is False:
        with pytest.raises(ModelError, match=r"lacks the weight 'lm_head\.weight'"):
            tolka.Generator(tmp_path)
    else:
        assert_same_logits(tmp_path, oracle)


def test_gemma4_with_spare_keys_in_its_sharing_layers(tmp_path):
    oracle = save_random_model(model(config("gemma4_text", {"num_kv_shared_layers": 2})), tmp_path)
    spare = {f"model.layers.3.self_attn.{n}.weight": torch.ones(2) for n in ("k_proj", "k_norm")}
    rewrite(tmp_path, change=lambda tensors: tensors | spare)
    assert_same_logits(tmp_path, oracle)


def test_sliding_layers_get_a_cache_of_their_own(tmp_path):
    save_random_model(model(config("gemma3_text")), tmp_path)
    caches = build_programs(read_checkpoint(tmp_path))["decoder"].caches
    per_layer = 2 * 2 * 12
    assert {cache.window: cache.width for cache in caches} == {6: 5 * per_layer, 0: per_layer}


@pytest.mark.parametrize(
    ("name", "settings", "named"),
    [
        ("llama", {"rope_scaling": {"type": "dynamic", "factor": 2.0}}, "rope_type 'dynamic'"),
        ("llama", {"rope_scaling": {"type": "linear"}}, "factor"),
        ("llama", {"rope_scaling": {"type": "linear", "factor": 0}}, "factor"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("llama", {"is_causal": False}, "is_causal"),
        ("llama", {"hidden_act": "mish"}, "mish"),
        ("llama", {"num_hidden_layers": 10**12}, "num_hidden_layers"),
        ("llama", {"num_key_value_heads": 4}, "4 key heads"),
        ("mistral", {"sliding_window": -1}, "window -1"),
        ("mixtral", {"num_experts_per_tok": 5}, "5 of 4 experts"),
        ("qwen3", {"layer_types": ["chunked_attention"] * 2}, "layer_types"),
        ("gpt2", {"add_cross_attention": True}, "add_cross_attention"),
        ("gpt2", {"scale_attn_weights": "false"}, "scale_attn_weights"),
        ("bloom", {"slow_but_exact": True}, "slow_but_exact"),
        ("gptj", {"rotary_dim": 64}, "64 columns"),
        ("mpt", {"attn_config": {"alibi": False}}, "alibi"),
        ("mpt", {"attn_config": {"qk_ln": True}}, "qk_ln"),
        ("mpt", {"logit_scale": 0.5}, "logit_scale"),
        ("falcon", {"num_ln_in_parallel_attn": 2}, "num_ln_in_parallel_attn"),
        ("phi3", {"rope_scaling": {"type": "su", "short_factor": [], "long_factor": []}}, "short_"),
        ("gemma3_text", {"attn_logit_softcapping": 30.0}, "attn_logit_softcapping"),
        ("gemma4_text", {"num_kv_shared_layers": 3}, "num_kv_shared_layers"),
        ("gemma4_text", {"per_layer_config": {"1": {"sliding_window": 3}}}, "sliding_window"),
        ("t5gemma", {"is_encoder_decoder": False}, "is_encoder_decoder"),
    ],
)
def test_refused_by_name(name, settings, named):
    with pytest.raises(ModelError, match=named):
        describe(config(name, settings))


@pytest.mark.parametrize(("heads", "length"), [(12, 21), (4, 300)])
def test_falcon_differs_only_by_transformers_rounding_of_alibi(monkeypatch, heads, length):
    """It rounds slope times position to bfloat16, which holds neither √½ nor 257 exactly."""
    oracle = model(config("falcon", {"alibi": True, "num_attention_heads": heads}))
    with pytest.raises(AssertionError):
        check_family(oracle, lengths=[length])
    monkeypatch.setattr(torch.Tensor, "bfloat16", lambda tensor: tensor)
    check_family(oracle, lengths=[length])
