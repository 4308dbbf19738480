"""The chosen experts share one set of tiles. That must change no bit of a row."""

import numpy as np
import pytest

from tolka.backend import LoadOptions
from tolka.engine import Runner
from tolka.engine.choice import choose_backend
from tolka.program import Builder
from tolka.program.ops import Activation
from tolka.weights import constant

EXPERTS, WIDTH, INNER, ROWS = 9, 200, 330, 150


@pytest.mark.parametrize("compute_type", ["float32", "int8_float32"])
def test_a_row_is_the_same_alone_and_in_a_batch_on_many_threads(compute_type):
    random, builder = np.random.default_rng(0), Builder()
    shapes = [(INNER, WIDTH), (INNER, WIDTH), (WIDTH, INNER)]
    weights = [
        tuple(constant(f"{e}.{i}", random.normal(size=s) / 15) for i, s in enumerate(shapes))
        for e in range(EXPERTS)
    ]
    inputs = {
        "x": random.normal(size=(ROWS, WIDTH)),
        "routing": random.normal(size=(ROWS, EXPERTS)),
    }
    # Every row chooses one expert, and none chooses the first or the last.
    inputs["routing"][:, [0, 4, -1]] = -9, 5, -9
    values = [builder.input(k, width=v.shape[1], dtype="float32") for k, v in inputs.items()]
    settings = {"activation": Activation.SILU, "active": 3, "renormalize": True}
    builder.output("y", builder.experts(*values, weights, **settings))
    program = builder.build()
    model = choose_backend("cpu", "cpu").backend.load([program], LoadOptions(compute_type))

    def run(threads, rows):
        runner = Runner({"main": program}, model.open_session(threads))
        return runner.run("main", {key: each[rows] for key, each in inputs.items()}, ["y"])["y"]

    alone = np.concatenate([run(1, [row]) for row in range(ROWS)])
    for threads, count in [(1, ROWS), (3, 0), (3, 7), (40, 1), (40, ROWS)]:
        np.testing.assert_array_equal(run(threads, slice(count)), alone[:count])


def test_hundreds_of_active_experts_match_the_reference():
    random, builder = np.random.default_rng(0), Builder()
    weights = [
        tuple(constant(f"{e}.{i}", random.normal(size=(4, 4))) for i in range(3))
        for e in range(700)
    ]
    inputs = {"x": random.normal(size=(2, 4)), "routing": random.normal(size=(2, 700))}
    inputs["routing"][1].sort()
    values = [builder.input(k, width=v.shape[1], dtype="float32") for k, v in inputs.items()]
    settings = {"activation": Activation.SILU, "active": 600, "renormalize": True}
    builder.output("y", builder.experts(*values, weights, **settings))
    program, results = builder.build(), []
    for name in ("cpu", "numpy"):
        model = choose_backend("cpu", name).backend.load([program], LoadOptions("float32"))
        results.append(Runner({"main": program}, model.open_session(1)).run("main", inputs, ["y"]))
    np.testing.assert_allclose(results[0]["y"], results[1]["y"], atol=1e-5)
