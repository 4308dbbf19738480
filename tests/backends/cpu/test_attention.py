"""Attention over more keys than one chunk holds, and with entries rounded to int16."""

import numpy as np
import pytest

from tolka.backend import LoadOptions
from tolka.engine import Runner
from tolka.engine.choice import choose_backend
from tolka.program import PAGE_SLOTS, Builder, Cache
from tolka.weights import constant

WIDTH = 24
TOLERANCE = {"float32": 2e-5, "int8_float32": 2e-3}


def attend(backend, compute_type, kind, data, pieces, threads=2, slots=None, **settings):
    """One sequence, fed in `pieces` of rows. Two query heads share one key head."""
    builder = Builder()
    x = builder.input("x", width=4 * WIDTH, dtype="float32")
    queries, keys, values = x.split(2 * WIDTH, WIDTH, WIDTH)
    cache = Cache("cache")
    if kind == "cache":
        settings["cache"] = layer = cache.add_layer(1, WIDTH)
        builder.store(keys, values, layer)
    else:
        settings |= {"keys": keys, "values": values, "offsets": builder.input("offsets", rows="o")}
    builder.output("y", builder.attention(queries, WIDTH, WIDTH**-0.5, **settings))
    program = builder.build()
    model = choose_backend("cpu", backend).backend.load([program], LoadOptions(compute_type))
    session = model.open_session(threads)
    slots = np.arange(len(data)) if slots is None else slots
    if kind == "cache":
        session.reserve(cache, slots.max() // PAGE_SLOTS + 1)
    runner, results, end = Runner({"main": program}, session), [], 0
    for count in pieces:
        end += count
        inputs = {
            "x": data[end - count : end],
            "offsets": [0, count],
            "cache.row_offsets": [0, count],
            "cache.slot_offsets": [0, end],
            "cache.slots": slots[:end],
        }
        results.append(runner.run("main", inputs, ["y"])["y"].copy())
    return np.concatenate(results)


def random_rows(count):
    return np.random.default_rng(0).normal(size=(count, 4 * WIDTH)).astype(np.float32)


def position_terms():
    random = np.random.default_rng(1)
    return {
        "slopes": constant("slopes", np.array([0.01, 0.001])),
        "position_bias": constant("bias", random.normal(size=(2, 601))),
        "relative_keys": constant("keys", random.normal(size=(9, WIDTH))),
        "relative_values": constant("values", random.normal(size=(9, WIDTH))),
        "relative_left": 4,
    }


@pytest.mark.parametrize("compute_type", TOLERANCE)
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("operands", {}),
        ("operands", position_terms()),
        ("cache", {"causal": True, "softcap": 3.0}),
        ("cache", {"causal": True, "window": 530}),
    ],
)
def test_long_sequences_match_the_reference(instruction_set, compute_type, kind, settings):
    data = random_rows(555)
    expected = attend("numpy", "float32", kind, data, [555], **settings)
    result = attend("cpu", compute_type, kind, data, [555], **settings)
    np.testing.assert_allclose(result, expected, atol=TOLERANCE[compute_type])


@pytest.mark.parametrize("compute_type", TOLERANCE)
@pytest.mark.parametrize("settings", [{}, {"window": 600}, position_terms()])
def test_sharing_out_chunks_changes_no_bit(compute_type, settings):
    data = random_rows(1100)
    whole = attend("cpu", compute_type, "cache", data, [1100], 1, causal=True, **settings)
    pieces = [505, 5, 1, 1, 1, 2, 500, 7, 1, 1, 1, 72, 3]
    split = attend("cpu", compute_type, "cache", data, pieces, 3, causal=True, **settings)
    np.testing.assert_array_equal(split, whole)


@pytest.mark.parametrize("case", ["flat", "sink", "huge", "tiny", "zero"])
def test_rounded_entries_keep_extreme_values(case):
    data = random_rows(1500)
    queries, keys, values = np.split(data, [2 * WIDTH, 3 * WIDTH], axis=1)
    if case == "flat":  # The largest sum that the integers can have.
        queries[:], values[:] = 0, -1
    elif case == "sink":  # One key outweighs each other one 20,000 times, and they still count.
        queries[:], keys[0], values[1:] = WIDTH**-0.5, 9.9, values[1:] + 1
    else:  # Beyond float16 on either side.
        factor = {"huge": 1e7, "tiny": 1e-9, "zero": 0}[case]
        keys *= factor
        values *= factor
        queries /= factor or 1
    expected = attend("numpy", "float32", "cache", data, [1500], causal=True)
    result = attend("cpu", "int8_float32", "cache", data, [1500], causal=True)
    np.testing.assert_allclose(result, expected, atol=2e-3 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("column", "bad"),
    [(0, np.nan), (0, np.inf), (2 * WIDTH, np.nan), (3 * WIDTH, np.nan), (3 * WIDTH, np.inf)],
)
def test_rounding_does_not_hide_a_value_that_is_not_finite(column, bad):
    data = random_rows(600)
    data[550, column] = bad
    result = attend("cpu", "int8_float32", "cache", data, [600], causal=True)
    assert not np.isfinite(result[550, :WIDTH]).any()


@pytest.mark.parametrize("compute_type", TOLERANCE)
def test_where_entries_lie_changes_no_bit(compute_type):
    data, draw, pieces = random_rows(600), np.random.default_rng(2), [590, 7, 1, 1, 1]
    expected, in_order = (
        attend("cpu", compute_type, "cache", data, pieces, causal=True),
        np.r_[:600],
    )
    swapped = in_order.copy()
    swapped[[20, 21]] = 21, 20
    runs = np.split(in_order, np.sort(draw.choice(600, 12)))
    for slots in (in_order + 5, swapped, np.concatenate(runs[::-1]), draw.permutation(600)):
        result = attend("cpu", compute_type, "cache", data, pieces, slots=slots, causal=True)
        np.testing.assert_array_equal(result, expected)
