"""NLLB-MoE, against Transformers with its choice of experts put right."""

import numpy as np
import pytest
import torch

import tolka
from tiny_translators import model
from tolka.engine import Engine, Placement, read_checkpoint
from tolka.testing import (
    check_family,
    check_setting_matters,
    save_random_model,
    step_by_step_logits,
)

SPARSE = {"num_experts": 5, "encoder_sparse_step": 2, "decoder_sparse_step": 1}


def nllb_moe(**changes):
    """Transformers 5 runs the first two experts, whichever its router chose. Version 4 did not."""

    def mix(block, arguments, output):
        x = arguments[0]
        shares, chosen = block.router.classifier(x).topk(2)
        every = torch.stack([expert(x) for expert in block.experts.values()], -2)
        both = every.take_along_dim(chosen[..., None], -2) * shares.softmax(-1)[..., None]
        return both.sum(-2) * (1 - made.config.moe_token_dropout)

    made = model("NllbMoe", **SPARSE | changes)
    for module in made.modules():
        if hasattr(module, "experts"):
            module.register_forward_hook(mix)
    return made


@pytest.mark.parametrize("backend", ["numpy", None])
def test_matches_transformers(backend):
    check_family(nllb_moe(), backend=backend)


@pytest.mark.parametrize(
    ("setting", "ignored"),
    [
        ({"moe_token_dropout": 0.0, "router_bias": True}, {"moe_token_dropout": 0.2}),
        ({"encoder_sparse_step": 0}, {"encoder_sparse_step": 2}),
        ({"decoder_sparse_step": 2}, {"decoder_sparse_step": 1}),
    ],
    ids=str,
)
def test_setting(setting, ignored):
    check_setting_matters(nllb_moe(**setting), **ignored)


@pytest.mark.parametrize(("kind", "limit"), [("int8", 0.02), ("int4", 0.2)])
def test_it_stays_close_when_quantized(tmp_path, kind, limit):
    def logits(folder, kind):
        engine = Engine(read_checkpoint(folder), Placement(compute_type=kind))
        return step_by_step_logits(engine, [range(5, 35)], [range(9, 29)], prompt=30)[0]

    source, converted = tmp_path / "source", tmp_path / "converted"
    save_random_model(nllb_moe(d_model=192), source)
    tolka.converters.TransformersConverter(source).convert(
        converted, quantization=kind, verify=False
    )
    exact = logits(source, "float32")
    for folder in (source, converted) if kind == "int8" else [converted]:
        # The median, because rounding may send a token to another expert.
        assert 0 < np.median(np.abs(logits(folder, kind) - exact)) < limit * exact.std()
