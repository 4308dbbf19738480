"""Large tables of slots, which the device builds from the last run's."""

from contextlib import contextmanager

import numpy as np
import pytest

from backends.gpu.harness import Rig, assert_alike, rig
from tolka.engine import offsets_of
from tolka.program import PAGE_SLOTS, Builder, Cache, Program


class Histories:
    """Long tables that change as searches change them, and a program that reads every slot."""

    SLOTS = 4096

    def __init__(self, seed=0):
        self.random, self.caches = np.random.default_rng(seed), [Cache("own"), Cache("memory")]
        filler, reader = Builder(), Builder()
        entries = filler.input("entries", width=8, dtype="float32").split(4, 4)
        x = reader.input("x", width=4, dtype="float32")
        for cache in self.caches:
            layer = cache.add_layer(1, 4)
            filler.store(*entries, layer)
            entries.reverse()
            reader.output(cache.name, reader.attention(x, 4, 1, cache=layer))
        self.filler, self.reader = filler.build(), reader.build()
        self.entries = self.random.normal(0, 1, (self.SLOTS, 8))
        self.tables = [self.slots(count) for count in (500, 400, 300)]
        self.memories = [self.slots(count) for count in (600, 9, 700)]

    def slots(self, count):
        return self.random.integers(0, self.SLOTS, count).tolist()

    @contextmanager
    def rig(self, backend):
        both = Program((*self.filler.ops, *self.reader.ops), {})
        pages = dict.fromkeys(self.caches, self.SLOTS // PAGE_SLOTS)
        with rig(backend, both, pages=pages) as whole:
            everything = [[*range(self.SLOTS)]]
            inputs = self.table_inputs([self.SLOTS], everything, everything)
            Rig(whole.model, whole.session, self.filler).run(inputs | {"entries": self.entries})
            yield Rig(whole.model, whole.session, self.reader)

    def table_inputs(self, counts, *of_caches):
        inputs = {}
        for cache, tables in zip(self.caches, of_caches, strict=True):
            inputs[cache.row_offsets.name] = offsets_of(counts)
            inputs[cache.slot_offsets.name] = offsets_of([len(table) for table in tables])
            inputs[cache.slots.name] = [slot for table in tables for slot in table]
        return inputs

    def step(self, parents=(0, 1, 2), counts=(1, 1, 1), kept=slice(None)):
        pairs = zip(parents, counts, strict=True)
        self.tables = [self.tables[parent][kept] + self.slots(count) for parent, count in pairs]
        inputs = self.table_inputs(counts, self.tables, self.memories)
        return inputs | {"x": self.random.normal(0, 1, (sum(counts), 4))}


CHANGES = [
    {},
    {"parents": (2, 0, 0)},  # Beams.
    {"kept": slice(1, None)},  # A window.
    {"counts": (4, 4, 4)},  # Draft tokens, of which some are taken back.
    {"kept": slice(-2)},
]


def test_large_tables_are_right_however_they_change(device):
    histories = Histories()
    with histories.rig(None) as reference, histories.rig(device) as tested:

        def check(inputs):
            assert_alike(tested.run(inputs), reference.run(inputs))

        for change in [{}, *CHANGES, {"counts": (0, 2, 1)}]:
            check(histories.step(**change))
        histories.tables[1][7] ^= 1
        check(histories.step())
        histories.tables, histories.memories = histories.memories, histories.tables
        check(inputs := histories.step())
        check(histories.table_inputs([1], [[5]], [[6]]) | {"x": np.ones((1, 4))})
        check(inputs)
        for place, slot in [(0, -1), (700, Histories.SLOTS), (-1, -1), (-1, Histories.SLOTS)]:
            wrong = histories.step()
            wrong["memory.slots"][place] = slot
            with pytest.raises(ValueError, match="out of range"):
                tested.run(wrong)
        check(histories.step())
        histories.tables[0] += histories.slots(2000)
        for _ in range(2):
            check(histories.step())


def test_only_the_changes_to_large_tables_are_uploaded(emulator, count):
    histories = Histories()
    with histories.rig(emulator) as tested:
        tested.run(histories.step())
        for change in CHANGES:
            before = count("bytes up")
            tested.run(histories.step(**change))
            assert count("bytes up") - before < 1500


def test_large_tables_outlive_running_out_of_memory(emulator, monkeypatch):
    histories = Histories()
    with histories.rig(None) as reference, histories.rig(emulator) as tested:
        tested.run(histories.step())
        with monkeypatch.context() as patch:
            patch.setenv("TOLKA_EMULATED_MEMORY_MB", "0")
            histories.tables[0] += histories.slots(30_000)
            with pytest.raises(MemoryError):
                tested.run(histories.step())
        inputs = histories.step((1, 2, 2))
        assert_alike(tested.run(inputs), reference.run(inputs))
