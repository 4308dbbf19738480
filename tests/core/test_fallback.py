"""An op that a backend lacks runs on another."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

import tolka
from tolka.errors import BackendUnavailableError
from tolka.plugin import Entry, registry
from tolka.program import ops
from tolka.testing import check_op
from tolka_backend_numpy._backend import NumpyBackend
from tolka_cli.main import cli


class Lacking(NumpyBackend):
    priority = -1

    def __init__(self, kinds):
        self.kinds = kinds

    def supports(self, op):
        return not isinstance(op, self.kinds)

    def load(self, programs, options):
        assert all(self.supports(op) for program in programs for op in program.ops)
        return super().load(programs, options)


@pytest.fixture
def lacking(monkeypatch):
    def install(*kinds):
        entry = Entry("lacking", "tests", lambda: Lacking(kinds))
        monkeypatch.setitem(registry().backends, "lacking", entry)

    return install


@pytest.mark.parametrize("case", ["convolution", "experts", "linear_fused"])
def test_conformance(lacking, case):
    lacking(ops.Custom, ops.Experts, ops.Linear, ops.Norm)
    check_op("lacking", case, "float32")


def test_a_model_with_recurrent_state(lacking, folders):
    lacking(ops.Custom, ops.Rotary, ops.Embed, ops.Gather)
    options = {"beam_size": 3, "max_length": 12, "end_token": [], "return_scores": True}
    found, expected = (
        tolka.Generator(folders["lfm2"], backend=name).generate_batch([["t5"], ["t6"]], **options)
        for name in ("lacking", "numpy")
    )
    assert [r.sequences for r in found] == [r.sequences for r in expected]
    np.testing.assert_allclose([r.scores for r in found], [r.scores for r in expected], 1e-4)


def test_an_encoder_whose_readers_run_on_a_helper(lacking, folders):
    lacking(ops.Linear)
    found, expected = (
        tolka.Translator(folders["t5"], backend=name).score_batch([["t5", "t6"]], [["t7"]])[0]
        for name in ("lacking", "numpy")
    )
    np.testing.assert_allclose(found.log_probs, expected.log_probs, 1e-4)


def test_info_says_so(lacking, folders):
    lacking(ops.Custom)
    command = ["info", str(folders["lfm2"]), "--backend=lacking"]
    assert "tolka.causal_convolution runs on 'cpu'" in CliRunner().invoke(cli, command).output
    report = json.loads(CliRunner().invoke(cli, [*command[:2], "--json"]).output)
    assert report["choice"]["fallbacks"] == {}


def test_attention_over_a_cache_has_no_fallback(lacking, folders):
    lacking(ops.Attention)
    with pytest.raises(BackendUnavailableError, match="lacks Attention"):
        tolka.Generator(folders["llama"], backend="lacking")
