"""The library builds for other systems and with other compilers, and its wheel is portable."""

import os
import runpy
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

SCRIPT = runpy.run_path(str(Path(__file__).parents[3] / "backends/cpu/compile_library.py"))
GENERIC = SCRIPT["INSTRUCTION_SETS"][:1]
PROBE = "from tolka.plugin import registry; print(registry().backends['cpu'].get().probe())"


def build(monkeypatch, compiler, library, *arguments):
    monkeypatch.setenv("CC", shlex.join(map(str, compiler)))
    SCRIPT["compile_library"](library, *arguments)
    return library.read_bytes()


@pytest.mark.parametrize(
    ("target", "magic", "names"),
    [
        ("aarch64-macos", b"\xcf\xfa\xed\xfe\x0c\0\0\x01", [b"NEON_I8MM", b"NEON_DOTPROD"]),
        # zig first compiles MinGW's runtime.
        pytest.param(
            *("x86_64-windows-gnu", b"MZ", [b"AVX512_VNNI", b"AMX kernels", b"KERNEL32.dll"]),
            marks=pytest.mark.slow,
        ),
    ],
    ids=["macos", "windows"],
)
def test_cross_compiling(tmp_path, monkeypatch, capsys, target, magic, names):
    pytest.importorskip("ziglang")
    zig = [sys.executable, "-m", "ziglang", "cc", "-target", target]
    content = build(monkeypatch, zig, tmp_path / "libtolka_cpu.so", ["-O0", "-g0", "-Werror"])
    assert content.startswith(magic)
    assert all(name in content for name in [b"tolka_backend_table", *names])
    assert "Leaving out" not in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["gcc-11", "clang"])
def test_another_compiler(tmp_path, monkeypatch, compiler):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    build(monkeypatch, [compiler], library := tmp_path / "libtolka_cpu.so", ["-Werror"])
    monkeypatch.setenv("TOLKA_CPU_LIBRARY", str(library))
    tests = [
        Path(__file__).parents[2] / f"backends/cpu/test_{n}.py" for n in ("conformance", "products")
    ]
    subprocess.run([sys.executable, "-m", "pytest", "-k", "GENERIC or AVX2", *tests], check=True)


def test_an_old_compiler_leaves_a_set_out(tmp_path, monkeypatch, capsys):
    too_new = SCRIPT["InstructionSet"]("avx2", "__STDC__", "avx2", 8, sample="from_the_future")
    library = tmp_path / "libtolka_cpu.so"
    SCRIPT["compile_library"](library, ["-O0", "-w"], [*GENERIC, too_new])
    assert "Leaving out the avx2 kernels" in capsys.readouterr().err
    monkeypatch.delenv("CT2_FORCE_CPU_ISA", raising=False)
    usual = subprocess.check_output([sys.executable, "-c", PROBE], text=True)
    monkeypatch.setenv("TOLKA_CPU_LIBRARY", str(library))
    found = subprocess.check_output([sys.executable, "-c", PROBE], text=True)
    assert "'GENERIC'" in found
    assert "too old" in found or "'GENERIC'" in usual


def test_one_linux_wheel_serves_every_python(tmp_path):
    pytest.importorskip("auditwheel")
    if not (wheel := os.environ.get("TOX_PACKAGE")):
        pytest.skip("needs the path of a built wheel in TOX_PACKAGE, which tox sets")
    repair = [sys.executable, "-m", "auditwheel", "repair", "--wheel-dir", tmp_path, wheel]
    subprocess.run(repair, check=True)
    [repaired] = tmp_path.glob("*.whl")
    assert "-py3-none-manylinux" in repaired.name
    assert not [name for name in zipfile.ZipFile(repaired).namelist() if ".libs/" in name]
