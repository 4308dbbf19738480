"""Whatever the manual and Tolka's messages point to is there."""

import re
from collections import Counter

import pytest

from manual.pages import PAGES, ROOT, prose

FOLDERS = "backends|benchmarks|converters|core|docs|plugins|specs|tests"


def anchors(page):
    """As GitHub makes them from headings."""
    seen = Counter()
    for heading in re.findall(r"^#+ (.*)", prose(page), re.MULTILINE):
        slug = re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
        yield f"{slug}-{seen[slug]}" if seen[slug] else slug
        seen[slug] += 1


def links(page):
    for target in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        if "://" not in target:
            name, _, anchor = target.partition("#")
            yield ((ROOT / page).parent / name if name else ROOT / page).resolve(), anchor


@pytest.mark.parametrize("page", PAGES)
def test_links_and_anchors(page):
    for path, anchor in links(page):
        assert path.exists()
        assert not anchor or anchor in anchors(path.relative_to(ROOT.resolve()).as_posix()), path


@pytest.mark.parametrize("page", PAGES)
def test_paths(page):
    paths = re.findall(rf"(?<=[`\s])(?:{FOLDERS})/[\w./-]*[\w/](?=[`\s])", PAGES[page])
    assert [path for path in paths if "NAME" not in path and not (ROOT / path).exists()] == []


def test_the_readme_leads_to_every_page():
    assert set((ROOT / "docs").resolve().glob("*.md")) <= {path for path, _ in links("README.md")}


def test_the_pages_that_the_source_names():
    for folder in ("backends", "converters", "core", "plugins"):
        for path in (ROOT / folder).rglob("*.py"):
            assert set(re.findall(r"docs/[\w-]+\.md", path.read_text("utf-8"))) <= set(PAGES), path
