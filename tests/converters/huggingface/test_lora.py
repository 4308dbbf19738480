"""LoRA adapters give what PEFT gives with the adapter attached."""

import json

import numpy as np
import pytest
import torch
import transformers

import tiny
import tiny_decoders
import tiny_encoders
import tolka
from models import test_qwen3_next
from tolka.engine import Engine, Placement, read_checkpoint
from tolka.errors import ModelError
from tolka.testing import save_random_model, step_by_step_logits

peft = pytest.importorskip("peft")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
IDS = [5, 9, 33, 7, 61]
EVERY = {"target_modules": "all-linear"}


def adapt(base, folder, **settings):
    """Save a random adapter in `folder / "adapter"`, for the model in `folder / "base"`."""
    adapted = peft.get_peft_model(base, peft.LoraConfig(**{"r": 4, "lora_alpha": 6} | settings))
    generator = torch.Generator().manual_seed(1)
    for parameter in adapted.parameters():
        if parameter.requires_grad:
            parameter.data += 0.1 * torch.randn(parameter.shape, generator=generator)
    adapted.peft_config["default"].base_model_name_or_path = str(folder / "base")
    adapted.eval().save_pretrained(folder / "adapter")
    return adapted


def edit(folder, **changes):
    path = folder / "adapter/adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def check(adapted, folder):
    sources = [IDS[::-1]] if adapted.config.is_encoder_decoder else None
    inputs = {"input_ids": torch.tensor(sources or [IDS])}
    inputs |= {"decoder_input_ids": torch.tensor([IDS])} if sources else {}
    engine = Engine(read_checkpoint(folder / "adapter"), Placement(compute_type="float32"))
    expected = adapted(**inputs).logits[0].detach()
    np.testing.assert_allclose(step_by_step_logits(engine, [IDS], sources)[0], expected, 0, 1e-4)


def tied_llama():
    return tiny.llama(tie_word_embeddings=True)


def gemma3():
    return tiny_decoders.model(tiny_decoders.config("gemma3"))


def mistral3():
    return tiny_decoders.model(tiny_decoders.config("mistral3", {"tie_word_embeddings": False}))


def biased_llama():
    return tiny.llama(attention_bias=True)


