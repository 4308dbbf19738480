"""What `bench` and `profile` report. Nothing here depends on how fast the machine is."""

import json
import re

import numpy as np
import pytest
from click.testing import CliRunner

import tolka
from tolka_cli.main import cli
from tolka_cli.profiling import costs
from tolka_cli.profiling.rehearsal import Rehearsal, rehearse


def run(*arguments):
    result = CliRunner().invoke(cli, [str(argument) for argument in arguments])
    assert result.exit_code == 0, result.output
    return result.output


@pytest.mark.parametrize(
    ("name", "verb", "count"), [("t5", "translate", 2), ("gpt2", "generate", 3)]
)
def test_bench_reports_each_workload(folders, name, verb, count):
    output = run("bench", folders[name], "--rounds", 1)
    assert len(re.findall(rf"^{verb} \d+ x .* tokens/s", output, re.MULTILINE)) == count


def test_profile_counts_the_ops_and_writes_a_timeline(folders, tmp_path):
    shape = ["--input-length", 10, "--output-length", 7]
    output = run("profile", folders["llama"], *shape, "--trace", tmp_path / "trace.json")
    assert re.search(r"decoder: linear 48 -> 72, gated +14 ", output)
    assert re.search(r"Python +7 ", output)
    assert re.search(r"Not divisible among 16 threads: \d+\.\d%", output)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [e["args"]["tokens"] for e in events if e["name"] == "decoder"] == [10] + [1] * 6


def test_the_ceiling_is_the_slower_of_memory_and_arithmetic():
    ceiling = costs.Ceiling(bytes=10, float_operations=100, int8_operations=400)
    assert ceiling.least_seconds(costs.Cost(50, 100, 400)) == 5
    assert ceiling.least_seconds(costs.Cost(5, 100, 400)) == 2


@pytest.mark.parametrize(("region_seconds", "uneven"), [(80 / 16, 0), (16 + 64 / 16, 0.16)])
def test_the_serial_share_is_that_of_amdahls_law(region_seconds, uneven):
    shares = Rehearsal(100, 16, 1, 1, 85, 80, region_seconds).serial_shares()
    assert list(shares.values()) == pytest.approx([0.15, 0.05, uneven])
    serial = sum(shares.values())
    assert 100 * (serial + (1 - serial) / 16) == pytest.approx(20 + region_seconds)


def test_a_rehearsal_divides_the_work_alike_whatever_the_real_threads(folders):
    def counts(real_threads, threads):
        model = tolka.Generator(folders["llama"], intra_threads=real_threads, backend="cpu")
        results = []

        def score():
            results.append(model.forward_batch([list(range(4, 100))] * 4))

        score()
        found = rehearse(model.engine, score, threads)
        score()
        assert all(np.array_equal(result, results[0]) for result in results)
        return found.regions, found.tasks

    assert counts(1, 16) == counts(3, 16)
    assert counts(1, 16)[1] > counts(1, 2)[1] > 0


def test_a_backend_that_cannot_rehearse_is_not_run(folders):
    assert rehearse(tolka.Generator(folders["llama"], backend="numpy").engine, pytest.fail) is None
