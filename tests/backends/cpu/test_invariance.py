"""On `cpu`, a sequence's logits are the same bits however it is batched, split or threaded."""

import numpy as np
import pytest

from hub import SMOL, T5, hub_folder
from tolka.engine import Engine, Placement, read_checkpoint
from tolka.testing import step_by_step_logits


def check_invariance(folder, compute_type, lengths):
    def engine(threads):
        placement = Placement(compute_type=compute_type, intra_threads=threads, backend="cpu")
        return Engine(read_checkpoint(folder), placement)

    random = np.random.default_rng(1)
    sequences = [random.integers(4, 100, length).tolist() for length in lengths]
    single = engine(1)
    sources = sequences[::-1] if "encoder" in single.programs else None
    whole = max(lengths)
    alone = [
        step_by_step_logits(single, [ids], sources and [sources[i]], prompt=whole)[0]
        for i, ids in enumerate(sequences)
    ]
    for threads, prompt in [(1, 1), (2, whole), (3, 5), (7, 18), (40, whole)]:
        batched = step_by_step_logits(engine(threads), sequences, sources, prompt=prompt)
        for got, expected in zip(batched, alone, strict=True):
            np.testing.assert_array_equal(got.view(np.int32), expected.view(np.int32))


@pytest.mark.parametrize("compute_type", ["float32", "int8", "bfloat16"])
@pytest.mark.parametrize("name", ["llama", "gpt2", "t5", "windowed", "lfm2"])
def test_tiny_models(instruction_set, folders, name, compute_type, request):
    is_costly = (instruction_set, compute_type) == ("AMX", "bfloat16") and name != "llama"
    if is_costly and not request.config.getoption("--slow"):
        pytest.skip("too long for CI where AMX is emulated; run with --slow")
    # The longest is fed in chunks, which fall differently alone and in a batch.
    check_invariance(folders[name], compute_type, [33, 1, 270, 17, 64])


@pytest.mark.hub
@pytest.mark.parametrize("compute_type", ["float32", "int8"])
@pytest.mark.parametrize("name", [SMOL, T5])
def test_real_models(name, compute_type):
    check_invariance(hub_folder(name), compute_type, [35, 1, 20])
