"""NLLB-MoE, whose experts have biases and no gate.

The op for experts has gates and no biases. Some constant columns beside its input bridge the two,
so that the experts run natively on every backend: a bias becomes their weights, and one gate that
all experts share turns them into ones.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from tolka.errors import ModelError
from tolka.program import Value
from tolka.spec import FeedForward
from tolka.weights import Computed, Weight, constant
from tolka_models._template import checked_count
from tolka_models.families.bart import M2M100
from tolka_models.transformer import Blocks
from tolka_models.transformer.parts import Floats

# A whole block of int8's rotation, which gathers it into one value of an activation's usual size.
_COLUMNS, _CONSTANT = 64, 0.25
_SHARE = 1 / (_COLUMNS * _CONSTANT)
"""The weight of each such column in a sum of 1."""


class NllbMoeBlocks(Blocks):
    def mixture(self, x: Value, routed_by: Value, name: str, spec: FeedForward) -> Value:
        assert spec.experts
        builder, take, count = self.builder, self.weights.take, spec.experts.count
        inner, outer = spec.width + _COLUMNS, x.width + _COLUMNS
        has_bias = f"{name}.router.bias" in self.weights
        routing = self.dense(routed_by, f"{name}.router", count, bias=has_bias, quantize=False)
        zeros = constant("zeros", np.zeros((_COLUMNS, count)))
        values = constant("constant columns", np.full(_COLUMNS, _CONSTANT))
        wide = builder.concatenate([x, builder.linear(routing, zeros, values, quantize=False)])
        gate = take(f"{name}.gate.weight", inner, outer)
        experts = [
            (
                take(f"{e}.input.weight", inner, outer),
                gate,
                take(f"{e}.output.weight", outer, inner),
            )
            for e in (f"{name}.experts.{index}" for index in range(count))
        ]
        mixed = builder.experts(
            wide, routing, experts, activation=spec.activation, active=2, renormalize=True
        )
        return mixed.columns(0, x.width)


class NllbMoe(M2M100):
    blocks = NllbMoeBlocks

    def configure(self, config: dict[str, Any], tensors: Mapping[str, Weight]) -> dict[str, Any]:
        values = super().configure(config, tensors)
        for stack in ("encoder", "decoder"):
            step = config[f"{stack}_sparse_step"]
            layers = range(checked_count(config[f"{stack}_layers"], f"{stack}_layers"))
            values[f"{stack}_sparse"] = [step > 0 and (i + 1) % step == 0 for i in layers]
        # The share of tokens that training dropped scales the experts' outputs instead.
        return values | {"expert_scale": 1 - config["moe_token_dropout"]}

    def prepare(self, values: dict[str, Any], tensors: dict[str, Weight]) -> dict[str, Weight]:
        for name in list(tensors):
            if match := re.fullmatch(r"(.*\.expert_\d+\.fc([12]))\.weight", name):
                weight, bias = tensors[name], tensors.pop(f"{match[1]}.bias", None)
                if not bias or len(weight.shape) != 2 or bias.shape != weight.shape[:1]:
                    raise ModelError(f"The model is incomplete: it lacks a bias that fits {weight}")
                # The constants pass through the first layer, to be there for the second's bias.
                scale, passed = (
                    (1, 1 / _COLUMNS) if match[2] == "1" else (values["expert_scale"], 0)
                )
                shape = [size + _COLUMNS for size in weight.shape]
                tensors[name] = Computed(
                    name, shape, partial(_widened, weight, bias, scale, passed)
                )
                if name.endswith(".expert_0.fc1.weight"):
                    # As one of the checkpoint's weights, it is quantized as the experts are.
                    gate = name.replace("expert_0.fc1", "gate")
                    tensors[gate] = Computed(gate, shape, partial(_gate, shape))
        return tensors


def _gate(shape: list[int]) -> Floats:
    matrix = np.zeros(shape, np.float32)
    matrix[:, -_COLUMNS:] = _SHARE
    return matrix


def _widened(weight: Weight, bias: Weight, scale: float, passed: float) -> Floats:
    matrix = np.pad(scale * weight.array(), (0, _COLUMNS))
    matrix[:-_COLUMNS, -_COLUMNS:] = scale * _SHARE * bias.array()[:, None]
    matrix[-_COLUMNS:, -_COLUMNS:] = passed
    return matrix
