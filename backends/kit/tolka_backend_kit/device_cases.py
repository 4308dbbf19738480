"""A GPU's self-check: every op, and shapes on both sides of each threshold between kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tolka.engine import offsets_of
from tolka.program import Activation, Value
from tolka.program.ops import Edit
from tolka.weights import INT4_GROUP, Block, Weight, constant
from tolka_models.families.deberta import Distances, disentangled_attention
from tolka_models.transformer.convolution import convolve
from tolka_models.transformer.delta_net import gated_delta_rule
from tolka_models.transformer.distance_attention import distance_attention
from tolka_models.transformer.ssru import ssru
from tolka_testing import op_cases
from tolka_testing.op_cases import Trial


@dataclass(frozen=True)
class Target:
    compute_type: str
    multiprocessors: int


def _matrix(t: Trial, target: Target, width: int, depth: int) -> Weight:
    if target.compute_type != "int4":
        return t.weight(width, depth)
    data = t.random.integers(0, 256, (width, depth // 2), np.uint8)
    scales = t.random.uniform(0.1, 0.3, (width, depth // INT4_GROUP)) * depth**-0.5
    steps = scales.astype(np.float32)
    return op_cases.Blocks(depth, Block(data, "int4", steps, -7.5 * steps, depth))


def _products(t: Trial, target: Target, shapes: Sequence[tuple[int, int, int]]) -> None:
    """A model's rows are aligned, unlike most of the conformance suite's, and take other code."""
    b = t.builder
    for index, (rows, width, depth) in enumerate(shapes):
        x = t.given(t.random.normal(0, 1, (rows, depth)))
        if index % 2:
            x = b.norm(x, epsilon=1e-3, centered=False)
            y = b.activate(b.linear(x, _matrix(t, target, width, depth)), Activation.SILU)
            t.expect(b.multiply(y, b.linear(x, _matrix(t, target, width, depth))))
        else:
            y = b.linear(x, _matrix(t, target, width, depth), t.weight(width) if index else None)
            t.expect(b.add(t.given(t.random.normal(0, 1, (rows, width))), y))


def _many_rows(t: Trial, target: Target) -> None:
    """A small matrix goes to tiles or a library only once its rows more than fill the device."""
    rows = max(400, 40 * target.multiprocessors)
    split_by_depth = 16 * target.multiprocessors + 8, 16, 2048
    _products(t, target, [(rows, 136, 128), (rows, 36, 64), split_by_depth])


def _large_matrices(t: Trial, target: Target) -> None:
    """Blocks stream a wide one in several rounds. A deep one goes to a library, between graphs."""
    count = target.multiprocessors
    wide, deep = (1, 256 * count + 8, 128), (384, 6 * count, 2048)
    # On a small device, the rows of `_many_rows` are few enough for a graph.
    _products(t, target, [wide, deep] if count > 12 else [wide])


def _lookups(t: Trial, target: Target) -> None:
    ids = t.given(t.random.integers(0, 40, 9))
    t.expect(t.builder.embed(ids, _matrix(t, target, 40, 128), scale=8))


def _attend(t: Trial, rows: int, heads: int, width: int, **settings: Any) -> None:
    queries = t.given(t.random.normal(0, 1, (rows, heads * width)))
    t.expect(t.builder.attention(queries, width, width**-0.5, **settings))


def _prompts(t: Trial, target: Target) -> None:
    """Each width of head has its own kernel, and another once the prompts fill the device."""
    t.exact, lengths = True, [*[34] * (target.multiprocessors // 2), 70]
    for width in (64, 128, 256):
        keys, values = (t.given(t.random.normal(0, 1, (sum(lengths), width))) for _ in range(2))
        own = {"keys": keys, "values": values, "offsets": t.given(offsets_of(lengths))}
        settings = {"position_bias": t.weight(1, 11)} if width == 64 else {"causal": True}
        _attend(t, sum(lengths), 1, width, **own, **settings)
    _attend(t, 66, 1, 128, cache=t.filled_cache(1, 128, [140], [66]), causal=True, window=100)


def _decoding(t: Trial, _: Target) -> None:
    t.exact = True
    _attend(t, 2, 4, 128, cache=t.filled_cache(1, 128, [600, 5], [1, 1]), causal=True)
    _attend(t, 1, 2, 256, cache=t.filled_cache(1, 256, [150], [1]), softcap=5.0)
    _attend(t, 5, 2, 64, memory=(memory := t.filled_cache(2, 64, [37, 300], [1, 4])))
    t.expect(t.builder.alignment(t.floats(5, 128), memory, 0.125, range(2)), 300)
    relative = {"relative_keys": t.weight(9, 24), "relative_values": t.weight(9, 24)}
    _attend(t, 3, 2, 24, cache=t.filled_cache(2, 24, [20], [3]), relative_left=6, **relative)


def _experts(t: Trial, target: Target) -> None:
    for rows in (1, 9, 120):
        weights: Any = [[_matrix(t, target, 64, 64) for _ in range(3)] for _ in range(3)]
        settings: dict[str, Any] = {"activation": Activation.SILU, "renormalize": True}
        x, routing = t.floats(rows, 64), t.floats(rows, 3)
        t.expect(t.builder.experts(x, routing, weights, active=2, **settings))


def _rows(t: Trial, _: Target) -> None:
    t.exact, b = True, t.builder
    x, y = t.keys_and_values(3, 300)
    indices = t.given(t.random.integers(-1, 3, (4, 3)))
    angles = b.sinusoid(t.given([0, 7, 4000]), t.weight(25))
    results = [
        b.norm(x, t.weight(300), t.weight(300), epsilon=0.01, centered=True),
        b.norm(x, t.weight(60), epsilon=0.01, centered=False, width=60),
        *(b.activate(x, activation) for activation in Activation),
        b.concatenate([b.add(x, y), b.multiply(x, y)]),
        b.gather(x, indices),
        b.depthwise_convolution(x, indices, t.weight(3, 300)),
        b.rotary(x, angles, 60, interleaved=False),
    ]
    for result in results:
        t.expect(result)


def _states(t: Trial, _: Target) -> None:
    """Each width of a DeltaNet's keys has its own kernel. The last state is not aligned."""
    t.exact, b = True, t.builder

    def rows(width: int) -> Value:
        return t.given(t.random.normal(0, 1, (50, width)))

    def delta_rule(heads: int, key_width: int, value_width: int) -> Value:
        arguments = map(rows, (heads * value_width, key_width, key_width, 2 * heads))
        values, queries, keys, gates = arguments
        rates = constant("rates", t.random.uniform(-5, 0, heads))
        return gated_delta_rule(b, values, queries, keys, gates, rates, t.weight(heads), 1)

    t.expect(delta_rule(1, 128, 40))
    t.expect(delta_rule(1, 256, 8))
    t.expect(convolve(b, rows(136), t.weight(4, 136), t.weight(136)))
    t.expect(ssru(b, rows(131), rows(131)))
    t.expect(delta_rule(2, 10, 6))
    op_cases._recur(t)


