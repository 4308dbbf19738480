import os
from pathlib import Path

import pytest

from tolka.commands import LineReader, map_lines, open_output

LINES = [f"line {number}" for number in range(1, 1001)]
EXPECTED = "".join(f"{line.upper()}\n" for line in LINES)


class Job:
    """Upper-cases a corpus over an earlier output, and can fail after its second batch."""

    def __init__(self, folder):
        self.source, self.output = folder / "in.txt", folder / "résultat 1.txt"
        self.partial = Path(f"{self.output}.partial")
        self.source.write_text("\n".join(LINES))
        self.output.write_text("earlier")

    def run(self, failure=None, **options):
        seen = []

        def function(first, lines):
            assert lines[0] == f"line {first}"
            if failure and first > 500:
                raise failure
            seen.extend(lines)
            return [line.upper() for line in lines]

        map_lines(function, [LineReader(self.source)], self.output, **options)
        return seen

    def interrupt(self, **options):
        with pytest.raises(KeyboardInterrupt) as caught:
            self.run(KeyboardInterrupt(), **options)
        assert "--resume" in caught.value.__notes__[0]
        assert self.output.read_text() == "earlier"

    def names(self):
        return {path.name for path in self.source.parent.iterdir()} - {"in.txt", self.output.name}


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


def test_resume_does_only_the_rest(job):
    job.interrupt()
    with job.partial.open("a") as file:
        file.write("half a li")
    assert job.run(resume=True) == LINES[500:]
    assert (job.output.read_text(), job.names()) == (EXPECTED, set())


def test_resume_with_nothing_to_resume_does_everything(job):
    assert job.run(resume=True) == LINES


def test_unfinished_work_is_not_overwritten(job):
    job.interrupt()
    with pytest.raises(ValueError, match="Add --resume"):
        job.run()
    assert job.run(resume=True) == LINES[500:]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda job: job.source.write_text("\n".join(["new", *LINES])), "input has changed"),
        (lambda job: job.source.write_text("\n".join(LINES[:9])), "input has changed"),
        (lambda job: os.truncate(job.partial, 50), "shorter"),
        (lambda job: Path(f"{job.partial}.json").write_text("[]"), "missing or damaged"),
    ],
)
def test_resume_refuses_another_run(job, change, message):
    job.interrupt()
    change(job)
    before = job.partial.read_bytes()
    with pytest.raises(ValueError, match=message):
        job.run(resume=True)
    assert job.partial.read_bytes() == before


def test_resume_refuses_other_settings(job):
    job.interrupt(settings={"target": "de"})
    with pytest.raises(ValueError, match="its target was 'de', not 'fr'"):
        job.run(resume=True, settings={"target": "fr"})


def test_second_writer_is_refused(job):
    def function(first, lines):
        with pytest.raises(ValueError, match="Another run"):
            job.run(resume=True)
        return lines

    map_lines(function, [LineReader(job.source)], job.output)
    assert job.output.read_text().splitlines() == LINES


def test_failure_before_any_output_leaves_nothing(job):
    with pytest.raises(ZeroDivisionError):
        map_lines(lambda *_: 1 / 0, [LineReader(job.source)], job.output)
    with pytest.raises(ZeroDivisionError), open_output(job.output) as write:
        write(str(1 / 0))
    assert (job.output.read_text(), job.names()) == ("earlier", set())


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_input_is_never_the_output(job, link):
    job.output = job.source.with_name("link") if link else job.source
    if link:
        link(job.source, job.output)
    with pytest.raises(ValueError, match="same file"):
        job.run()
    assert job.source.read_text() == "\n".join(LINES)


def test_link_and_permissions_survive(job):
    real = job.output
    real.chmod(0o600)
    job.output = real.with_name("link")
    job.output.symlink_to(real)
    job.run()
    assert job.output.is_symlink()
    assert (real.read_text(), real.stat().st_mode & 0o777) == (EXPECTED, 0o600)


def test_inputs_of_different_lengths(job):
    readers = [LineReader(job.source), LineReader(job.output)]
    with pytest.raises(ValueError, match=r"in.txt' has 1000 and .* has 1\."):
        map_lines(lambda *_: [], readers)
