"""An output layer that is fused with Select changes no result by a bit."""

from contextlib import closing
from itertools import pairwise

import numpy as np
import pytest

from backends.gpu.harness import Rig, rig
from tolka.plugin import registry
from tolka.program.ops import Edit
from tolka_testing.op_cases import Trial

CHOICES = ["top_ids", "top_log_probs", "target_log_probs", "sample_ids", "edited_logits"]


def head(size, width, *, has_norm=True):
    t = Trial()
    x = t.builder.input("x", width=width, dtype="float32")
    if has_norm:
        x = t.builder.norm(x, t.weight(width), epsilon=1e-3, centered=True)
    logits = t.builder.linear(x, t.weight(size, width), t.weight(size) if has_norm else None)
    t.builder.output("logits", logits)
    t.builder.select(logits)
    return t.builder.build()


def inputs(random, size, width, counts):
    """Each row allows so many tokens, and has other edits before and after its bans."""
    edits = []
    for row, count in enumerate(counts):
        edges = np.r_[-1, np.sort(random.choice(size, count, replace=False)), size]
        own = [(Edit.BAN, a + 1, b) for a, b in pairwise(edges)]
        for kind in random.choice([Edit.ADD, Edit.PENALIZE, Edit.PREFER], 2, p=[0.45, 0.45, 0.1]):
            span = np.sort(random.integers(0, size + 1, 2))
            own.insert(random.choice([0, len(own)]), (kind, *span))
        if row and count == counts[row - 1] and random.random() < 0.8:  # As beams have.
            own = [edit[1:] for edit in edits if edit[0] == row - 1]
        edits += [(row, *edit) for edit in own]
    return {
        "x": random.normal(0, 1, (len(counts), width)),
        "edits": edits,
        "amounts": random.uniform(0.5, 1, len(edits)),
        "targets": random.integers(0, size, len(counts)),
        "sampling": [(0, 0.9, 1, random.random()) for _ in counts],
    }


def check(program, size, width, batches):
    random, widths = np.random.default_rng(0), {"top_ids": 3, "top_log_probs": 3}
    backend, skips = registry().backends["cpu"].get(), []
    with rig(backend, program.computing([*CHOICES, "logits"]), "int8_float32") as whole:
        wanted = CHOICES, CHOICES[:2]  # For the best tokens alone, Select skips the others too.
        rigs = [Rig(whole.model, whole.session, program.computing(names)) for names in wanted]
        for counts in batches:
            given = inputs(random, size, width, counts)
            expected = whole.run(given, widths)
            for short, names in zip(rigs, wanted, strict=True):
                found = short.run(given, widths, seconds := np.zeros(len(short.step.program.ops)))
                skips.append(seconds[-1] == 0)  # Select's time then counts as the product's.
                for name in names:
                    np.testing.assert_array_equal(found[name], expected[name], name)
    assert any(skips)
    assert not all(skips)


@pytest.mark.parametrize(("size", "width"), [(2501, 72), (640, 128)])
def test_results_are_those_of_the_whole_product(instruction_set, size, width):
    batches = [[40], [1, 128, 7], [3, 900 * size // 1000], [20] * 30] * 4
    check(head(size, width, has_norm=width == 72), size, width, batches)


@pytest.mark.parametrize(("compute_type", "size"), [("int8_float32", 20011), ("float32", 16384)])
@pytest.mark.parametrize(("threads", "rows"), [(2, 1), (13, 3)])
def test_threads_share_a_row(instruction_set, compute_type, size, threads, rows):
    program, random = head(size, 512), np.random.default_rng(0)
    backend = registry().backends["cpu"].get()
    with (
        rig(backend, program.computing([*CHOICES, "logits"]), compute_type) as whole,
        closing(whole.model.open_session(threads)) as session,
    ):
        shared = Rig(whole.model, session, program.computing(CHOICES[:-1]))
        for trial in range(24):
            given = inputs(random, size, 512, [size - 40 * (trial % 3)] * rows)
            if trial % 4 == 0:
                given |= {"edits": [], "amounts": []}
            if trial % 5 == 0:  # The best tokens are equal, and lie in many tiles.
                firsts = np.sort(random.choice(size, 50, replace=False))
                edits = [(row, Edit.ADD, i, i + 1) for row in range(rows) for i in firsts]
                given |= {"edits": edits, "amounts": [1e12] * len(edits)}
            widths = dict.fromkeys(CHOICES[:2], (1, 2, 8, 40)[trial // 6])
            found = shared.run(given, widths, seconds := np.zeros(len(shared.step.program.ops)))
            assert seconds[-1] == 0
            expected = whole.run(given, widths)
            for name, values in found.items():
                np.testing.assert_array_equal(values, expected[name], name)


def test_more_tokens_than_the_session_keeps_copies_of():
    size, width = 9000, 4096  # It keeps 8,192.
    check(head(size, width), size, width, [[1700]] * 16 + [[1700] * 24, [5]])
