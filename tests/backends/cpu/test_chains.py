"""Threads take bands of rows through runs of row-by-row ops. That must change no bit."""

import numpy as np
import pytest

from tolka.backend import LoadOptions
from tolka.engine import Runner
from tolka.engine.choice import choose_backend
from tolka.program import Builder
from tolka.weights import constant
from tolka_backend_kit.arena import plan_regions
from tolka_backend_kit.fusion import fuse

WIDTHS = (8, 64, 72)
TOKENS = 50


def random_program(random):
    """Ops on earlier values of any age, so that some outlive their chain and regions are reused."""
    builder = Builder()
    ids, order = builder.input("ids"), builder.input("order")
    values = [builder.embed(ids, constant("table", random.normal(size=(TOKENS, 64))))]
    for index in range(30):
        x = values[-1] if random.random() < 0.6 else values[random.integers(len(values))]
        alike = [value for value in values if value.width == x.width]
        other = alike[random.integers(len(alike))]
        match random.integers(9):
            case 0:
                y = builder.norm(x, epsilon=1e-5, centered=True)
            case 1:
                y = builder.add(x, other)
            case 2:
                y = builder.multiply(builder.softcap(x, 2), other)
            case 3:
                y = builder.gather(x, order)
            case 4:
                y = builder.concatenate([x.columns(1, 5), other.columns(3, 7)])
            case 5 | 6:  # The residual may be the product's input too, or be read again later.
                weights = random.normal(size=(other.width, x.width)) / x.width**0.5
                y = builder.add(other, builder.linear(x, constant(f"weights.{index}", weights)))
            case _:
                weights = random.normal(size=(random.choice(WIDTHS), x.width)) / x.width**0.5
                y = builder.linear(x, constant(f"weights.{index}", weights))
        values.append(y)
    builder.output("y", builder.concatenate(values[-1::-7]))
    return builder.build()


def runner_for(program, compute_type, threads):
    model = choose_backend("cpu", "cpu").backend.load([program], LoadOptions(compute_type))
    return Runner({"main": program}, model.open_session(threads))


def run(runner, ids):
    return runner.run("main", {"ids": ids, "order": np.arange(len(ids))}, ["y"])["y"].copy()


@pytest.mark.parametrize("compute_type", ["float32", "int8_float32"])
@pytest.mark.parametrize("seed", range(8))
def test_many_rows_give_the_bits_of_few(seed, compute_type):
    random = np.random.default_rng(seed)
    program = random_program(random)
    expected = run(runner_for(program, compute_type, 2), np.arange(TOKENS))
    assert np.isfinite(expected).all()
    for threads, rows in [(1, 700), (2, 97), (3, 1601)]:
        ids = random.integers(TOKENS, size=rows)
        result = run(runner_for(program, compute_type, threads), ids)
        np.testing.assert_array_equal(result, expected[ids])


@pytest.mark.parametrize("compute_type", ["float32", "int8_float32"])
def test_adding_in_place_saves_memory_and_changes_no_bit(compute_type, monkeypatch):
    programs = [random_program(np.random.default_rng(seed)) for seed in range(30)]
    ids = np.arange(300) % TOKENS
    found = [run(runner_for(program, compute_type, 2), ids) for program in programs]
    monkeypatch.setattr(choose_backend("cpu", "cpu").backend, "_adds_in_place", False)
    for program, result in zip(programs, found, strict=True):
        np.testing.assert_array_equal(result, run(runner_for(program, compute_type, 2), ids))
    plain, in_place = (
        sum(max(plan_regions(fuse(program), flag).values()) for program in programs)
        for flag in (False, True)
    )
    assert in_place < plain


def test_an_error_in_any_band_reaches_the_caller():
    program = random_program(np.random.default_rng(0))
    model = choose_backend("cpu", "cpu").backend.load([program], LoadOptions("float32"))
    step = model.open_session(3).compile(program)
    rows = np.zeros((1000, 1), np.int32)
    result = np.empty((1000, program.outputs["y"].width), np.float32)
    for row in (0, 500, 999):
        ids = rows.copy()
        ids[row] = TOKENS
        with pytest.raises(ValueError, match="out of range: the limit is 50"):
            step.run({"ids": ids, "order": rows}, {"y": result})
