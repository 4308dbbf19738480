"""The manual's pages, and their examples."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
    for pattern in ("README.md", "docs/*.md", "benchmarks/README.md")
    for path in sorted(ROOT.glob(pattern))
}
_FENCE = re.compile(r"^```(\w*).*\n((?:.*\n)*?)```$", re.MULTILINE)
_DATA = ("json", "text", "toml", "yaml")


@dataclass(frozen=True)
class Example:
    """A block of code, or one command of a shell block."""

    page: str
    language: str
    code: str
    output: str = ""
    """What a `console` block shows after the command."""


def prose(page):
    return _FENCE.sub("", PAGES[page])


def examples(page):
    for language, code in _FENCE.findall(PAGES[page]):
        if language == "sh":
            for line in re.split(r"(?<!\\)\n", code):
                if line and not line.startswith("#"):
                    yield Example(page, "sh", line)
        elif language == "console":
            for command, output in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", code, re.MULTILINE):
                yield Example(page, "sh", command, output=output)
        elif language not in _DATA:
            yield Example(page, language, code)


def block(page, words):
    """The code of the page's one example that holds these words."""
    [found] = [example.code for example in examples(page) if words in example.code]
    return found
