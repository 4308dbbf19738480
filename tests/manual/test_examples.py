"""Every example in the manual runs as it is written, unless NOT_RUN says why it cannot.

TOLKA_TEST_ENVIRONMENT may name the virtual environment to run them in, such as a user's.
"""

import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import click
import pytest

import hub
from manual.inputs import make_inputs
from manual.pages import PAGES, ROOT, examples
from server.running import until
from tolka_cli.main import cli

NOT_RUN = {
    r"\bpip (install|uninstall|wheel)": "changes the environment; see tests/test_install.py",
    r"^(\S+=\S+ )*(pytest|tox)\b": "runs tests",
    r"python -m benchmarks": "is a benchmark; see tests/cli/test_benchmarks.py",
    r"compile_library\.py": "builds the C library; see tests/backends/portability",
    r"--device cuda|Device\.cuda": "needs a GPU; tests/backends/on_gpu has an emulated one",
    r"python3 build/bundle": "installs and checks a GPU backend on another machine",
    r"tensor_parallel=True": "needs mpirun; see tests/parallel",
    r"--ray |ray\.init": "needs a cluster; see tests/on_ray",
    r"^cmake |find_package|tolka/tolka\.hpp|model\.chat\(\{": "needs libtolka; see tests/libtolka",
    r'#include "tolka_vendor\.h"|"mine"': "is an outline; tests/backends/kit builds a whole one",
    r"^(docker|sudo) ": "needs a container engine or systemd",
    r"faster_whisper": "downloads a converted model; see tests/speech/test_faster_whisper.py",
    r"DocumentFormat": "is run by tests/documents/test_formats.py",
    r"mpnet\.yaml": "is run by tests/models/test_guide.py",
    r"bart-large-mnli": "needs a large model; see tests/text/test_classify.py",
    r"olmo2|Apertus|xielu": "is run by tests/models/test_tutorial.py",
}
"""By a pattern that an example's code holds."""

PRINTED = {
    "README.md": ["Das Haus ist klein.\n"],
    "docs/command-line.md": ["Das Haus ist klein.\n", "Paris", "|||"],
    "docs/embeddings.md": ["PER Ada Lovelace 0 12", "Marta Kowalczyk 24 39", "3.9 million"],
    "docs/serving.md": ['"text":"Das Haus ist klein."', "Paris"],
    "docs/speculation.md": ["The committee will meet again"],
    "docs/speech.md": ["playing in the garden"],
    "docs/text-api.md": ["Das Haus ist klein.\n", "Paris"],
    "docs/tools.md": ["'arguments': {'city': 'Paris'}", "sunny"],
    "docs/token-api.md": ["['▁Das', '▁Haus', '▁ist', '▁klein', '.']"],
}
SLOW = {"docs/converting.md", "docs/performance.md", "docs/quantization.md"}

EXAMPLES = [example for page in PAGES for example in examples(page)]
_IN_THE_GUIDES = {example.code for example in EXAMPLES if example.page != "README.md"}
_HUB_NAME = r"(?<![\w/.-])(?:{})/[\w.-]+".format(
    "HuggingFaceTB|cross-encoder|distilbert|dslim|google-t5|openai|openai-community|"
    "sentence-transformers"
)
_ADDRESS = r"127\.0\.0\.1:\d+"


def reason(example):
    if example.page == "README.md" and example.code in _IN_THE_GUIDES:
        return "is run on its own page"
    return next((why for sign, why in NOT_RUN.items() if re.search(sign, example.code)), None)


def label(example):
    return f"{example.page}: {example.code.strip().splitlines()[-1][:60]}"


class Terminal:
    def __init__(self, folder, stack):
        home = os.environ.get("TOLKA_TEST_ENVIRONMENT")
        programs = Path(home, "bin") if home else Path(sys.executable).parent
        environment = os.environ | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
        environment["OMP_NUM_THREADS"] = "1"
        self._options = {"cwd": folder, "env": environment, "stdin": subprocess.DEVNULL}
        self._folder, self._stack, self._address = folder, stack, None

    def shell(self, code):
        if code.startswith("tolka serve "):
            self._address = self._stack.enter_context(self._serving(code))
            return ""
        return self._run(["sh", "-c", self._addressed(code)])

    def python(self, code):
        (self._folder / "example.py").write_text(self._addressed(code), "utf-8")
        return self._run(["python", "example.py"])

    def _addressed(self, code):
        assert self._address or not re.search(_ADDRESS, code), "The page has started no server"
        return re.sub(_ADDRESS, self._address or "", code)

    def _run(self, command):
        done = subprocess.run(
            command, capture_output=True, encoding="utf-8", timeout=1800, **self._options
        )
        assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
        return done.stdout

    @contextmanager
    def _serving(self, code):
        log = self._folder / "server.log"
        with log.open("w") as file:
            server = subprocess.Popen(
                [*shlex.split(code), "--port=0"], stderr=file, **self._options
            )

        def address():
            assert server.poll() is None, log.read_text()
            return re.search(f"({_ADDRESS})/v1", log.read_text())

        try:
            until(address, "The server did not start", 300)
            yield address()[1]
        finally:
            server.kill()
            server.wait()


def rounded(text):
    return re.sub(r"\d+\.\d+", lambda number: f"{float(number[0]):.2f}", text)


@pytest.mark.hub
@pytest.mark.skipif(sys.platform == "win32", reason="the commands are for a POSIX shell")
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.slow] * (page in SLOW))
        for page in dict.fromkeys(each.page for each in EXAMPLES if not reason(each))
    ],
)
def test_page(page, tmp_path):
    """The commands run in order, and then the Python blocks as one program."""
    runnable = [example for example in examples(page) if not reason(example)]
    assert {example.language for example in runnable} <= {"sh", "python"}
    for name in re.findall(_HUB_NAME, "\n".join(example.code for example in runnable)):
        hub.hub_folder(name)
    printed = ""
    with ExitStack() as stack:
        terminal = Terminal(tmp_path, stack)
        for example in runnable:
            make_inputs(example.code, tmp_path)
            if example.language == "sh":
                printed += (output := terminal.shell(example.code))
                assert not example.output or rounded(output) == rounded(example.output)
        if program := [example.code for example in runnable if example.language == "python"]:
            printed += terminal.python("\n".join(program))
    print(printed)
    assert [words for words in PRINTED.get(page, ()) if words not in printed] == []


@pytest.mark.parametrize("example", EXAMPLES, ids=label)
def test_an_example_is_well_formed(example):
    """This holds for the slow ones too, and for those that are not run."""
    if example.language == "python":
        compile(example.code, example.page, "exec")
    elif command := re.search(r"(?:^|[ /])tolka (\w[^|>]*)", example.code):
        name, *arguments = shlex.split(command[1], comments=True)
        subcommand = cli.get_command(click.Context(cli), name)
        context = click.Context(subcommand, **subcommand.context_settings)
        subcommand.make_parser(context).parse_args(arguments)
    else:
        assert example.language == "sh" or reason(example)


@pytest.mark.parametrize("sign", NOT_RUN)
def test_each_reason_is_in_use(sign):
    assert any(re.search(sign, example.code) for example in EXAMPLES)
    assert all((ROOT / path).exists() for path in re.findall(r"tests/\S+", NOT_RUN[sign]))
