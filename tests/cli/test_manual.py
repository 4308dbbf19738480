"""The plugin that docs/command-line.md shows."""

from types import ModuleType

from manual.pages import block
from tolka.plugin import registry


def test_plugin_example(run, generator, generator_folder, monkeypatch):
    plugin = ModuleType("example")
    exec(block("docs/command-line.md", "def tolka_commands"), vars(plugin))
    monkeypatch.setattr(registry(), "commands", {})
    registry().add_plugin(plugin, "example")
    expected = generator.generate("a", stop="\n", max_tokens=20)
    assert run("complete", generator_folder, stdin="a").stdout_bytes == f"{expected}\n".encode()