@pytest.mark.parametrize(
    ("make", "settings"),
    [
        (tiny.llama, {}),
        (tiny.llama, EVERY | {"use_rslora": True}),
        (tiny.llama, EVERY | {"use_dora": True}),
        (
            tiny.llama,
            {"rank_pattern": {"v_proj": 2}, "alpha_pattern": {r"1\.self_attn.q_proj": 20}},
        ),
        (tiny.llama, {"modules_to_save": ["norm", "lm_head"]}),
        (biased_llama, {"bias": "all"}),
        (biased_llama, {"lora_bias": True}),
        (tied_llama, {"target_modules": ["embed_tokens"]}),
        (tied_llama, {"target_modules": ["embed_tokens"], "use_dora": True}),
        (tied_llama, {"target_modules": ["embed_tokens"], "ensure_weight_tying": True}),
        (tied_llama, {"target_modules": ["lm_head"]}),
        (tied_llama, {"modules_to_save": ["embed_tokens"]}),
        (tied_llama, {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}),
        (tiny.gpt2, {"target_modules": ["c_attn", "c_proj", "lm_head"]}),
        (tiny.gpt2, EVERY | {"use_dora": True}),
        (tiny.t5, EVERY),
        (gemma3, EVERY),
        (gemma3, {"target_modules": ["embed_tokens"]}),
        (gemma3, {"target_modules": ["lm_head"]}),
        (mistral3, EVERY | {"modules_to_save": ["lm_head", "embed_tokens"]}),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_matches_peft(make, settings, tmp_path):
    check(adapt(save_random_model(make(), tmp_path / "base"), tmp_path, **settings), tmp_path)


def test_an_adapter_of_the_text_model_alone(tmp_path):
    save_random_model(test_qwen3_next.tiny("images"), tmp_path / "base")
    base = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "base")
    check(adapt(base, tmp_path, **EVERY), tmp_path)


def test_a_base_beside_the_adapter_and_without_a_prefix(tmp_path):
    base = save_random_model(tiny.gpt2(), tmp_path / "base")
    base.transformer.save_pretrained(tmp_path / "base")
    adapted = adapt(base, tmp_path)
    edit(tmp_path, base_model_name_or_path="../base")
    check(adapted, tmp_path)
    assert tolka.load(tmp_path / "adapter").tokenizer.encode("t5 t9") == [5, 9]


@pytest.mark.parametrize("name", ["Bert", "DistilBert", "Roberta", "ModernBert"])
def test_an_adapter_with_a_classification_head(name, tmp_path):
    head = "ForPreTraining" if name == "Bert" else "ForMaskedLM"
    _, tokenizer = tiny_encoders.save_with_words(tiny_encoders.model(name, head), tmp_path / "base")
    base = transformers.AutoModelForSequenceClassification.from_pretrained(
        tmp_path / "base", num_labels=3
    )
    targets = ["query", "q_lin", "Wqkv"]
    adapted = adapt(base, tmp_path, task_type="SEQ_CLS", target_modules=targets)
    expected = adapted(tokenizer("the cat", return_tensors="pt").input_ids).logits[0].detach()
    actual = tolka.load(tmp_path / "adapter", compute_type="float32").logits("the cat")
    np.testing.assert_allclose(actual, expected, 0, 1e-4)


def test_an_adapter_with_a_head_that_answers(tmp_path):
    made = tiny_encoders.model("Bert", "ForMaskedLM")
    _, tokenizer = tiny_encoders.save_with_words(made, tmp_path / "base")
    base = transformers.AutoModelForQuestionAnswering.from_pretrained(tmp_path / "base")
    adapted = adapt(base, tmp_path, task_type="QUESTION_ANS")
    adapted.merge_and_unload().save_pretrained(tmp_path / "merged")
    tokenizer.save_pretrained(tmp_path / "merged")
    found, expected = (
        tolka.load(tmp_path / name, compute_type="float32").answer(
            "cat", "the dog is small", top_k=3
        )
        for name in ("adapter", "merged")
    )
    assert [each.text for each in found] == [each.text for each in expected]
    np.testing.assert_allclose([a.score for a in found], [a.score for a in expected], 1e-3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"peft_type": "IA3"}, "peft_type"),
        ({"init_lora_weights": "pissa"}, "init_lora_weights"),
        ({"layer_replication": [[0, 2], [1, 2]]}, "layer_replication"),
        ({"alora_invocation_tokens": [5]}, "alora_invocation_tokens"),
        ({"a_key_of_the_future": True}, "a_key_of_the_future"),
        ({"use_dora": True}, "use_dora"),
        ({"lora_alpha": "much"}, "lora_alpha"),
        ({"base_model_name_or_path": None}, "names no base model"),
        ({"base_model_name_or_path": "gone"}, "needs its base.*base_model_name_or_path"),
    ],
)
def test_a_setting_that_cannot_be_honoured(changes, message, tmp_path):
    adapt(save_random_model(tiny.llama(), tmp_path / "base"), tmp_path)
    edit(tmp_path, **changes)
    with pytest.raises(ModelError, match=message):
        read_checkpoint(tmp_path / "adapter")


@pytest.mark.parametrize("other", [{"hidden_size": 96}, {"num_hidden_layers": 1}])
def test_an_adapter_of_another_model(other, tmp_path):
    adapt(tiny.llama(), tmp_path)
    save_random_model(tiny.llama(**other), tmp_path / "base")
    with pytest.raises(ModelError, match="does not fit"):
        read_checkpoint(tmp_path / "adapter")
