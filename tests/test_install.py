"""Each way to install ends with a working command, in a clean environment outside the checkout."""

import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from hub import T5, hub_folder

ROOT = Path(__file__).parents[1]


def build(kind, folder):
    subprocess.run([sys.executable, "-m", "build", f"--{kind}", "-o", folder, ROOT], check=True)
    [archive] = folder.iterdir()
    return archive


@pytest.mark.hub
@pytest.mark.slow
@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_translates_after_installing(tmp_path, kind):
    hub_folder(T5)
    if kind == "git" and not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    source = f"git+{ROOT.as_uri()}" if kind == "git" else build(kind, tmp_path / "dist")
    venv.create(tmp_path / "venv", with_pip=True)
    scripts = tmp_path / "venv" / "bin"
    clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(program, *arguments):
        command = [scripts / program, *arguments]
        return subprocess.check_output(command, cwd=tmp_path, env=clean, text=True)

    run("pip", "install", "--quiet", source)
    arguments = ["--backend", "cpu", "--from", "en", "--to", "de", "The house is small."]
    assert run("tolka", "translate", T5, *arguments) == "Das Haus ist klein.\n"
