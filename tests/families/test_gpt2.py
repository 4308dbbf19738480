import pytest

import tiny
from tolka.testing import check_family, check_setting_matters

SWITCHES = [
    ({"activation_function": "relu"}, {"activation_function": "gelu_new"}),
    ({"n_inner": 50}, {"n_inner": None}),
    ({"scale_attn_weights": False}, {"scale_attn_weights": True}),
    ({"scale_attn_by_inverse_layer_idx": True}, {"scale_attn_by_inverse_layer_idx": False}),
    ({"layer_norm_epsilon": 0.01}, {"layer_norm_epsilon": 1e-5}),
]


@pytest.mark.parametrize("backend", ["numpy", None])
@pytest.mark.parametrize("tied", [True, False])
def test_matches_transformers(backend, tied):
    check_family(tiny.gpt2(tie_word_embeddings=tied), backend=backend)


@pytest.mark.parametrize(("setting", "ignored"), SWITCHES, ids=str)
def test_setting(setting, ignored):
    check_family(tiny.gpt2(**setting))
    check_setting_matters(tiny.gpt2(**setting), **ignored)
