"""`embed`, and `rerank` by embeddings, against sentence-transformers."""

import json

import numpy as np
import pytest
import torch

import tiny
import tiny_decoders
import tiny_translators
import tolka
from hub import hub_folder
from tiny_encoders import TEXTS, TOKENS, model, save_with_words
from tolka.errors import ModelError

library = pytest.importorskip("sentence_transformers")
modules = pytest.importorskip("sentence_transformers.sentence_transformer.modules")
MODES = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bert")
    save_with_words(model("Bert"), folder)
    return folder


def save(base, folder, *later, **settings):
    made = library.SentenceTransformer(modules=[modules.Transformer(str(base)), *later], **settings)
    made.save(str(folder), create_model_card=False)
    return folder


def decoder(name, **changes):
    return tiny_decoders.model(tiny_decoders.config(name, changes | {"vocab_size": len(TOKENS)}))


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def check(folder, texts=TEXTS, **options):
    expected = library.SentenceTransformer(str(folder)).encode(texts, **options)
    actual = tolka.load(folder, compute_type="float32").embed(texts, **options)
    assert actual.dtype == np.float32
    np.testing.assert_allclose(actual, expected, 0, 1e-4)


@pytest.mark.parametrize("include_prompt", [True, False])
@pytest.mark.parametrize("mode", [*MODES, ("mean", "cls")], ids=str)
def test_pooling(mode, include_prompt, bert, tmp_path):
    save(bert, tmp_path, modules.Pooling(48, mode, include_prompt=include_prompt))
    check(tmp_path)
    check(tmp_path, prompt="query: ")


def test_pooling_flags_of_older_files(bert, tmp_path):
    save(bert, tmp_path, modules.Pooling(48))
    flags = {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True}
    (tmp_path / "1_Pooling/config.json").write_text(
        json.dumps(flags | {"word_embedding_dimension": 48})
    )
    check(tmp_path)


def test_layers_after_the_pooling(bert, tmp_path):
    torch.manual_seed(0)
    norm = modules.LayerNorm(20)
    for parameter in norm.parameters():
        parameter.data.normal_()
    linear = modules.Dense(20, 9, bias=False, activation_function=torch.nn.Identity())
    later = [modules.Pooling(48), modules.Dense(48, 20), norm, linear, modules.Normalize()]
    check(save(bert, tmp_path, *later))


def test_prompts_length_case_and_dimensions_from_the_files(tmp_path, caplog):
    save_with_words(model("Bert"), tmp_path / "base", do_lower_case=False)
    prompts = {"query": "query: ", "document": "the "}
    settings = {"prompts": prompts, "default_prompt_name": "query", "truncate_dim": 10}
    save(tmp_path / "base", tmp_path, modules.Pooling(48), **settings)
    edit(tmp_path / "sentence_bert_config.json", max_seq_length=9, do_lower_case=True)
    check(tmp_path)
    check(tmp_path, prompt_name="document")
    assert "Cut 1 input(s) to 9 tokens" in caplog.text


@pytest.mark.parametrize("kind", ["decoder", "untied Qwen3", "EmbeddingGemma", "T5", "ModernBert"])
def test_other_kinds_of_model(kind, tmp_path):
    made = {
        "decoder": lambda: tiny.llama(vocab_size=len(TOKENS), tie_word_embeddings=True),
        "untied Qwen3": lambda: decoder("qwen3"),
        "EmbeddingGemma": lambda: decoder("gemma3_text", use_bidirectional_attention=True),
        "T5": lambda: tiny_translators.model("T5", "EncoderModel", vocab_size=len(TOKENS)),
        "ModernBert": lambda: model("ModernBert"),
    }[kind]()
    save_with_words(made, tmp_path / "base", model_input_names=["input_ids", "attention_mask"])
    pooling = modules.Pooling(
        made.config.hidden_size, "lasttoken" if kind in ("decoder", "untied Qwen3") else "mean"
    )
    check(save(tmp_path / "base", tmp_path / "saved", pooling, modules.Normalize()))


def test_a_decoder_without_its_output_layer_only_embeds(tmp_path):
    save_with_words(decoder("qwen3"), tmp_path / "base")
    pooling = modules.Pooling(decoder("qwen3").config.hidden_size, "lasttoken")
    saved = save(tmp_path / "base", tmp_path / "saved", pooling)
    tolka.converters.TransformersConverter(str(saved)).convert(tmp_path / "converted", None, "int8")
    for folder in (saved, tmp_path / "converted"):
        assert tolka.load(folder).embed(["the dog"]).shape[0] == 1
        generator = tolka.Generator(folder)
        for method in (generator.generate_batch, generator.score_batch):
            with pytest.raises(ValueError, match="without an output layer"):
                method([["the", "dog"]])


@pytest.mark.parametrize("similarity", ["cosine", "dot", "euclidean", "manhattan"])
def test_rerank_by_embeddings(similarity, bert, tmp_path):
    prompts = {"query": "query: ", "document": "the "}
    save(bert, tmp_path, modules.Pooling(48), prompts=prompts, similarity_fn_name=similarity)
    oracle = library.SentenceTransformer(str(tmp_path))
    scores = oracle.similarity(oracle.encode_query("dog"), oracle.encode_document(TEXTS))[0]
    found = tolka.load(tmp_path, compute_type="float32").rerank("dog", TEXTS, top_k=3)
    assert [each.index for each in found] == scores.argsort(descending=True)[:3].tolist()
    assert [each.text for each in found] == [TEXTS[each.index] for each in found]
    np.testing.assert_allclose([each.score for each in found], scores.topk(3).values, 0, 1e-3)
    scores = oracle.similarity(oracle.encode("dog", prompt="a "), oracle.encode(TEXTS))[0]
    prompts = {"query_prompt": "a ", "document_prompt": ""}
    found = tolka.load(tmp_path, compute_type="float32").rerank("dog", TEXTS, top_k=3, **prompts)
    np.testing.assert_allclose([each.score for each in found], scores.topk(3).values, 0, 1e-3)


