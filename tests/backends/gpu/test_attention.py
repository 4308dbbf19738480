"""Attention at the shapes that reach each kernel, and the launch that prepares its heads."""

from dataclasses import replace

import numpy as np
import pytest

from backends.gpu.harness import check_trial, rig
from tolka.engine import offsets_of
from tolka.program import PAGE_SLOTS, Cache
from tolka_testing.op_cases import Trial

TOLERANCES = {"float32": 1e-4, "float16": 4e-3, "bfloat16": 3e-2}


def filled_cache(t, heads, width, entries, rows):
    """Its entries are aligned, as a model's are."""
    cache = Cache(f"cache{len(t.pages)}")
    cache.add_layer(1, 4)
    layer = cache.add_layer(heads, width)
    t.pages[cache] = sum(entries) // PAGE_SLOTS + 2
    t.inputs |= {
        f"{cache.name}.row_offsets": offsets_of(rows),
        f"{cache.name}.slot_offsets": offsets_of(entries),
        f"{cache.name}.slots": t.random.permutation(t.pages[cache] * PAGE_SLOTS)[: sum(entries)],
    }
    filling = replace(layer, row_offsets=t.given(offsets_of(entries), layer.row_offsets.rows))
    t.builder.store(*t.keys_and_values(sum(entries), heads * width), filling)
    return layer


def attend(t, rows, heads, width, **settings):
    queries = t.floats(sum(rows), heads * width)
    t.expect(t.builder.attention(queries, width, width**-0.5, **settings))


def masks(t, heads):
    return [
        {},
        {"causal": True},
        {"causal": True, "window": 90, "softcap": 2.0, "slopes": t.weight(heads)},
        {"window": 30, "position_bias": t.weight(heads, 11)},
    ]


def check(device, t, compute_type):
    taken = check_trial(device, t, compute_type, TOLERANCES[compute_type])
    if compute_type == "float16":
        assert ("flash_attention" in taken) == device.offers("flash_attention")
    return taken


SHAPES = [("float16", 64), ("bfloat16", 128), ("float16", 88), ("bfloat16", 256), ("float32", 72)]


@pytest.mark.parametrize(("compute_type", "width"), SHAPES)
def test_prompts(device, compute_type, width):
    t, rows = Trial(), [50, 0, 1, 33]
    cache = filled_cache(t, 1, width, [140, 3, 1, 33], rows)
    for settings in masks(t, 3):
        attend(t, rows, 3, width, cache=cache, **settings)
    check(device, t, compute_type)


