"""BERT and its relatives, on tokens."""

import json

import ctranslate2
import numpy as np
import pytest
import torch
import transformers

import tiny_decoders
import tolka
from converters.frameworks.made import piece_model
from hub import hub_folder
from tiny_encoders import FAMILIES, model, save_with_words
from tiny_translators import convert
from tolka.errors import ModelError
from tolka.testing import check_family, check_setting_matters, save_random_model

CONVERTIBLE = ["Bert", "DistilBert", "Roberta", "XLMRoberta", "Camembert"]


def thetas(full, sliding):
    bases = {"full_attention": full, "sliding_attention": sliding}
    return {kind: {"rope_type": "default", "rope_theta": base} for kind, base in bases.items()}


def rope(base, **settings):
    return {"rope_parameters": {"rope_type": "default", "rope_theta": base} | settings}


SWITCHES = [
    ("ModernBert", {"local_attention": 6}, {"sliding_window": 2}),
    ("Bert", {"hidden_act": "relu"}, {"hidden_act": "gelu"}),
    ("Bert", {"layer_norm_eps": 0.01}, {"layer_norm_eps": 1e-12}),
    ("Bert", {"type_vocab_size": 1}, {"type_vocab_size": 2}),
    ("Roberta", {"pad_token_id": 3}, {"pad_token_id": 1}),
    ("DistilBert", {"activation": "relu"}, {"activation": "gelu"}),
    ("DistilBert", {"sinusoidal_pos_embds": True}, {"n_heads": 2}),
    ("ModernBert", {"local_attention": 5}, {"local_attention": 6}),
    ("ModernBert", {"norm_bias": True}, {"norm_bias": False}),
    ("ModernBert", {"attention_bias": True}, {"attention_bias": False}),
    ("ModernBert", {"mlp_bias": True}, {"mlp_bias": False}),
    ("ModernBert", {"norm_eps": 0.01}, {"norm_eps": 1e-5}),
    ("ModernBert", {"hidden_activation": "silu"}, {"hidden_activation": "gelu"}),
    ("ModernBert", {"layer_types": ["sliding_attention"] * 4}, {"layer_types": None}),
    ("ModernBert", {"rope_parameters": thetas(50.0, 7.0)}, {"rope_parameters": thetas(7.0, 50.0)}),
    ("MPNet", {"layer_norm_eps": 0.01}, {"layer_norm_eps": 1e-12}),
    ("Electra", {"embedding_size": 48}, {"embedding_size": 128}),
    ("NomicBert", {"head_dim": 8}, {"head_dim": None}),
    ("NomicBert", {"hidden_act": "gelu"}, {"hidden_act": "silu"}),
    *[(name, rope(50.0), {"rope_parameters": None}) for name in ("NomicBert", "Gte", "EuroBert")],
    ("Gte", rope(50.0, rope_type="linear", factor=1.5), rope(50.0)),
    ("Gte", {"type_vocab_size": 0}, {"type_vocab_size": 1}),
    ("EuroBert", {"attention_bias": True, "mlp_bias": True}, {"mlp_bias": False}),
    ("DebertaV2", {"max_relative_positions": 12}, {"max_relative_positions": -1}),
    ("DebertaV2", {"position_buckets": -1, "max_relative_positions": 8}, {"position_buckets": 8}),
    ("DebertaV2", {"pos_att_type": ["c2p"]}, {"pos_att_type": ["p2c"]}),
    ("DebertaV2", {"pos_att_type": ["p2c"], "share_att_key": False}, {"share_att_key": True}),
    ("DebertaV2", {"share_att_key": False, "norm_rel_ebd": "none"}, {"norm_rel_ebd": "layer_norm"}),
    ("DebertaV2", {"relative_attention": False, "norm_rel_ebd": ""}, {"pos_att_type": None}),
    ("DebertaV2", {"position_biased_input": True}, {"position_biased_input": False}),
    ("DebertaV2", {"type_vocab_size": 2}, {"type_vocab_size": 0}),
    ("DebertaV2", {"conv_kernel_size": 3, "conv_act": "gelu"}, {"conv_act": "tanh"}),
]


