"""The fuzzer's targets, under a few seeded changes each."""

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from fuzz.targets import AWKWARD, TARGETS, load, runs_or_is_refused

seeded = settings(
    max_examples=12,
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)


@pytest.mark.parametrize("target", TARGETS, ids=str)
def test_the_seed_is_sound(target):
    """Or the changes below would test nothing."""
    load(target.files(target.seed)).unload()


@pytest.mark.parametrize("target", TARGETS, ids=str)
@seeded
@given(data=st.data())
def test_a_changed_file_runs_or_is_refused(target, data):
    if target.places and data.draw(st.booleans()):
        change = data.draw(st.tuples(st.sampled_from(target.places), st.sampled_from(AWKWARD)))
        content = target.with_value(*change)
    else:
        content = bytearray(target.seed)
        edits = st.tuples(st.integers(0, len(content)), st.integers(0, 4), st.binary(max_size=4))
        for start, count, new in data.draw(st.lists(edits, min_size=1, max_size=3)):
            content[start : start + count] = new
    runs_or_is_refused(target.files(bytes(content)))
