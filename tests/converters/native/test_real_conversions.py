"""Sizes and perplexities of real models."""

import math

import numpy as np
import pytest

import hub
import tolka
from tolka.engine import read_checkpoint
from tolka.text import load_tokenizer

pytestmark = pytest.mark.hub


def perplexity(folder, tokens, compute_type):
    windows = [tokens[start : start + 256] for start in range(0, 2048, 256)]
    scores = tolka.Generator(folder, compute_type=compute_type).score_batch(windows)
    return math.exp(-np.mean([p for score in scores for p in score.log_probs]))


@pytest.mark.parametrize(("quantization", "share"), [("int8", 0.27), ("int4", 0.19)])
def test_size(quantization, share, tmp_path):
    source = hub.hub_folder(hub.SMOL)
    tolka.converters.TransformersConverter(source).convert(tmp_path / "out", None, quantization)
    weights = {weight for _, weight in read_checkpoint(source).weights.items()}
    as_float32 = 4 * sum(math.prod(weight.shape) for weight in weights)
    size = sum(path.stat().st_size for path in (tmp_path / "out").iterdir())
    print(f"{quantization}: {size / 1e6:.1f} MB, {size / as_float32:.3f} of float32")
    assert size <= share * as_float32


@pytest.mark.slow
@pytest.mark.parametrize("name", [hub.GPT2, hub.SMOL], ids=["gpt2", "smol"])
def test_calibrated_int4_keeps_the_perplexity(name, data_file, tmp_path):
    source, lines = hub.hub_folder(name), data_file("news.en").read_text("utf-8").splitlines()
    (tmp_path / "seen.txt").write_text("\n".join(lines[300:]), "utf-8")
    tokens = load_tokenizer(read_checkpoint(source)).tokenize("\n".join(lines[:200]))
    converter = tolka.converters.TransformersConverter(source)
    converter.convert(tmp_path / "nearest", quantization="int4")
    converter.convert(tmp_path / "gptq", quantization="int4", calibration=tmp_path / "seen.txt")
    exact, int8 = (perplexity(source, tokens, kind) for kind in ("float32", "int8"))
    nearest, calibrated = (perplexity(tmp_path / n, tokens, "int4") for n in ("nearest", "gptq"))
    print(f"float32 {exact:.2f}, int8 {int8:.2f}, nearest {nearest:.2f}, GPTQ {calibrated:.2f}")
    assert calibrated <= min(1.06 * exact, 0.99 * nearest)