def rewrite_config(folder, without=(), **changes):
    config = json.loads((folder / "config.json").read_text())
    kept = {key: value for key, value in config.items() if key not in without}
    (folder / "config.json").write_text(json.dumps(kept | changes))


def hidden_states(folder, ids):
    output = tolka.Encoder(folder, compute_type="float32").forward_batch([ids])
    return np.array(output.last_hidden_state)


@pytest.mark.parametrize("backend", ["numpy", None])
@pytest.mark.parametrize("name", FAMILIES)
def test_matches_transformers(name, backend):
    check_family(model(name), backend=backend, lengths=(7, 1, 150))


@pytest.mark.parametrize(
    ("name", "head"),
    [
        *[(name, "ForMaskedLM") for name in ("Bert", "DistilBert", "Roberta", "ModernBert")],
        *[(name, "ForMaskedLM") for name in ("MPNet", "Electra", "NomicBert", "Gte", "EuroBert")],
        ("Electra", "ForPreTraining"),
        ("DebertaV2", "ForMaskedLM"),
    ],
)
def test_the_encoder_under_another_head(name, head):
    check_family(model(name, head))


@pytest.mark.parametrize(("name", "setting", "ignored"), SWITCHES, ids=str)
def test_setting(name, setting, ignored):
    check_setting_matters(model(name, **setting), **ignored)


@pytest.mark.parametrize(
    ("other", "message"),
    [({"unused": 1}, "same results"), ({"hidden_act": "mish"}, "does not load")],
)
def test_a_setting_must_be_shown_to_matter(other, message):
    with pytest.raises(AssertionError, match=message):
        check_setting_matters(model("Bert"), **other)


def test_a_model_that_is_wrong_shows_no_setting_to_matter():
    made = model("Bert")
    made.embeddings.LayerNorm.eps = 0.01
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        check_setting_matters(made, hidden_act="relu")


def test_deberta_with_its_real_buckets_and_past_their_reach():
    made = model("DebertaV2", position_buckets=256, max_position_embeddings=512)
    check_family(made, lengths=(49, 600))


@pytest.mark.parametrize("heads", [1, 3, 8])
def test_deberta_gives_the_same_bits_in_any_batch(heads, tmp_path):
    save_random_model(model("DebertaV2", hidden_size=72, num_attention_heads=heads), tmp_path)
    random = np.random.default_rng(heads)
    batch = [random.integers(4, 60, length).tolist() for length in (97, 1, 48, 5, 49)]

    def states(sequences, **options):
        encoder = tolka.Encoder(tmp_path, compute_type="float32", **options)
        found = np.array(encoder.forward_batch(sequences).last_hidden_state)
        return np.concatenate(
            [rows[: len(ids)] for rows, ids in zip(found, sequences, strict=True)]
        )

    together = states(batch, intra_threads=3)
    np.testing.assert_allclose(together, states(batch, backend="numpy"), 0, 1e-4)
    alone = [states([ids], intra_threads=1) for ids in batch]
    np.testing.assert_array_equal(together, np.concatenate(alone))


def test_deberta_is_not_read_without_its_frame(tmp_path):
    save_random_model(model("DebertaV2"), tmp_path)
    (tmp_path / "tokenizer.json").unlink()
    (tmp_path / "spm.model").write_bytes(piece_model()[0])
    with pytest.raises(ModelError, match=r"lacks tokenizer\.json"):
        tolka.load(tmp_path)


def test_nomic_bert_as_its_authors_spell_it():
    config = {"model_type": "nomic_bert", "vocab_size": 70, "activation_function": "swiglu"}
    config |= {"n_embd": 48, "n_head": 4, "n_layer": 2, "n_inner": 56}
    config |= {"rotary_emb_base": 50, "layer_norm_epsilon": 0.01}
    made = model("NomicBert", vocab_size=70, layer_norm_eps=0.01, **rope(50.0))
    check_family(made, config=config)


@pytest.mark.parametrize(
    "scaling",
    [
        {"rope_theta": 50, "rope_scaling": {"type": "ntk", "factor": 8.0}},
        rope(50.0, rope_type="ntk", type="ntk", factor=8.0),
    ],
    ids=["published", "saved again by Transformers 5"],
)
def test_gte_as_its_authors_spell_it(scaling):
    made = model("Gte", **rope(400.0, rope_type="linear", factor=8 ** (2 / 12)))
    old = {"model_type": "new", "rope_parameters": None, "position_embedding_type": "rope"}
    check_family(made, config=made.config.to_dict() | old | scaling)


