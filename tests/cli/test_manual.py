"""The examples of docs/text-api.md and docs/command-line.md."""

import re
import shlex
from pathlib import Path
from types import ModuleType

import pytest
from click.testing import CliRunner

import hub
from tolka._cli import cli
from tolka.plugin import registry

DOCS = Path(__file__).parents[2] / "docs"


def examples(page, language):
    return "".join(re.findall(f"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.S))


@pytest.mark.hub
def test_python_examples(capsys):
    hub.hub_folder(hub.T5), hub.hub_folder(hub.SMOL)
    exec(examples("text-api.md", "python"), {})
    printed = capsys.readouterr().out
    assert printed.startswith("Das Haus ist klein.\n")
    assert "Paris" in printed


@pytest.mark.hub
@pytest.mark.parametrize("line", examples("command-line.md", "sh").splitlines())
def test_shell_example(line, tmp_path, monkeypatch):
    words = shlex.split(line)[1:]
    hub.hub_folder(words[1])
    monkeypatch.chdir(tmp_path)
    Path("news.en").write_text("The house is small.\n")
    if "-t" in words:
        Path("news.de").write_text("Das Haus ist klein.\n")
    result = CliRunner().invoke(cli, words)
    assert result.exit_code == 0, result.output
    assert result.stdout.strip() or Path("news.de").read_text() == "Das Haus ist klein.\n"


def test_plugin_example(run, generator, generator_folder, monkeypatch):
    plugin = ModuleType("example")
    exec(examples("command-line.md", "python"), vars(plugin))
    monkeypatch.setattr(registry(), "commands", {})
    registry().add_plugin(plugin, "example")
    expected = generator.generate("a", stop="\n", max_tokens=20)
    assert run("complete", generator_folder, stdin="a").stdout_bytes == f"{expected}\n".encode()
