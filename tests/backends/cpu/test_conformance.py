import numpy as np
import pytest

from tolka.program import ops
from tolka_testing.backends import CONFORMANCE_CASES, check_op
from tolka_testing.op_cases import OP_CASES, Trial
from tolka_testing.trials import compare


@pytest.mark.parametrize(("case", "compute_type"), CONFORMANCE_CASES)
def test_cpu_matches_numpy(instruction_set, case, compute_type):
    check_op("cpu", case, compute_type)


def test_the_cases_cover_every_op():
    covered = set()
    for build, _ in OP_CASES.values():
        build(trial := Trial())
        covered |= {type(op) for op in trial.builder.build().ops}
    # An all-reduce needs a group of sessions, which tests/parallel has.
    assert covered == set(ops.Op.__subclasses__()) - {ops.AllReduce}


@pytest.mark.parametrize("shape", [(1, 40), (30, 40)])
def test_an_int8_scale_of_128_for_127_is_caught(shape):
    expected = np.random.default_rng(0).normal(0, 1, shape).astype(np.float32)
    with pytest.raises(AssertionError, match="off in most places"):
        compare({"y": expected * 128 / 127}, {"y": expected}, Trial(), "", "int8", on_gpu=False)
