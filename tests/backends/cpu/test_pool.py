import os
import shlex
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
SOURCES = ROOT / "backends" / "cpu" / "src"


def check_program(tmp_path, source, flags):
    compiler = [*shlex.split(os.environ.get("CC") or "cc"), *flags, "-pthread"]
    program = tmp_path / "program"
    empty = subprocess.run([*compiler, "-xc", "-", "-o", program], input=b"int main(){}")
    if empty.returncode or subprocess.run([program], capture_output=True).returncode:
        pytest.skip(f"programs built with {' '.join(flags)} do not run on this machine")
    files = [SOURCES / f"{name}.c" for name in ("platform", "memory", "error")]
    includes = [f"-iquote{SOURCES}", f"-I{ROOT / 'core' / 'tolka' / 'backend'}"]
    main = Path(__file__).with_name(source)
    subprocess.run([*compiler, *includes, main, *files, "-o", program], check=True)
    done = subprocess.run([program], capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("flags", [["-O2"], ["-O1", "-fsanitize=thread"]], ids=["plain", "tsan"])
def test_every_task_runs_once_and_without_races(tmp_path, flags):
    check_program(tmp_path, "pool_stress.c", flags)


def test_a_rehearsal_finds_how_long_many_threads_would_take(tmp_path):
    check_program(tmp_path, "pool_rehearsal.c", ["-O2"])