@pytest.mark.parametrize("window", [6, 7])
def test_embedding_gemma(window, tmp_path):
    changes = {"use_bidirectional_attention": True, "sliding_window": window}
    config = tiny_decoders.config("gemma3_text", changes)
    check_family(tiny_decoders.model(config).model, config=config)
    save_random_model(tiny_decoders.model(config).model, tmp_path)
    ids = list(range(5, 30))
    reloaded = transformers.AutoModel.from_pretrained(tmp_path)(torch.tensor([ids]))[0]
    np.testing.assert_allclose(hidden_states(tmp_path, ids), reloaded.detach(), 0, 1e-4)


@pytest.mark.parametrize("local", [7.0, None])
def test_modernbert_from_transformers_4(local, tmp_path):
    kinds = ["full_attention", "sliding_attention"] * 2
    made = model("ModernBert", layer_types=kinds, rope_parameters=thetas(50.0, local or 50.0))
    save_random_model(made, tmp_path)
    old = {"global_attn_every_n_layers": 2, "global_rope_theta": 50.0, "local_rope_theta": local}
    rewrite_config(tmp_path, ["layer_types", "rope_parameters"], **old)
    ids = list(range(5, 30))
    expected = made(torch.tensor([ids])).last_hidden_state.detach()
    np.testing.assert_allclose(hidden_states(tmp_path, ids), expected, 0, 1e-4)


@pytest.mark.parametrize(
    ("key", "value"),
    [("position_embedding_type", "relative_key"), ("is_decoder", True), ("hidden_act", "mish")],
)
def test_a_setting_that_is_not_implemented_is_named(key, value, tmp_path):
    save_random_model(model("Bert"), tmp_path)
    rewrite_config(tmp_path, **{key: value})
    with pytest.raises(ModelError, match=f"Unsupported model.*{value}"):
        tolka.Encoder(tmp_path)


@pytest.mark.parametrize("name", CONVERTIBLE)
def test_both_folders_encode_as_ctranslate2_does(name, tmp_path):
    converted = convert(save_with_words(model(name), tmp_path)[0], tmp_path)
    tokens = [["[CLS]", "the", "not a token", "[SEP]", "cat", "[SEP]"]]
    options = {} if name == "DistilBert" else {"token_type_ids": [[0, 0, 0, 0, 1, 1]]}
    expected = ctranslate2.Encoder(converted).forward_batch(tokens, **options)
    for folder in (tmp_path, converted):
        actual = tolka.Encoder(folder, compute_type="float32").forward_batch(tokens, **options)
        np.testing.assert_allclose(actual.last_hidden_state, expected.last_hidden_state, 0, 1e-4)
        if expected.pooler_output is not None:
            np.testing.assert_allclose(actual.pooler_output, expected.pooler_output, 0, 1e-4)


@pytest.mark.hub
@pytest.mark.parametrize(
    "name",
    [
        "google-bert/bert-base-uncased",
        pytest.param("FacebookAI/xlm-roberta-base", marks=pytest.mark.slow),
        pytest.param("FacebookAI/roberta-base", marks=pytest.mark.slow),
        pytest.param("answerdotai/ModernBERT-base", marks=pytest.mark.slow),
    ],
)
def test_real_model(name):
    folder = hub_folder(name)
    text = "The house is small, aber der Garten ist grün. " * 7
    ids = transformers.AutoTokenizer.from_pretrained(folder)(text).input_ids
    # On ModernBERT's outlier channels, Transformers' own float32 rounding reaches 1e-2.
    dtype = torch.float64 if "Modern" in name else torch.float32
    with torch.no_grad():
        expected = transformers.AutoModel.from_pretrained(folder, dtype=dtype)(torch.tensor([ids]))[
            0
        ]
    loaded = tolka.load(folder, compute_type="float32")
    assert loaded.tokenizer.encode(text) == ids
    actual = loaded.model.forward_batch([ids]).last_hidden_state
    np.testing.assert_allclose(actual, expected, 0, 1e-3)
