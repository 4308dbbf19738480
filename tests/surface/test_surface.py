"""The public surface is what snapshot.txt says, and the API reference shows it."""

import ast
import re
from pathlib import Path

import pytest

from manual.pages import PAGES, ROOT
from surface import parts, reference
from surface.changes import compare, from_text, to_text
from surface.python_names import public_names
from surface.routes import routes

SNAPSHOT = Path(__file__).with_name("snapshot.txt")
# These implement modules of `tolka`, and are always installed with the same version of core.
INSIDERS = ("backend_kit", "cli", "ct2", "parallel", "testing", "text")
# What built-in plugins share rather than write twice.
SHARED = {
    "tolka_converters.converter.Converter",
    "tolka_converters.huggingface.tensors.read_tensors",
    "tolka_converters.safetensors_file.read_safetensors",
    "tolka_ct2.lines.line_batches",
    "tolka_models.transformer.distance_attention.distance_attention",
    "tolka_models.transformer.outliers.EXACT_WEIGHTS",
    "tolka_text.translation.glossary.read_glossary",
}
UPDATE = "Run `pytest tests/surface --update`."


@pytest.fixture
def is_updating(request):
    return request.config.getoption("--update", False)


def test_the_snapshot(tmp_path, is_updating):
    surface = parts.python() | parts.commands() | routes(tmp_path)
    surface |= parts.packaging() | parts.headers()
    promised = from_text(SNAPSHOT.read_text("utf-8")) if SNAPSHOT.exists() else {}
    breaks, additions = compare(promised, surface)
    if breaks:
        message = "BREAK: programs written for the last release would fail. Keep the old form too."
        pytest.fail("\n  ".join([message, *breaks]), pytrace=False)
    if is_updating:
        SNAPSHOT.write_text(to_text(surface), "utf-8")
    elif additions:
        message = f"ADDITION: once released, this is kept for good. Is it meant so? {UPDATE}"
        pytest.fail("\n  ".join([message, *additions]), pytrace=False)


def test_the_reference(is_updating):
    for page, text in reference.pages().items():
        if is_updating:
            (ROOT / page).write_text(text, "utf-8")
        if (ROOT / page).read_text("utf-8") != text:
            pytest.fail(f"{page} is out of date. {UPDATE}", pytrace=False)


def test_the_manual_names_every_variable():
    manual = "".join(PAGES.values())
    assert [name for name in parts.variables() if not re.search(rf"\b{name}\b", manual)] == []


def test_packages_import_only_public_names_from_one_another():
    public = {f"{module}.{n.name}" for module, names in public_names().items() for n in names}
    public |= public_names().keys() | SHARED
    private = [
        f"{path.relative_to(ROOT)}: {node.module}.{alias.name}"
        for package in (*ROOT.glob("*/tolka*/"), *ROOT.glob("[bp]*/*/tolka_*/"))
        for path in package.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("tolka")
        if node.module.partition(".")[0] != package.name
        for alias in node.names
        if f"{node.module}.{alias.name}" not in public
        if package.name.removeprefix("tolka_") not in ("tolka", *INSIDERS)
        or re.search(r"\._(?!public|gpu|native|vendor|_version)", f"{node.module}.{alias.name}")
    ]
    assert private == []


@pytest.mark.parametrize(
    ("before", "after", "breaks"),
    [
        (["f(a)"], ["f(a, b=1, *, c=2)"], False),
        (["f(a, *, b)"], ["f(a=0, b=1, **more)"], False),
        (["f(a)"], ["f(a)", "g(b)"], False),
        (["model [required]"], ["model = null"], False),
        (["f(a) [required]"], ["f(a)"], False),
        (["f(a)"], [], True),
        (["f(a)"], ["f(b)"], True),
        (["f(a)"], ["f(a, *, b)"], True),
        (["f(a)"], ["f(a, /)"], True),
        (["f(a)"], ["async f(a)"], True),
        (["f(a=1)"], ["f(a=2)"], True),
        (["f(a, b=1)"], ["f(a, c=1, b=1)"], True),
        (["f(a, b=1)"], ["f(a, *, b=1)"], True),
        (["f(**more)"], ["f()"], True),
        (["f(a)"], ["f(a)", "g() [required]"], True),
        (["f(a) [required]"], ["f(a, b=1) [required]"], True),
        (["--port VALUE = 80"], ["--port VALUE = 81"], True),
        (["int f(int a)"], ["int f(int a, int b)"], True),
        (["1. int a", "1 in all"], ["1. int a", "2. int b", "2 in all"], True),
    ],
)
def test_a_break_is_told_from_an_addition(before, after, breaks):
    found, additions = compare(from_text(to_text({"owner": before})), {"owner": after})
    assert bool(found) == breaks
    assert found or additions
