"""An output layer whose input lies mostly along a few directions, as in GPT-2 and Pythia."""

import numpy as np
import pytest
import torch

import tiny
import tolka
from converters.native.tools import IDS, convert, logits, weights
from tolka.program import ops
from tolka.testing import save_random_model
from tolka_models.transformer import outliers


@pytest.fixture(scope="module", params=["gains", "bias"])
def model(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("outliers")
    oracle = save_random_model(tiny.gpt2(n_embd=64), folder)
    with torch.no_grad():
        if request.param == "gains":
            oracle.transformer.ln_f.weight[[3, 40]] *= 60
            oracle.transformer.wte.weight[:, [3, 40]] /= 60
        else:
            oracle.transformer.ln_f.bias += 20
        oracle.save_pretrained(folder)
        return folder, oracle.double()(torch.tensor([IDS])).logits[0].numpy()


def noise(found, expected):
    return np.std(found - expected)


@pytest.mark.parametrize("backend", ["cpu", "numpy"])
def test_float32_is_unchanged(model, backend):
    folder, expected = model
    np.testing.assert_allclose(logits(folder, "float32", backend), expected, rtol=0, atol=1e-4)


def test_int8_loses_most_of_its_noise(model, monkeypatch):
    folder, expected = model
    kept = noise(logits(folder, "int8"), expected)
    monkeypatch.setattr(outliers, "_LEAST_LENGTH", np.inf)
    assert kept < noise(logits(folder, "int8"), expected) / 3


@pytest.mark.parametrize("quantization", ["int8", "int8_float16"])
def test_a_converted_model_keeps_the_exact_part(model, quantization, tmp_path):
    folder, expected = model
    once = convert(folder, tmp_path / "once", quantization, verify=False)
    twice = convert(once, tmp_path / "twice", quantization, verify=False)
    for stored in (once, twice):
        assert weights(stored)["head.outlier_logits.weight"].encoding == "float32"
        assert noise(logits(stored), expected) < 1.5 * noise(logits(folder, "int8"), expected)


def test_an_even_norm_costs_no_second_product(tmp_path):
    save_random_model(tiny.gpt2(), tmp_path / "source")
    assert "head.outlier_logits.weight" not in weights(
        convert(tmp_path / "source", tmp_path / "out", "int8", verify=False)
    )


@pytest.mark.parametrize(("compute_type", "is_split"), [("float32", False), ("int8", True)])
def test_only_rounded_products_need_it(model, compute_type, is_split):
    decoder = tolka.Generator(model[0], compute_type=compute_type).engine.programs["decoder"]
    names = {op.weight.weight.name for op in decoder.ops if isinstance(op, ops.Linear)}
    assert names.issuperset(outliers.EXACT_WEIGHTS) == is_split