@pytest.mark.parametrize(("false_token", "opens_reply"), [(None, True), (7, False)])
def test_rerank_by_a_language_model(false_token, opens_reply, tmp_path, caplog):
    template = "{% for m in messages %}[CLS]{{ m.role }}: {{ m.content }}{% endfor %} is it"
    template += "{% if add_generation_prompt %}[SEP]{% endif %}"
    names = {"model_input_names": ["input_ids", "attention_mask"]}
    save_with_words(decoder("qwen3"), tmp_path / "base", chat_template=template, **names)
    stated = {"chat_template": {"add_generation_prompt": True}} if opens_reply else None
    first = modules.Transformer(
        str(tmp_path / "base"), transformer_task="text-generation", processing_kwargs=stated
    )
    score = library.cross_encoder.modules.LogitScore(9, false_token)
    prompts = {"prompts": {"query": "the garden"}, "default_prompt_name": "query"}
    oracle = library.CrossEncoder(modules=[first, score], **prompts)
    oracle.save(str(tmp_path), create_model_card=False)
    loaded, texts = tolka.load(tmp_path, compute_type="float32"), TEXTS[:3]
    for prompt in (None, "green"):
        found = sorted(loaded.rerank("dog", texts, query_prompt=prompt), key=lambda e: e.index)
        expected = [oracle.predict(("dog", text), prompt=prompt) for text in texts]
        np.testing.assert_allclose([each.score for each in found], expected, 0, 1e-4)
    assert "Cut" not in caplog.text
    messages = [("system", "the garden"), ("query", "dog"), ("document", "cat cat cat")]
    markup = "".join(f"[CLS]{role}: {text}" for role, text in messages) + " is it"
    limit = len(loaded.tokenizer.parse(markup)) + opens_reply
    [cut] = loaded.rerank("dog", ["cat " * 5000], max_tokens=limit)
    assert cut.score == pytest.approx(oracle.predict(("dog", "cat cat cat")), abs=1e-4)
    assert "Cut 1 input(s)" in caplog.text


def test_a_plain_encoder(bert):
    check(bert, TEXTS * 40)
    loaded = tolka.load(bert, compute_type="float32")
    states = np.array(
        loaded.model.forward_batch([loaded.tokenizer.encode("cat")]).last_hidden_state
    )
    first = states[0, 0, :5]
    vector = loaded.embed("cat", pooling="first", dimensions=5, normalize=True)
    np.testing.assert_allclose(vector, first / np.linalg.norm(first), 0, 1e-6)
    assert loaded.embed([]).shape == (0, 48)
    assert loaded.rerank("cat", []) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"truncate": False, "max_tokens": 4}, "over the limit of 4 tokens"),
        ({"max_tokens": 2}, "tokens that frame"),
        ({"max_tokens": 163}, "from 1 to 162"),
        ({"dimensions": 49}, "from 1 to 48"),
        ({"pooling": "median"}, "one of first, last"),
        ({"prompt_name": "query"}, "no prompt named 'query'"),
        ({"prompt": "a", "prompt_name": "b"}, "not both"),
    ],
)
def test_bad_options(options, message, bert):
    with pytest.raises(ValueError, match=message):
        tolka.load(bert).embed(TEXTS, **options)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("1_Pooling/config.json", {"pooling_mode": "median"}, "pooling mode 'median'"),
        ("2_Dense/config.json", {"use_residual": True}, "use_residual"),
        ("2_Dense/config.json", {"module_input_name": "token_embeddings"}, "module_input_name"),
        ("2_Dense/config.json", {"activation_function": "torch.nn.Mish"}, "Mish"),
        ("2_Dense/config.json", {"out_features": 7}, "shape"),
        ("2_Dense/config.json", {"bias": False}, "no place for: linear.bias"),
        ("sentence_bert_config.json", {"transformer_task": "fill-mask"}, "transformer_task"),
    ],
)
def test_a_module_setting_is_never_ignored(name, changes, message, bert, tmp_path):
    save(bert, tmp_path, modules.Pooling(48), modules.Dense(48, 8))
    edit(tmp_path / name, **changes)
    with pytest.raises(ModelError, match=message):
        tolka.load(tmp_path)


@pytest.mark.parametrize("kind", ["sentence_transformers.models.CNN", "their_code.Normalize"])
def test_a_module_is_never_skipped(kind, bert, tmp_path):
    save(bert, tmp_path, modules.Pooling(48))
    listed = json.loads((tmp_path / "modules.json").read_text())
    (tmp_path / "modules.json").write_text(json.dumps([*listed, {"path": "2", "type": kind}]))
    with pytest.raises(ModelError, match=kind):
        tolka.load(tmp_path)


@pytest.mark.hub
@pytest.mark.parametrize(
    "name", ["all-MiniLM-L6-v2", pytest.param("all-mpnet-base-v2", marks=pytest.mark.slow)]
)
def test_real_model(name):
    folder = hub_folder(f"sentence-transformers/{name}")
    texts = [*TEXTS, "Größe, naïve 東京!", "A long text about nothing. " * 60]
    check(folder, texts)
    exact = tolka.load(folder, compute_type="float32").embed(texts)
    assert (tolka.load(folder).embed(texts) * exact).sum(axis=1).min() > 0.995