def attend_over_distances(t: Trial, heads: int, width: int, lengths: Sequence[int]) -> None:
    """Parakeet's attention and DeBERTa's."""
    t.exact, total = True, heads * width
    own = [t.given(t.random.normal(0, 1, (sum(lengths), total))) for _ in range(3)]
    offsets, distances = t.given(offsets_of(lengths)), t.floats(2 * max(lengths) + 1, total)
    biases = [t.weight(heads, width) for _ in range(2)]
    t.expect(distance_attention(t.builder, *own, distances, offsets, biases=biases))
    table = Distances(reach=40, buckets=16)
    weights = [constant("distances", t.random.normal(0, 1, (table.count, total))) for _ in range(2)]
    mixed = t.builder.custom(
        "tolka.disentangled_attention",
        disentangled_attention,
        *(*own, offsets),
        weights=[*weights, constant("rows", table.rows())],
        settings=[width, (3 * width) ** -0.5],
    )
    t.expect(mixed)


def _choice(t: Trial, _: Target) -> None:
    t.exact = True
    t.builder.select(t.given(t.random.normal(0, 3, (3, 9000))))
    t.inputs |= {
        "edits": [
            [0, Edit.BAN, 5, 4000],
            [1, Edit.ADD, 10, 20],
            [1, Edit.PENALIZE, 100, 8000],
            [2, Edit.PREFER, 6000, 9000],
        ],
        "amounts": [0, 9, 1.3, 0],
        "targets": [4500, 11, 8999],
        "sampling": [[1, 1, 1, 0.5], [40, 1, 0.7, 0.8], [0, 0.5, 1, 0.3]],
    }
    t.widths |= dict.fromkeys(["top_ids", "top_log_probs"], 8)


DEVICE_CASES: dict[str, Callable[[Trial, Target], None]] = {
    "rows": _rows,
    "lookups": _lookups,
    "few_rows": partial(
        _products, shapes=[(1, 40, 2048), (1, 72, 256), (4, 72, 256), (8, 40, 128)]
    ),
    "some_rows": partial(_products, shapes=[(20, 72, 512), (40, 64, 128)]),
    "many_rows": _many_rows,
    "large_matrices": _large_matrices,
    "experts": _experts,
    "prompts": _prompts,
    "decoding": _decoding,
    "states": _states,
    "distances": lambda t, _: attend_over_distances(t, 2, 72, [3, 70]),
    "choice": _choice,
}
