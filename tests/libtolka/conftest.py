import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from speech.speech_models import save_ctc, wav2vec2
from text.fixtures import *  # noqa: F403
from tiny_encoders import model, save_with_words

HERE = Path(__file__).parent
SOURCE = HERE.parents[1] / "plugins" / "libtolka"


def cmake(*arguments):
    subprocess.run(["cmake", *arguments], check=True)


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """Where libtolka is installed. Its sources and build are gone, and it has been moved."""
    if not (shutil.which("cmake") and shutil.which("c++")):
        pytest.skip("needs CMake and a C++ compiler")
    if not sysconfig.get_config_var("Py_ENABLE_SHARED"):
        pytest.skip("needs a Python with a shared libpython")
    root = tmp_path_factory.mktemp("libtolka")
    source = shutil.copytree(SOURCE, root / "source")
    python = f"-DPython_EXECUTABLE={sys.executable}"
    cmake("-S", source, "-B", source / "build", python, "-DCMAKE_C_FLAGS=-Wall -Werror")
    cmake("--build", source / "build")
    cmake("--install", source / "build", "--prefix", root / "first")
    shutil.rmtree(source)
    return (root / "first").rename(root / "prefix")


@pytest.fixture(scope="session")
def program(prefix, tmp_path_factory):
    """Run an example, or one of this folder's programs, built outside the tree."""
    root = tmp_path_factory.mktemp("programs")
    shutil.copytree(SOURCE / "examples", root, dirs_exist_ok=True)
    shutil.copytree(HERE / "programs", root / "programs")
    with (root / "CMakeLists.txt").open("a") as file:
        file.write("add_subdirectory(programs)\n")
    flags = [f"-DCMAKE_{name}_FLAGS=-Wall -Wextra -Wpedantic -Werror" for name in ("C", "CXX")]
    flags += ["-DCMAKE_NO_SYSTEM_FROM_IMPORTED=ON", f"-DCMAKE_RUNTIME_OUTPUT_DIRECTORY={root}/bin"]
    cmake("-S", root, "-B", root / "build", f"-DCMAKE_PREFIX_PATH={prefix}", *flags)
    cmake("--build", root / "build", "--parallel", "2")

    def run(name, *arguments, stdin="", status=0, **environment):
        done = subprocess.run(
            [root / "bin" / name, *arguments],
            input=stdin,
            cwd=root,
            env=os.environ | {"PATH": os.defpath, "TOLKA_PYTHON": ""} | environment,
            capture_output=True,
            encoding="utf-8",
            timeout=300,
        )
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout

    return run


@pytest.fixture(scope="session")
def encoder_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    save_with_words(model("Bert"), folder)
    return folder


@pytest.fixture(scope="session")
def speech_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("speech")
    save_ctc(wav2vec2(), folder)
    return folder
