"""The custom ops' kernels and recurrent state. The conformance suite has more shapes."""

import numpy as np
import pytest

from backends.gpu.harness import Rig, assert_alike, check_trial, rig
from tolka.backend import LoadOptions
from tolka.engine import fallback, offsets_of
from tolka.program import Builder
from tolka.weights import constant
from tolka_backend_kit.device_cases import DEVICE_CASES, Target, attend_over_distances
from tolka_models.transformer.convolution import convolve
from tolka_models.transformer.delta_net import gated_delta_rule
from tolka_models.transformer.ssru import ssru
from tolka_speech._ops import lstm
from tolka_testing.op_cases import Trial

WIDTH, SLOTS = 24, 40


def recurrent_program(with_lstm=False):
    builder, t = Builder(), Trial()
    x = builder.input("x", width=WIDTH, dtype="float32")
    x = convolve(builder, x, t.weight(6, WIDTH), t.weight(WIDTH))
    rates = constant("rates", [-4, -2])
    y = gated_delta_rule(builder, *x.split(12, 4, 4, 4), rates, t.weight(2), 1)
    y = ssru(builder, y, x.columns(0, 12))
    builder.output("y", lstm(builder, y, t.weight(3, 12)) if with_lstm else y)
    return builder.build()


def given(counts, tables, seed=0):
    return {
        "x": np.random.default_rng(seed).normal(size=(sum(counts), WIDTH)),
        "state.row_offsets": offsets_of(counts),
        "state.slot_offsets": offsets_of([len(table) for table in tables]),
        "state.slots": [slot for table in tables for slot in table],
    }


def random_steps(count):
    """Sequences start, fork, go on in place, and keep the states of draft tokens."""
    random, written = np.random.default_rng(0), []
    for step in range(count):
        sources = random.choice([-1, *written], random.integers(1, 4)).tolist()
        free = [slot for slot in random.permutation(SLOTS).tolist() if slot not in sources]
        counts, tables = random.choice([1, 1, 1, 3, 9], len(sources)).tolist(), []
        for source, rows in zip(sources, counts, strict=True):
            targets = [free.pop() for _ in range(random.integers(1, min(rows, 4) + 1))]
            if source >= 0 and sources.count(source) == 1 and random.random() < 0.7:
                targets[0] = source
            tables.append([source, *targets])
        written = [slot for table in tables for slot in table[1:]]
        yield given(counts, tables, step)


def test_states_follow_their_tables_through_replays(device):
    program = recurrent_program()
    pages = {program.caches[0]: SLOTS}
    with rig(device, program, pages=pages) as tested, rig(None, program, pages=pages) as reference:
        for inputs in random_steps(30):
            assert_alike(tested.run(inputs), reference.run(inputs))
        assert "graphs" in device.taken(tested.model)
        assert tested.run(given([], []))["y"].shape == (0, 12)


def test_an_op_on_the_host_shares_a_cache_with_those_on_the_device(device):
    program = recurrent_program(with_lstm=True)
    assert [op.name for op in fallback.fallbacks(device, [program])] == ["tolka.lstm"]
    model = fallback.load(device, [program], LoadOptions("float32"))
    tested = Rig(model, model.open_session(1), program)
    tested.session.reserve(program.caches[0], SLOTS)
    with rig(None, program, pages={program.caches[0]: SLOTS}) as reference:
        for inputs in random_steps(4):
            assert_alike(tested.run(inputs), reference.run(inputs))
    model.close()


def test_no_op_of_the_self_check_falls_back_to_the_host(emulator):
    for build in DEVICE_CASES.values():
        build(trial := Trial(), Target("float32", 1))
        assert not fallback.fallbacks(emulator, [trial.builder.build()])


def test_a_plugins_kernel_for_the_host_is_not_taken(emulator):
    builder = Builder()
    x = builder.input("x", width=4, dtype="float32")
    builder.output("y", builder.custom("tolka.ssru", np.add, x, x, kernel=64))
    assert not emulator.supports(builder.build().ops[0])


@pytest.mark.parametrize(
    "tables",
    [
        [[-1, 0], [-1]],
        [[-1, 0], []],
        [[-1, 0], [-1, -1]],
        [[-1, 0], [SLOTS, 1]],
        [[-1, 0], [-2, 1]],
        [[-1, 0, 2], [-1, 1]],
        [[-1, 0], [-1, 0]],
        [[1, 1], [1, 2]],
        [[-1, 0], [1, 2, 1]],
    ],
    ids=str,
)
def test_a_bad_table_is_refused(emulator, tables):
    program = recurrent_program()
    with (
        rig(emulator, program, pages={program.caches[0]: SLOTS}) as tested,
        pytest.raises(ValueError, match=r"out of range|does not fit"),
    ):
        tested.run(given([1, 3], tables))


def test_a_step_that_runs_out_of_memory_never_advances_twice(emulator, monkeypatch, count):
    builder, other = Builder(), Builder()
    x = builder.input("x", width=1024, dtype="float32")
    builder.output("y", builder.linear(ssru(builder, x, x), constant("w", np.ones((8, 1024)))))
    other.output("y", other.scale(other.input("x", width=1024, dtype="float32"), 2))
    program = builder.build()
    emulator.switch_off("few_rows")
    with rig(emulator, program, pages={program.caches[0]: 1}) as tested:
        Rig(tested.model, tested.session, other.build()).run({"x": np.ones((3000, 1024))})
        # The product's scratch memory fits only once the arena of that run has gone.
        monkeypatch.setenv("TOLKA_EMULATED_MEMORY_MB", str(count("bytes") // 2**20))
        inputs = given([600], [[-1, 0]]) | {"x": np.ones((600, 1024))}
        with pytest.raises(MemoryError):
            tested.run(inputs)
        assert tested.run(inputs)["y"][-1] == pytest.approx(1024)


def test_aligned_states(device):
    DEVICE_CASES["states"](trial := Trial(), Target("float32", 1))
    check_trial(device, trial)


@pytest.mark.parametrize(
    ("heads", "width", "lengths"),
    [(1, 1, [1]), (3, 7, [31, 32, 33]), (2, 64, [64, 65]), (1, 128, [130]), (1, 133, [2, 9])],
)
def test_attention_over_distances(device, heads, width, lengths):
    attend_over_distances(trial := Trial(), heads, width, lengths)
    check_trial(device, trial)


def test_too_few_distances_are_refused(emulator):
    attend_over_distances(trial := Trial(), 1, 4, [3, 3])
    trial.inputs["input3"] = [0, 1, 6]
    with (
        rig(emulator, trial.builder.build()) as tested,
        pytest.raises(ValueError, match="longer than"),
    ):
        tested.run(trial.inputs)
