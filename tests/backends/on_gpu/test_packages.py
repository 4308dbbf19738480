"""The GPU distributions: their sdists, their compilers, and how they behave with no device.

TOLKA_TEST_GPU_PACKAGES names those that must be installed; others may be skipped.
"""

import json
import os
import runpy
import subprocess
import sys
import tarfile
import tomllib
from pathlib import Path

import pytest
from hatchling.builders.sdist import SdistBuilder
from hatchling.builders.wheel import WheelBuilder

import tolka
from tolka.plugin import registry

ROOT = Path(__file__).parents[3]
MODEL = ROOT / "tests/converters/native/format-1/float32"
REQUIRED = os.environ.get("TOLKA_TEST_GPU_PACKAGES", "").split()


@pytest.fixture(params=REQUIRED or ["cuda", "rocm"])
def installed(request):
    if not REQUIRED and request.param not in registry().backends:
        pytest.skip(f"the {request.param} backend is not installed")
    return request.param


def without_devices(*arguments):
    hidden = {"CUDA_VISIBLE_DEVICES": "-1", "HIP_VISIBLE_DEVICES": "-1"}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | hidden, capture_output=True, text=True)


def test_info_reports_no_device(installed):
    done = without_devices("-m", "tolka", "info", "--json", "--device", "auto")
    assert (done.returncode, done.stderr) == (0, "")
    report = json.loads(done.stdout)
    (row,) = [row for row in report["backends"] if row["name"] == installed]
    assert (row["package"], row["device"]) == (f"tolka-backend-{installed}", "cuda")
    assert "no device" in row["problem"]
    assert report["choice"]["device"] == "cpu"


def test_the_cpu_does_the_work_quietly(installed):
    script = """if True:
        import sys, tolka
        model = tolka.Generator(sys.argv[1], "auto")
        print(tolka.get_cuda_device_count(), model.device, model.forward_batch([[4, 5]]).shape[:2])
        try:
            tolka.Generator(sys.argv[1], "cuda")
        except ValueError as error:
            print(error)
    """
    done = without_devices("-c", script, MODEL)
    assert (done.returncode, done.stderr) == (0, "")
    result, refusal = done.stdout.splitlines()
    assert result == "0 cpu [1, 2]"
    assert refusal.startswith("unsupported device cuda: ")
    assert f"{installed}: no device" in refusal


def test_a_load_on_the_cpu_opens_no_gpu_library(installed):
    script = (
        "import sys, tolka; tolka.Generator(sys.argv[1]); print(open('/proc/self/maps').read())"
    )
    maps = without_devices("-c", script, MODEL).stdout
    assert "libtolka_cpu" in maps
    assert "libtolka_gpu" not in maps


def test_the_library_has_code_for_its_devices(installed):
    library = registry().backends[installed].get().library_path.read_bytes()
    devices = os.environ.get("TOLKA_ROCM_ARCHITECTURES", "gfx90a,gfx1030").split(",")
    marks = {"cuda": [b".nv_fatbin"], "rocm": [f"amdhsa--{name}".encode() for name in devices]}
    assert [mark for mark in marks[installed] if mark not in library] == []


@pytest.mark.parametrize("name", ["cuda", "rocm", "mkl", "ruy"])
def test_an_sdist_needs_nothing_outside_itself(name, tmp_path):
    builder = SdistBuilder(str(ROOT / "backends" / name))
    with tarfile.open(next(builder.build(directory=str(tmp_path)))) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(tmp_path / "source")
    (source,) = (tmp_path / "source").iterdir()
    assert WheelBuilder(str(source)).metadata.version == tolka.__version__
    settings = tomllib.loads((source / "pyproject.toml").read_text())
    hook = runpy.run_path(
        str(source / settings["tool"]["hatch"]["build"]["hooks"]["custom"]["path"])
    )
    assert hook["ROOT"] == source.resolve() / "shared"
    shared = "backends/cuda/src/**/*.[ch]*" if name in ("cuda", "rocm") else "backends/kit/*.h"
    needed = [*ROOT.glob(shared), *ROOT.glob("core/tolka/backend/*.h")]
    assert [p for p in needed if not (hook["ROOT"] / p.relative_to(ROOT)).exists()] == []


@pytest.fixture
def script(tmp_path, monkeypatch):
    """The build script, with an nvcc that only answers its questions."""
    nvcc = tmp_path / "nvcc"
    nvcc.write_text("#!/bin/sh\necho release 12.4 sm_70 sm_75 sm_80 sm_86 sm_90\n")
    nvcc.chmod(0o755)
    monkeypatch.setenv("NVCC", str(nvcc))
    for name in ("TOLKA_CUDA_ARCHITECTURES", "TOLKA_ROCM_ARCHITECTURES"):
        monkeypatch.delenv(name, raising=False)
    return runpy.run_path(str(ROOT / "backends" / "cuda" / "compile_kernels.py"))


def codes(tools):
    return [word.rpartition("=")[2] for word in tools.compile if word.startswith("-gencode")]


def test_architectures_follow_the_compiler_and_the_variable(script, monkeypatch):
    assert codes(script["toolchain"]("cuda")) == ["sm_75", "sm_80", "sm_90", "compute_90"]
    monkeypatch.setenv("TOLKA_CUDA_ARCHITECTURES", "8.6; sm_75")
    assert codes(script["toolchain"]("cuda")) == ["sm_75", "sm_86", "compute_86"]
    for setting, words in [("70", "from 7.5 up"), ("ampere", "from 7.5 up"), ("120", "knows only")]:
        monkeypatch.setenv("TOLKA_CUDA_ARCHITECTURES", setting)
        with pytest.raises(RuntimeError, match=words):
            script["toolchain"]("cuda")


def test_the_portable_kernels_build_for_nvidia_too(script, monkeypatch):
    monkeypatch.setenv("TOLKA_ROCM_ARCHITECTURES", "sm_90")
    tools = script["toolchain"]("rocm")
    assert codes(tools) == ["sm_90", "compute_90"]
    assert "-DTOLKA_PORTABLE_KERNELS" in tools.compile
    monkeypatch.setenv("TOLKA_ROCM_ARCHITECTURES", "sm_90,gfx90a")
    with pytest.raises(RuntimeError, match="either AMD's architectures"):
        script["toolchain"]("rocm")


def test_nvcc_comes_from_pypi_only_where_the_system_has_none_that_serves(script, tmp_path):
    assert script["build_requirements"]("cuda") == script["build_requirements"]("rocm") == []
    (tmp_path / "nvcc").write_text("#!/bin/sh\necho release 11.8\n")
    assert script["build_requirements"]("cuda") == [script["NVCC_FROM_PYPI"]]
