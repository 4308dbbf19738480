"""Whatever reaches a backend, the answer is a result or an exception."""

import contextlib

import numpy as np
import pytest

from tolka.backend import LoadOptions
from tolka.engine import Runner
from tolka.engine.choice import choose_backend
from tolka.errors import ModelError
from tolka.program import Builder
from tolka.weights import Computed, constant
from tolka_backend_kit.abi import Library
from tolka_testing.op_cases import OP_CASES, Trial

BACKENDS = ["numpy", "cpu"]


def runner_for(builder, backend="cpu", compute_type="float32"):
    program = builder.build()
    model = choose_backend("cpu", backend).backend.load([program], LoadOptions(compute_type))
    return Runner({"main": program}, model.open_session(2))


@pytest.mark.parametrize("case", [name for name in OP_CASES if not name.startswith("linear")])
def test_wild_indices_and_floats_are_refused_or_harmless(case):
    OP_CASES[case][0](trial := Trial())
    runner = runner_for(trial.builder)
    for cache, pages in trial.pages.items():
        runner.session.reserve(cache, pages)
    program, random = runner.programs["main"], np.random.default_rng(0)
    expected = runner.run("main", trial.inputs, program.outputs, trial.widths)
    indices = [name for name, value in program.inputs.items() if value.dtype == "int32"]
    for _ in range(25):
        name = random.choice(indices if indices and random.random() < 0.7 else [*program.inputs])
        wild = np.array(trial.inputs[name], program.inputs[name].dtype)
        choices = (
            [-(2**31), -2, 0, 10**5, 2**31 - 1] if name in indices else [np.nan, np.inf, -1e38]
        )
        if wild.size:
            wild.flat[random.integers(wild.size)] = random.choice(choices)
        with contextlib.suppress(ValueError):
            runner.run("main", trial.inputs | {name: wild}, program.outputs, trial.widths)
    again = runner.run("main", trial.inputs, program.outputs, trial.widths)
    np.testing.assert_equal(again, expected)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("bad", [-1, 10])
def test_an_id_out_of_range(backend, bad):
    builder = Builder()
    builder.output("y", builder.embed(builder.input("ids"), constant("table", np.eye(10))))
    with pytest.raises(ValueError, match="out of range"):
        runner_for(builder, backend).run("main", {"ids": [0, bad]}, ["y"])


def test_inputs_of_one_row_set_must_agree():
    builder = Builder()
    a, b = (builder.input(name, width=2, dtype="float32") for name in "ab")
    builder.output("y", builder.add(a, b))
    with pytest.raises(ValueError, match="does not fit"):
        runner_for(builder).run("main", {"a": np.ones((3, 2)), "b": np.ones((4, 2))}, ["y"])


def linear(values):
    builder = Builder()
    x = builder.input("x", width=values.shape[1], dtype="float32")
    builder.output("y", builder.linear(x, values))
    return builder


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("compute_type", "value"),
    [("float32", np.nan), ("int8_float32", np.inf), ("int16", np.nan), ("float16", 1e5)],
)
def test_a_weight_that_is_not_finite_is_named(backend, compute_type, value):
    values = np.ones((40, 70))
    values[39, 69] = value
    with pytest.raises(ModelError, match="'culprit' holds NaN"):
        runner_for(linear(constant("culprit", values)), backend, compute_type)


@pytest.mark.parametrize("compute_type", ["float32", "int8_float32"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_quantizing_does_not_hide_a_row_that_is_not_finite(instruction_set, compute_type, value):
    x = np.ones((3, 70))
    x[1, 69] = value
    runner = runner_for(linear(constant("ones", np.ones((5, 70)))), "cpu", compute_type)
    y = runner.run("main", {"x": x}, ["y"])["y"]
    assert np.isfinite(y).tolist() == [[True] * 5, [False] * 5, [True] * 5]


def test_running_out_of_memory_is_an_exception():
    huge = Computed("huge", (2**29, 2**29), lambda: None)
    huge.blocks = constant("start", np.ones((1, 4))).blocks
    with pytest.raises(MemoryError, match="Out of memory"):
        runner_for(linear(huge))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_callback_that_raises(backend):
    builder = Builder()
    x = builder.input("x", dtype="float32")
    builder.output("y", builder.callback("inverse", lambda a: [[1 / a.item()]], x))
    runner = runner_for(builder, backend)
    with pytest.raises(ZeroDivisionError):
        runner.run("main", {"x": [0]}, ["y"])
    assert runner.run("main", {"x": [4]}, ["y"])["y"] == 0.25


def test_an_unknown_status_is_a_runtime_error():
    library = Library(choose_backend("cpu", "cpu").backend.library_path)
    with pytest.raises(RuntimeError):
        library.check(99)
