"""Ranking many tokens, as a wide beam does, which takes another way than ranking a few."""

import numpy as np
import pytest

from backends.gpu.harness import rig
from tolka.plugin import registry
from tolka.program import Builder

SIZE = 3001


def ranked(logits, k):
    builder, rows = Builder(), len(logits)
    builder.select(builder.input("logits", width=SIZE, dtype="float32"))
    program = builder.build().computing(["top_ids", "top_log_probs"])
    given = {"logits": logits, "edits": [], "amounts": [], "targets": [0] * rows}
    with rig(registry().backends["cpu"].get(), program, "float32") as each:
        widths = dict.fromkeys(program.outputs, k)
        return each.run(given | {"sampling": np.zeros((rows, 4))}, widths)


@pytest.mark.parametrize("k", [256, 257, 2000, SIZE])
def test_the_lower_id_goes_first_among_equals(k):
    logits = np.random.default_rng(0).normal(0, 3, (5, SIZE)).astype(np.float32)
    logits[1] = np.round(logits[1])
    logits[2, 9:] = np.finfo(np.float32).min
    logits[3, ::2] = -np.inf
    logits[4] *= 0
    expected = np.argsort(-logits, axis=1, kind="stable")[:, :k]
    np.testing.assert_array_equal(ranked(logits, k)["top_ids"], expected)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("count", [1, SIZE - 5])
def test_a_broken_row_gives_nan(value, count):
    logits = np.zeros((1, SIZE), np.float32)
    logits[0, :count] = value
    found = ranked(logits, 300)
    assert np.isnan(found["top_log_probs"]).all()
    assert 0 <= found["top_ids"].min() <= found["top_ids"].max() < SIZE
