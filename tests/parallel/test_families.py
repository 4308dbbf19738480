"""Every family's shards against its whole model."""

import math
from functools import partial

import numpy as np
import pytest

import tiny
import tiny_decoders
import tiny_encoders
import tiny_translators
import tolka
from hub import GPT2, SMOL, hub_folder
from parallel.thread_ranks import on_ranks
from speech import speech_models
from tolka.engine import read_checkpoint
from tolka.program import Matrix, ops
from tolka.testing import save_random_model, step_by_step_logits

SEQUENCES = [[5, 9, 4, 17, 11, 6, 13, 40, 8], [7], list(range(10, 31))]
EXPERTS = {"enable_moe_block": True, "num_experts": 4, "moe_intermediate_size": 20}
GEMMA4 = EXPERTS | {"top_k_experts": 2, "num_kv_shared_layers": 2, "attention_k_eq_v": True}


def decoder(name, **changes):
    return lambda: tiny_decoders.model(tiny_decoders.config(name, changes))


def translator(name):
    return lambda: tiny_translators.model(name)


def encoder(name):
    return lambda: tiny_encoders.model(name)


TRANSLATORS = ["Bart", "MBart", "M2M100", "Pegasus", "Marian", "T5", "MT5", "UMT5"]
ENCODERS = tiny_encoders.FAMILIES
MODELS = {
    **{name: decoder(name) for name in tiny_decoders.CONFIGS},
    **{name: translator(name) for name in TRANSLATORS},
    **{name: encoder(name) for name in ENCODERS},
    "gpt_neox": decoder("gpt_neox", num_attention_heads=6),
    "gemma4 with shared keys and experts": decoder("gemma4_text", **GEMMA4),
    "mpt with clipping": decoder("mpt", attn_config={"clip_qkv": 1.0}),
    "phi with head norms": decoder("phi", qk_layernorm=True),
}
QUICK = ["bloom", "falcon", "qwen3", "UMT5", "ModernBert", "gemma4 with shared keys and experts"]


def results(folder, split, **options):
    spec = read_checkpoint(folder).spec
    kind = (
        tolka.Encoder if not spec.decoder else tolka.Translator if spec.encoder else tolka.Generator
    )
    options = {"compute_type": "float32", "intra_threads": 1} | options
    model = kind(folder, tensor_parallel=split, **options)
    if kind is tolka.Encoder:
        return np.asarray(model.forward_batch(SEQUENCES).last_hidden_state), model
    sources = SEQUENCES[::-1] if spec.encoder else None
    return np.concatenate(step_by_step_logits(model.engine, SEQUENCES, sources, prompt=5)), model


def count(model, kind):
    return sum(isinstance(op, kind) for each in model.engine.programs.values() for op in each.ops)


def matrices(model):
    found = {item for each in model.engine.programs.values() for item in each.weights}
    return [item for item in found if isinstance(item, Matrix)]


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize(
    "name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.slow) for n in MODELS]
)
def test_shards_have_the_results_of_the_whole(tmp_path, name):
    save_random_model(MODELS[name](), tmp_path)
    expected, _ = results(tmp_path, False)
    for found, model in on_ranks(2, lambda _: results(tmp_path, True)):
        np.testing.assert_allclose(found, expected, atol=1e-4)
        # Each attention and each feed-forward network is split.
        spec = model.engine.checkpoint.spec
        layers = sum(len(stack.layers) for stack in (spec.encoder, spec.decoder) if stack)
        assert count(model, ops.AllReduce) >= count(model, ops.Attention) + layers


