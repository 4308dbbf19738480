"""Ranking one token, a few and many, each of which takes another way."""

import numpy as np
import pytest

from backends.gpu.harness import rig
from tolka.plugin import registry
from tolka.program import Builder

SIZE = 3001


def ranked(logits, k):
    builder, (rows, size) = Builder(), logits.shape
    builder.select(builder.input("logits", width=size, dtype="float32"))
    program = builder.build().computing(["top_ids", "top_log_probs"])
    given = {"logits": logits, "edits": [], "amounts": [], "targets": [0] * rows}
    with rig(registry().backends["cpu"].get(), program, "float32") as each:
        widths = dict.fromkeys(program.outputs, k)
        return each.run(given | {"sampling": np.zeros((rows, 4))}, widths)


@pytest.mark.parametrize(
    ("k", "size"),
    [
        *((k, SIZE) for k in (1, 2, 8, 33, 256, 257, 2000, SIZE)),
        *((k, size) for size in (3, 31, 32, 64, 129, 256) for k in (1, 3, size)),
    ],
)
def test_the_lower_id_goes_first_among_equals(k, size):
    logits = np.random.default_rng(0).normal(0, 3, (40, size)).astype(np.float32)
    logits[1] = np.round(logits[1])
    logits[2, 9:] = np.finfo(np.float32).min
    logits[3, ::2] = -np.inf
    logits[4] *= 0
    logits[5].sort()
    logits[6] = np.round(logits[5])
    logits[7, :-1] = -np.inf
    expected = np.argsort(-logits, axis=1, kind="stable")[:, :k]
    np.testing.assert_array_equal(ranked(logits, k)["top_ids"], expected)


@pytest.mark.parametrize("value", [np.nan, -np.nan, np.inf])
@pytest.mark.parametrize("k", [1, 8, 300])
def test_a_broken_row_gives_nan(value, k):
    logits = np.random.default_rng(0).normal(0, 3, (5, SIZE)).astype(np.float32)
    for row, broken in zip(logits, np.s_[0, 77, -1, :-5, :], strict=True):
        row[broken] = value
    found = ranked(logits, k)
    assert np.isnan(found["top_log_probs"]).all()
    assert 0 <= found["top_ids"].min() <= found["top_ids"].max() < SIZE