@pytest.mark.parametrize("compute_type", ["float16", "bfloat16"])
def test_many_short_sequences_without_a_cache(device, compute_type):
    """Enough of them for the large tiles."""
    t = Trial()
    rows = [70] + [33] * (device._gpu.describe(0).multiprocessors // 2)
    keys, values = t.keys_and_values(sum(rows), 2 * 32)
    own = {"keys": keys, "values": values, "offsets": t.given(offsets_of(rows))}
    for settings in masks(t, 2):
        attend(t, rows, 2, 32, **own, **settings)
    check(device, t, compute_type)


@pytest.mark.parametrize(("compute_type", "width"), SHAPES)
def test_decoding_splits_the_keys(device, compute_type, width):
    t, rows = Trial(), [1, 2, 1]
    cache = filled_cache(t, 1, width, [1100, 129, 1], rows)
    memory = filled_cache(t, 1, width, [150, 0], [3, 1])
    attend(t, rows, 5, width, memory=memory)
    attend(t, rows, 5, width, cache=cache, memory=memory, causal=True, window=70)
    for settings in masks(t, 5)[1:]:
        attend(t, rows, 5, width, cache=cache, **settings)
    assert "split_keys" in check(device, t, compute_type)


def test_relative_positions_over_split_keys(device):
    t = Trial()
    tables = {"relative_keys": t.weight(9, 16), "relative_values": t.weight(9, 16)}
    attend(t, [2], 2, 16, cache=filled_cache(t, 2, 16, [300], [2]), relative_left=6, **tables)
    assert check_trial(device, t, "float16", 4e-3) == {"split_keys"}


def test_more_heads_on_one_key_head_than_a_tile_has_rows(device):
    t = Trial()
    attend(t, [1, 2], 71, 16, cache=filled_cache(t, 1, 16, [5, 70], [1, 2]), causal=True)
    check(device, t, "float16")


@pytest.mark.parametrize("device", ["sm_75"], indirect=True)
@pytest.mark.parametrize(
    ("compute_type", "width", "is_flash"),
    [
        ("float16", 128, True),
        ("float16", 256, False),
        ("bfloat16", 64, False),
        ("float32", 512, False),
    ],
)
def test_the_oldest_device_gets_kernels_that_it_can_run(device, compute_type, width, is_flash):
    t = Trial()
    attend(t, [3], 2, width, cache=filled_cache(t, 1, width, [200], [3]), causal=True)
    taken = check_trial(device, t, compute_type, TOLERANCES[compute_type])
    assert ("flash_attention" in taken) == is_flash


def test_paths_can_be_switched_off(emulator):
    t = Trial()
    attend(t, [1], 2, 64, cache=filled_cache(t, 1, 64, [300], [1]))
    emulator.switch_off("flash_attention", "split_keys")
    assert not check_trial(emulator, t, "float16", 4e-3)


def test_too_wide_a_head_is_refused(emulator):
    t = Trial()
    attend(t, [1], 1, 520, cache=filled_cache(t, 1, 520, [1], [1]))
    with pytest.raises(ValueError, match="at most 512 columns"):
        check_trial(emulator, t)


def test_norms_rotations_and_the_store_are_one_launch(emulator, count):
    t = Trial()
    b = t.builder
    cache = filled_cache(t, 2, 16, [9], [3])
    angles = b.sinusoid(t.given([6, 7, 8]), t.weight(6))
    queries, keys, values = t.floats(3, 96).split(32, 32, 32)

    def prepare(x):
        normed = b.norm(x, t.weight(16), epsilon=1e-3, centered=False, width=16)
        return b.rotary(normed, angles, 16, interleaved=False)

    queries = prepare(queries)
    b.store(prepare(keys), b.norm(values, epsilon=1e-3, centered=True, width=16), cache)
    t.expect(b.attention(queries, 16, 0.25, cache=cache, causal=True))
    check_trial(emulator, t)
    with rig(emulator, b.build(), pages=t.pages) as tested:
        tested.run(t.inputs)
        before = count("kernels")
        tested.run(t.inputs)
    assert count("kernels") - before == len(["filling", "angles", "heads", "attention"])


@pytest.mark.parametrize("seed", range(25))
def test_any_mix_of_norms_and_rotations(emulator, monkeypatch, seed):
    """Joining them must respect results that are read twice, and memory that is used again."""
    monkeypatch.setenv("TOLKA_EMULATED_SEED", str(seed))
    t = Trial(random=np.random.default_rng(seed))
    b, random = t.builder, t.random
    cache = filled_cache(t, 2, 8, [9], [5])
    angles = b.sinusoid(t.given(np.arange(5)), t.weight(3))
    pool = [b.scale(t.floats(5, 16), 2) for _ in range(3)]
    for _ in range(random.integers(2, 9)):
        x, place = pool[random.integers(3)], random.integers(3)
        if random.random() < 0.5:
            width = int(random.choice([8, 8, 16]))
            pool[place] = b.norm(x, t.weight(width), epsilon=0.1, centered=True, width=width)
        else:
            pool[place] = b.rotary(x, angles, 8, interleaved=bool(random.integers(2)))
    b.store(pool[1], pool[2], cache)
    t.expect(b.attention(pool[0], 8, 0.3, cache=cache))
    check_trial(emulator, t)
