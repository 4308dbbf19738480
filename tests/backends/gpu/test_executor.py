"""Graphs, memory, bad input and groups: all of a run but its arithmetic."""

import ctypes
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from backends.gpu.harness import Rig, assert_alike, rig
from tolka.backend import Group
from tolka.engine import offsets_of
from tolka.errors import BackendUnavailableError
from tolka.program import PAGE_SLOTS, Builder, Cache, Value, ops
from tolka.weights import constant


class Decoder:
    """One layer, and random steps for it."""

    def __init__(self):
        self.random = random = np.random.default_rng(0)
        b, self.cache = Builder(), Cache("history")
        layer = self.cache.add_layer(1, 16)
        x = b.embed(b.input("ids"), constant("table", random.normal(0, 1, (50, 32))))
        heads = b.linear(x, constant("heads", random.normal(0, 0.2, (64, 32))))
        queries, keys, values = heads.split(32, 16, 16)
        b.store(keys, values, layer)
        x = b.attention(queries, 16, 0.25, cache=layer, causal=True)
        b.output("hidden", b.gather(x, b.input("selected", rows="selected")))
        self.program, self.tables, self.slots = b.build(), [], 0

    def feed(self, counts):
        self.tables += [[] for _ in range(len(counts) - len(self.tables))]
        for table, count in zip(self.tables, counts, strict=False):
            table += range(self.slots, self.slots + count)
            self.slots += count
        tables = self.tables[: len(counts)]
        return {
            "ids": self.random.integers(0, 50, sum(counts)),
            "selected": offsets_of(counts)[1:] - 1,
            "history.row_offsets": offsets_of(counts),
            "history.slot_offsets": offsets_of([len(table) for table in tables]),
            "history.slots": [slot for table in tables for slot in table],
        }

    def step(self, counts, *rigs):
        inputs = self.feed(counts)
        for each in rigs:
            each.session.reserve(self.cache, self.slots // PAGE_SLOTS + 1)
        return [each.run(inputs) for each in rigs]


@pytest.mark.parametrize(("compute_type", "tolerance"), [("float32", 1e-4), ("float16", 1e-2)])
def test_graphs_serve_changing_rows_and_a_growing_cache(device, compute_type, tolerance):
    decoder = Decoder()
    batches = [[1] * rows for rows in (20, 19, 18, 17, 19, 20, 1, 1, 1)]
    with (
        rig(None, decoder.program) as reference,
        rig(device, decoder.program, compute_type) as tested,
    ):
        for counts in [*batches, [120], *batches, [0, 2, 17], [530], *batches, [], [], []]:
            assert_alike(*decoder.step(counts, tested, reference), tolerance)
        assert "graphs" in device.taken(tested.model)


def test_a_steady_step_is_one_upload_one_graph_and_one_download(emulator, count):
    decoder, names = Decoder(), ["uploads", "replays", "downloads", "builds", "allocations"]
    with rig(emulator, decoder.program) as tested:
        for rows in (20, 20):
            decoder.step([1] * rows, tested)
        before = [count(name) for name in names]
        for rows in (19, 17, 20):
            decoder.step([1] * rows, tested)
        assert [count(n) - start for n, start in zip(names, before, strict=True)] == [3, 3, 3, 0, 0]


def doubling(width):
    builder = Builder()
    x = builder.input("x", width=width, dtype="float32")
    for factor in (-1, -1, 2):  # Fewer kernels would not be a graph.
        x = builder.scale(x, factor)
    builder.output("y", x)
    return builder.build()


def test_graphs_are_bounded_and_go_with_their_session(emulator, count):
    program, before = doubling(4), count("graphs")
    with rig(emulator, program) as first:
        for number in range(250):
            tested = Rig(first.model, first.session, program)
            for _ in range(2):
                assert tested.run({"x": [[number] * 4]})["y"].tolist() == [[2 * number] * 4]
        assert 100 < count("graphs") - before < 200
    assert count("graphs") == before


def test_graphs_can_be_switched_off(emulator, count):
    emulator.switch_off("graphs")
    before = count("builds")
    with rig(emulator, doubling(1)) as tested:
        assert [tested.run({"x": [i]})["y"].item() for i in range(3)] == [0, 2, 4]
    assert count("builds") == before


def test_a_model_outlives_running_out_of_memory(emulator, monkeypatch, count):
    decoder, before = Decoder(), count("bytes")
    with rig(None, decoder.program) as reference, rig(emulator, decoder.program) as tested:
        for _ in range(3):
            decoder.step([1, 2], tested, reference)
        monkeypatch.setenv("TOLKA_EMULATED_MEMORY_MB", str(count("bytes") // 2**20 + 4))
        huge = decoder.feed([0, 0]) | {"selected": [-1] * 100_000}
        with pytest.raises(MemoryError, match="GPU is out of memory"):
            tested.run(huge)
        for _ in range(3):
            assert_alike(*decoder.step([1, 2], tested, reference))
        with pytest.raises(MemoryError, match="GPU is out of memory"):
            tested.session.reserve(decoder.cache, 100_000)
        monkeypatch.setenv("TOLKA_EMULATED_MEMORY_MB", str(count("bytes") // 2**20 + 3))
        for _ in range(3):
            assert_alike(*decoder.step([1, 2], tested, reference))
    assert count("bytes") == before


def test_a_cache_takes_the_memory_that_earlier_steps_left(emulator, monkeypatch, count):
    decoder = Decoder()
    with rig(emulator, decoder.program) as tested:
        tested.run(decoder.feed([]) | {"selected": [-1] * 50_000})
        monkeypatch.setenv("TOLKA_EMULATED_MEMORY_MB", str(count("bytes") // 2**20 + 1))
        tested.session.reserve(decoder.cache, 2500)
        assert np.isfinite(decoder.step([3], tested)[0]["hidden"]).all()


@pytest.mark.parametrize(
    ("name", "values", "problem"),
    [
        ("ids", [1, 50, 1], "index is out of range"),
        ("ids", [1, -1, 1], "index is out of range"),
        ("selected", [0, 3], "index is out of range"),
        ("history.slots", [0, 1, 16], "index is out of range"),
        ("history.slots", [0, 1, -1], "index is out of range"),
        ("history.row_offsets", [0, 4, 3], "must rise from 0 to 3"),
        ("history.slot_offsets", [0, 1, 4], "must rise from 0 to 3"),
        ("history.slot_offsets", [0, 2, 3], "more new rows than slots"),
        ("history.slot_offsets", [0, 3], "does not fit"),
    ],
)
def test_bad_indices_never_reach_the_device(emulator, count, name, values, problem):
    decoder = Decoder()
    inputs = decoder.feed([1, 2])
    with rig(emulator, decoder.program, pages={decoder.cache: 1}) as tested:
        expected = [tested.run(inputs) for _ in range(2)][-1]
        before = count("kernels")
        with pytest.raises(ValueError, match=problem):
            tested.run(inputs | {name: values})
        assert count("kernels") == before
        assert_alike(tested.run(inputs), expected, 0)


def test_every_op_is_timed(device):
    decoder = Decoder()
    inputs = decoder.feed([1, 2])
    with rig(device, decoder.program, pages={decoder.cache: 1}) as tested:
        seconds = np.full(len(tested.step.program.ops), 1.0)
        assert_alike(tested.run(inputs, seconds=seconds), tested.run(inputs), 0)
    assert (seconds > 1).all()


def test_a_callback_runs_every_time_and_may_fail(device):
    builder = Builder()
    x = builder.scale(builder.input("x", width=5, dtype="float32"), 2)
    builder.output("y", builder.callback("invert", lambda a: a * (8 / int(a[0, 0])), x, width=5))
    with rig(device, builder.build()) as tested:
        for first in (1, 2, 0, 4):
            given = {"x": np.full((9, 5), first)}
            if first:
                assert (tested.run(given)["y"] == 8).all()
            else:
                with pytest.raises(ZeroDivisionError):
                    tested.run(given)


def test_a_step_that_runs_out_of_memory_never_calls_back_twice(emulator, monkeypatch, count):
    """A callback may advance a recurrent state in place."""
    builder, calls = Builder(), []
    x = builder.input("x", width=1024, dtype="float32")
    y = builder.callback("advance", lambda a: calls.append(len(a)) or a, x, width=1024)
    builder.output("y", builder.linear(y, constant("w", np.ones((8, 1024)))))
    other = Builder()
    x = other.input("x", width=1024, dtype="float32")
    other.output("y", other.callback("copy", np.copy, x, width=1024))
    emulator.switch_off("few_rows")
    with rig(emulator, builder.build()) as tested:
        Rig(tested.model, tested.session, other.build()).run({"x": np.ones((3000, 1024))})
        # The product's scratch memory fits only once the arena of that run has gone.
        monkeypatch.setenv("TOLKA_EMULATED_MEMORY_MB", str(count("bytes") // 2**20))
        given = {"x": np.ones((600, 1024))}
        with pytest.raises(MemoryError):
            tested.run(given)
        assert calls == [600]
        assert (tested.run(given)["y"] == 1024).all()


def test_sessions_on_several_devices_and_threads(emulator, monkeypatch):
    monkeypatch.setenv("TOLKA_EMULATED_DEVICES", "2")

    def decode(backend, index):
        decoder = Decoder()
        with rig(backend, decoder.program, index=index) as tested:
            return [decoder.step([1, 2], tested)[0] for _ in range(6)][-1]

    with ThreadPoolExecutor(3) as pool:
        for result in pool.map(decode, [emulator] * 3, [0, 1, 1]):
            assert_alike(result, decode(None, 0))
    with pytest.raises(ValueError, match="device index 2"):
        decode(emulator, 2)


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("DEVICES", "-1", "no NVIDIA driver"),
        ("DEVICES", "0", "no NVIDIA GPU"),
        ("CAPABILITY", "70", "sm_75 or later"),
    ],
)
def test_what_is_missing_is_named(emulator, monkeypatch, name, value, reason):
    monkeypatch.setenv(f"TOLKA_EMULATED_{name}", value)
    with pytest.raises(BackendUnavailableError, match=f"no device: .*{reason}"):
        emulator.probe()


class LoneGroup(Group):
    def __init__(self, size):
        self.rank, self.size = 0, size

    def broadcast(self, item):
        return item

    def sum(self, x, output):
        raise AssertionError("A GPU sums on the device")


def test_sums_over_a_group(emulator, emulated_library, tmp_path):
    builder = Builder()
    x = builder.scale(builder.input("x", width=7, dtype="float32"), 2)
    builder.output("y", builder.append(ops.AllReduce(Value(x.rows, x.width), x)))
    with rig(emulator, builder.build()) as tested:
        with pytest.raises(ValueError, match="joined no group"):
            tested.run({"x": np.ones((1, 7))})
        with pytest.raises(BackendUnavailableError, match="needs libemulated_collectives"):
            tested.session.join(LoneGroup(3))

        library = tmp_path / "libemulated_collectives.so"
        source = Path(__file__).with_name("mock_collectives.cc")
        flags = ["-shared", "-fPIC", f"-Wl,-soname,{library.name}", "-o", library]
        subprocess.run(["g++", *flags, source, emulated_library], check=True)
        communicators = ctypes.c_int.in_dll(ctypes.CDLL(str(library)), "live_communicators")
        with pytest.raises(BackendUnavailableError, match="failed: invalid argument"):
            tested.session.join(LoneGroup(9))
        tested.session.join(LoneGroup(3))
        for rows in (19, 18, 20, 0):
            given = np.arange(rows * 7).reshape(rows, 7)
            np.testing.assert_array_equal(tested.run({"x": given})["y"], 6 * given)
        assert communicators.value == 1
    assert communicators.value == 0
