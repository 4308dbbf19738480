"""Select over vocabularies that take several blocks."""

import numpy as np
import pytest

from backends.gpu.harness import assert_alike, rig
from tolka.program import Builder
from tolka.program.ops import Edit

SIZE = 9001


def program(outputs=None, size=SIZE):
    builder = Builder()
    builder.select(builder.input("logits", width=size, dtype="float32"))
    return builder.build().computing(outputs) if outputs else builder.build()


def inputs(logits, edits=(), sampling=(0, 1, 0, 0)):
    rows = len(logits)
    return {
        "logits": logits,
        "edits": [edit[:4] for edit in edits],
        "amounts": [edit[4] for edit in edits],
        "targets": np.arange(rows) * 4099 % logits.shape[1],
        "sampling": np.broadcast_to(sampling, (rows, 4)),
    }


def compare(device, given, outputs=None, k=9):
    made, widths = program(outputs, given["logits"].shape[1]), {"top_ids": k, "top_log_probs": k}
    with rig(None, made) as reference, rig(device, made) as tested:
        assert_alike(tested.run(given, widths), reference.run(given, widths))


@pytest.mark.parametrize("kinds", [list(Edit), [Edit.BAN, Edit.ADD, Edit.PENALIZE]])
@pytest.mark.parametrize("outputs", [None, ["top_ids"], ["target_log_probs"], ["sample_ids"]])
def test_edits_and_draws(device, kinds, outputs):
    random = np.random.default_rng(len(kinds))
    logits = random.normal(0, 3, (8, SIZE))
    logits[::3] = np.round(logits[::3])
    firsts = random.integers(1, SIZE, 30)
    ends = np.minimum(SIZE, firsts + random.choice([0, 1, 5000], 30))
    rows = np.sort(random.integers(0, 7, 30))
    edits = zip(
        rows, random.choice(kinds, 30), firsts, ends, random.uniform(0.5, 2, 30), strict=True
    )
    cuts = [(0, 1), (40, 1), (0, 0.9), (5000, 0.5), (1, 1), (0, 1e-9), (3, 0.99), (SIZE, 1)]
    sampling = [(*cut, random.choice([0.5, 1, 2]), random.random()) for cut in cuts]
    compare(device, inputs(logits, list(edits), sampling), outputs)


def test_a_row_with_hundreds_of_edits_applies_them_in_order(device):
    random = np.random.default_rng(0)
    firsts = random.integers(3900, 4300, 700)
    kinds = random.choice([Edit.BAN, Edit.ADD, Edit.PENALIZE], 700, p=[0.01, 0.5, 0.49])
    ends = firsts + np.where(kinds == Edit.BAN, 1, random.choice([1, 2, 257], 700))
    amounts = np.where(kinds == Edit.ADD, random.normal(0, 1, 700), random.uniform(1, 1.02, 700))
    edits = zip([1] * 700, kinds, firsts, ends, amounts, strict=True)
    edits = sorted(edits, key=lambda edit: edit[1] == Edit.BAN)  # Nothing then overflows.
    compare(device, inputs(random.normal(0, 3, (3, SIZE)), edits))


def test_equal_logits_go_by_id_whatever_the_sign_of_zero(device):
    logits = np.full((1, SIZE), -1.0)
    logits[0, [8999, 5000, 4096, 4095, 3]] = 0.0, -0.0, 0.0, -0.0, -0.0
    compare(device, inputs(logits))


def test_more_candidates_than_the_last_block_has_tokens(device):
    compare(device, inputs(np.random.default_rng(0).normal(0, 1, (1, 4100))), k=300)


def test_a_block_of_minus_infinity_weighs_nothing(device):
    logits = np.random.default_rng(0).normal(0, 1, (2, SIZE))
    logits[:, :8192] = -np.inf
    compare(device, inputs(logits, sampling=[(0, 0.9, 1, 0), (0, 1, 1, 1 - 2**-24)]))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_row_that_is_not_finite_gives_nan_and_valid_ids(device, bad):
    logits = np.random.default_rng(0).normal(0, 1, (3, SIZE))
    logits[0, 8500] = logits[1] = bad
    with rig(device, program()) as tested:
        widths = {"top_ids": 3, "top_log_probs": 3}
        results = tested.run(inputs(logits, sampling=(5, 0.9, 1, 0.5)), widths)
    for name in ("top_log_probs", "target_log_probs", "sample_log_probs"):
        assert np.isnan(results[name]).all(axis=1).tolist() == [True, True, False]
    for name in ("top_ids", "sample_ids"):
        assert ((results[name] >= 0) & (results[name] < SIZE)).all()


def test_a_graph_follows_what_each_run_needs(device):
    made, random = program(["top_ids", "sample_ids"], 500), np.random.default_rng(0)
    settings = [(0, 1, 0, 0), (0, 1, 1, 0.7), (4, 1, 1, 0.7), (0, 0.5, 1, 0.7)]
    with rig(None, made) as reference, rig(device, made) as tested:
        for run in range(24):
            edits = [(1, Edit.PREFER if run % 2 else Edit.BAN, 100, 400, 0)]
            given = inputs(random.normal(0, 1, (2, 500)), edits, settings[run // 2 % 4])
            widths = {"top_ids": 2 + (run == 20)}
            assert_alike(tested.run(given, widths), reference.run(given, widths))
        assert "graphs" in device.taken(tested.model)
