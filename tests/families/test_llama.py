import pytest

import tiny
from tolka.testing import check_family, check_setting_matters

PLAIN_ROPE = {"rope_parameters": {"rope_type": "default", "rope_theta": 10000.0}}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 16,
}
SWITCHES = [
    ({"attention_bias": True}, {"attention_bias": False}),
    ({"mlp_bias": True}, {"mlp_bias": False}),
    ({"head_dim": 20}, {"head_dim": None}),
    ({"num_key_value_heads": 1}, {"num_key_value_heads": None}),
    ({"hidden_act": "gelu"}, {"hidden_act": "silu"}),
    ({"rms_norm_eps": 0.01}, {"rms_norm_eps": 1e-6}),
    ({"tie_word_embeddings": True}, {"tie_word_embeddings": False}),
    ({"rope_parameters": {"rope_type": "default", "rope_theta": 50.0}}, PLAIN_ROPE),
    ({"rope_parameters": {"rope_type": "linear", "factor": 3.0}}, PLAIN_ROPE),
    ({"rope_parameters": LLAMA3_ROPE}, PLAIN_ROPE),
]


@pytest.mark.parametrize("backend", ["numpy", None])
def test_matches_transformers(backend):
    check_family(tiny.llama(), backend=backend)


@pytest.mark.parametrize(("setting", "ignored"), SWITCHES, ids=str)
def test_setting(setting, ignored):
    check_family(tiny.llama(**setting))
    check_setting_matters(tiny.llama(**setting), **ignored)
