"""docs/c-api.md: its commands build the library, and its programs run on it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import hub
from libtolka.conftest import cmake
from manual.pages import ROOT, block, examples

PAGE = "docs/c-api.md"


@pytest.mark.hub
@pytest.mark.slow
@pytest.mark.usefixtures("prefix")
def test_the_page(tmp_path):
    hub.hub_folder(hub.T5), hub.hub_folder(hub.SMOL)
    (tmp_path / "plugins").symlink_to(ROOT / "plugins")
    environment = {"HOME": str(tmp_path), "PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
    for example in examples(PAGE):
        if example.code.startswith("cmake "):
            subprocess.run(example.code, shell=True, cwd=tmp_path, env=environment, check=True)
    chat = f'{{ const tolka::Model model("{hub.SMOL}");\n{block(PAGE, "model.chat")} }}\n}}\n'
    (tmp_path / "main.cpp").write_text(block(PAGE, "int main").removesuffix("}\n") + chat)
    head = (
        "cmake_minimum_required(VERSION 3.18)\nproject(My)\nadd_executable(my_program main.cpp)\n"
    )
    (tmp_path / "CMakeLists.txt").write_text(head + block(PAGE, "find_package"))
    cmake("-S", tmp_path, "-B", tmp_path / "mine", f"-DCMAKE_PREFIX_PATH={tmp_path}/.local")
    cmake("--build", tmp_path / "mine")
    printed = subprocess.check_output([tmp_path / "mine" / "my_program"], encoding="utf-8")
    assert printed.startswith("Das Haus ist klein.")
    assert len(printed.split()) > 20
