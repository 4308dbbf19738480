"""Which encoding each weight gets. The model's programs say what a weight is used for."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import cast

from tolka.checkpoint import Checkpoint
from tolka.program import Matrix, Program, ops
from tolka.weights import Encoding, Weight, WeightSet
from tolka_models.transformer.outliers import EXACT_WEIGHTS


def build(checkpoint: Checkpoint) -> Mapping[str, Program]:
    programs = checkpoint.family.build(checkpoint.spec, checkpoint.weights)
    checkpoint.weights.check_all_taken()
    return programs


def with_outliers(checkpoint: Checkpoint) -> Checkpoint:
    """Add the float32 part that the family derives from the head, before that is rounded."""
    weights = dict(checkpoint.weights.items())
    for op in (op for program in build(checkpoint).values() for op in program.ops):
        if isinstance(op, ops.Linear) and op.weight.weight.name in EXACT_WEIGHTS:
            weights.setdefault(op.weight.weight.name, op.weight.weight)
    return replace(checkpoint, weights=WeightSet(weights))


def saved_type(checkpoint: Checkpoint, quantization: str | None) -> str:
    if quantization != "int8":
        return quantization or checkpoint.saved_type
    floats = checkpoint.saved_type.removeprefix("int8_")
    return f"int8_{floats}" if "float" in floats else "int8_float32"


def choose_encodings(checkpoint: Checkpoint, quantization: str | None) -> dict[Weight, Encoding]:
    """A weight that is left out stays as it is."""
    programs, weights = build(checkpoint), dict(checkpoint.weights.items())
    if quantization is None or quantization == checkpoint.saved_type == "int4":
        return {}
    integers, _, floats = quantization.partition("_")
    if "float" in integers:
        integers, floats = "", integers
    elif integers == "int16":
        floats = "float32"
    chosen = {w: floats for name, w in weights.items() if floats and name not in EXACT_WEIGHTS}
    if integers:
        for weight, is_hidden in _matrices(programs, weights).items():
            # An int4 head or embedding ruins small models.
            chosen[weight] = "int8" if integers == "int4" and not is_hidden else integers
    return cast(dict[Weight, Encoding], chosen)


def _matrices(programs: Mapping[str, Program], weights: Mapping[str, Weight]) -> dict[Weight, bool]:
    """The weights that a backend quantizes, and whether each is only a hidden layer's matrix."""
    lookalikes: defaultdict[object, list[Weight]] = defaultdict(list)
    for weight in (own := dict.fromkeys(weights.values())):
        lookalikes[weight.name, weight.shape].append(weight)
    found: dict[Weight, bool] = {}
    floats: set[Weight] = set()
    for op in (op for program in programs.values() for op in program.ops):
        for item in op.operands():
            if isinstance(item, Weight):
                floats.update(item.parts)
            elif isinstance(item, Matrix) and not item.quantize:
                floats.update(item.weight.parts)
            elif isinstance(item, Matrix):
                for part in item.weight.parts:
                    if part in own:
                        is_hidden = not isinstance(op, ops.Embed)
                        is_hidden &= part is not weights.get("head.weight")
                        found[part] = found.get(part, True) and is_hidden
                    else:
                        # The family rescales this one at load, after which it runs as int8.
                        for source in lookalikes[part.name, part.shape]:
                            found.setdefault(source, False)
    return {weight: is_hidden for weight, is_hidden in found.items() if weight not in floats}
