"""Tolka on other CPUs, which qemu-user plays."""

import json
import os
import platform
import runpy
import shutil
import site
import subprocess
import sys
from pathlib import Path

import pytest

from hub import T5, hub_folder

HERE = Path(__file__).parent
ARM_COMPILER = "aarch64-linux-gnu-gcc"
REPORT = """
from tolka.plugin import registry
from tolka.testing import check_op

for kind in ("float32", "int8_float32"):
    check_op("cpu", "linear_saturating" if "int8" in kind else "linear_fused", kind)
print(registry().backends["cpu"].get().probe().instruction_set)
"""
TRANSLATE = """
import json, sys, tolka

translator = tolka.Translator(sys.argv[1], compute_type=sys.argv[2], backend="cpu")
source = "▁translate ▁English ▁to ▁German : ▁The ▁house ▁is ▁wonderful . </s>".split()
print(json.dumps(translator.translate_batch([source], beam_size=1)[0].hypotheses[0]))
"""

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 host")


def need(*programs):
    if missing := [name for name in programs if not shutil.which(name)]:
        pytest.skip(f"needs {' and '.join(missing)}")


def run(command, **settings):
    settings = {"CT2_FORCE_CPU_ISA": "", "OPENBLAS_NUM_THREADS": "1"} | settings
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def on_arm(tmp_path_factory):
    """Runs Python on the named Arm CPU. TOLKA_TEST_ARM_PYTHON may name an unpacked one."""
    need("qemu-aarch64", ARM_COMPILER, "apt-get")
    if platform.freedesktop_os_release()["ID"] != "debian":
        pytest.skip("needs Debian, whose mirrors have arm64 packages")
    folder = tmp_path_factory.mktemp("arm")
    root = Path(os.environ.get("TOLKA_TEST_ARM_PYTHON") or folder)
    if not (root / "packages").exists():
        runpy.run_path(str(HERE / "arm_python.py"))["main"](root)
    library = folder / "libtolka_cpu.so"
    script = HERE.parents[2] / "backends/cpu/compile_library.py"
    run([sys.executable, script, library, "-Werror"], CC=ARM_COMPILER)
    # As a site folder, so that an editable install works too.
    (folder / "usercustomize.py").write_text(
        f"import site; site.addsitedir({site.getsitepackages()[0]!r})"
    )
    return lambda cpu, *arguments: run(
        ["qemu-aarch64", "-cpu", cpu, "-L", root, root / "usr/bin/python3", *arguments],
        PYTHONPATH=f"{root / 'packages'}:{folder}",
        PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
        TOLKA_CPU_LIBRARY=str(library),
        # Otherwise OpenBLAS would pick SVE, which qemu runs far more slowly.
        OPENBLAS_CORETYPE="ARMV8",
    )


NEWEST_ARM = "max,sve=off,pauth=off"


@pytest.mark.parametrize(
    "kernels",
    [
        "NEON and not NEON_NO",
        "(NEON_NO or GENERIC) and (int8 or int4)",
        pytest.param("(NEON_NO or GENERIC) and not (int8 or int4)", marks=pytest.mark.slow),
    ],
    ids=["i8mm", "older_integers", "older_floats"],
)
def test_arm_passes_the_conformance_suite(on_arm, kernels):
    tests = [HERE.parent / f"cpu/test_{name}.py" for name in ("conformance", "products")]
    chosen = f"({kernels}) and not amx"
    output = on_arm(NEWEST_ARM, "-m", "pytest", "-q", "-pno:cacheprovider", "-k", chosen, *tests)
    assert "skipped" not in output


@pytest.mark.parametrize(
    ("cpu", "best"),
    [("cortex-a72", "NEON"), pytest.param("neoverse-n1", "NEON_DOTPROD", marks=pytest.mark.slow)],
)
def test_an_older_arm_cpu(on_arm, cpu, best):
    assert on_arm(cpu, "-c", REPORT).split() == [best]


@pytest.mark.hub
@pytest.mark.slow
@pytest.mark.parametrize("compute_type", ["int8", "float32"])
def test_arm_translates(on_arm, compute_type):
    tokens = json.loads(on_arm(NEWEST_ARM, "-c", TRANSLATE, hub_folder(T5), compute_type))
    assert tokens == ["▁Das", "▁Haus", "▁ist", "▁wunderbar", "."]


@pytest.mark.parametrize(
    ("cpu", "forced", "best"),
    [
        ("Nehalem", "", "GENERIC"),
        pytest.param("SandyBridge", "AVX", "GENERIC", marks=pytest.mark.slow),
        pytest.param("Haswell", "", "AVX2", marks=pytest.mark.slow),
    ],
)
def test_an_older_x86_cpu_runs_the_installed_library(cpu, forced, best):
    need("qemu-x86_64")
    command = ["qemu-x86_64", "-cpu", cpu, sys.executable, "-c", REPORT]
    assert run(command, CT2_FORCE_CPU_ISA=forced).split() == [best]