@pytest.mark.parametrize("make", [speech_models.wav2vec2, speech_models.wav2vec2_bert])
def test_speech_encoders(tmp_path, make):
    speech_models.save_ctc(make(vocab_size=len(speech_models.LETTERS)), tmp_path)
    is_bert = make is speech_models.wav2vec2_bert
    kind = tolka.models.Wav2Vec2Bert if is_bert else tolka.models.Wav2Vec2
    features = speech_models.noise(2, 30, 160) if is_bert else speech_models.noise(2, 1, 4000)

    def encode(ranks):
        model = kind(tmp_path, compute_type="float32", tensor_parallel=bool(ranks))
        return np.asarray(model.encode(features)), count(model, ops.AllReduce)

    for found, sums in on_ranks(2, encode):
        np.testing.assert_allclose(found, encode(None)[0], atol=1e-4)
        assert sums >= 4


@pytest.mark.parametrize(("size", "key_heads", "backend"), [(4, 2, "cpu"), (3, 6, "numpy")])
def test_more_ranks_and_ranks_that_share_a_key_head(tmp_path, size, key_heads, backend):
    save_random_model(tiny.llama(num_attention_heads=12, num_key_value_heads=key_heads), tmp_path)
    expected, _ = results(tmp_path, False)
    for found, model in on_ranks(size, lambda _: results(tmp_path, True, backend=backend)):
        np.testing.assert_allclose(found, expected, atol=1e-4)
        [cache] = model.engine.programs["decoder"].caches
        assert cache.width == 2 * 2 * 4 * math.ceil(key_heads / size)


@pytest.mark.parametrize("stored", ["bfloat16", "int16", "int8", "int4"])
@pytest.mark.parametrize("width", [128, 96], ids=["between blocks", "inside a block"])
def test_converted_weights_and_their_cache(tmp_path, stored, width):
    sizes = {"hidden_size": width, "intermediate_size": 200, "num_attention_heads": 4}
    save_random_model(tiny.llama(**sizes), tmp_path / "source")
    folder = tmp_path / "converted"
    tolka.converters.TransformersConverter(tmp_path / "source").convert(folder, quantization=stored)
    exact, _ = results(folder, False)
    whole, _ = results(folder, False, compute_type="default")
    for found, _ in on_ranks(2, lambda _: results(folder, True)):
        np.testing.assert_allclose(found, exact, atol=1e-4)
    first, again = (
        on_ranks(2, lambda _: results(folder, True, compute_type="default")) for _ in range(2)
    )
    np.testing.assert_array_equal(first[1][0], again[1][0])
    assert error(first[1][0], exact) < 1.3 * error(whole, exact) + 1e-4
    if width == 128:
        assert {m.weight.encoding for m in matrices(first[1][1]) if "layers" in m.weight.name} == {
            stored
        }


@pytest.mark.hub
@pytest.mark.slow
@pytest.mark.parametrize(("name", "size", "limit"), [(SMOL, 3, 1.01), (GPT2, 2, 1.01)])
def test_int8_keeps_the_perplexity(data_file, name, size, limit):
    import transformers

    text = " ".join(data_file("news.en").read_text("utf-8").splitlines()[:200])
    tokens = transformers.AutoTokenizer.from_pretrained(hub_folder(name)).tokenize(text)
    windows = [tokens[start : start + 256] for start in range(0, 2048, 256)]

    def perplexity(**options):
        scored = tolka.Generator(hub_folder(name), intra_threads=1, **options).score_batch(windows)
        return np.exp(-np.mean([result.log_probs for result in scored]))

    split = on_ranks(size, lambda _: perplexity(compute_type="int8", tensor_parallel=True))
    exact = perplexity(compute_type="float32")
    print(f"{name}: {split[0]:.2f} in int8 on {size} ranks, {exact:.2f} in float32")
    assert 1 / limit < split[0] / exact < limit


def test_an_output_layer_with_outliers_sums_no_logits_over_ranks(tmp_path):
    def sums(bias):
        oracle = save_random_model(tiny.gpt2(), folder := tmp_path / str(bias))
        oracle.transformer.ln_f.bias.data += bias
        oracle.save_pretrained(folder)
        load = partial(tolka.Generator, folder, tensor_parallel=True)
        return on_ranks(2, lambda _: count(load(), ops.AllReduce))

    assert sums(20) == sums(0)
