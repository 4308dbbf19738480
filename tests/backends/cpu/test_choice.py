import platform

import pytest

import tolka
from tolka.engine.choice import choose_backend, choose_threads
from tolka.plugin import Entry, Registry, hookimpl, registry


def test_the_native_backend_is_the_default(monkeypatch):
    monkeypatch.delenv("TOLKA_BACKEND", raising=False)
    assert choose_backend("cpu").name == "cpu"
    monkeypatch.setenv("TOLKA_BACKEND", "numpy")
    assert choose_backend("cpu").name == "numpy"
    assert choose_backend("cpu", "cpu").name == "cpu"


@pytest.mark.parametrize("name", ["avx2", "SSE9", " AVX2"])
def test_an_unknown_instruction_set_is_an_error(folders, monkeypatch, name):
    monkeypatch.setenv("CT2_FORCE_CPU_ISA", name)
    with pytest.raises(ValueError, match=f"Invalid CPU ISA: {name}. Set CT2_FORCE_CPU_ISA to GEN"):
        tolka.Generator(folders["llama"])


def test_an_unsupported_instruction_set_is_an_error(folders, monkeypatch):
    best = choose_backend("cpu", "cpu").capabilities.instruction_set
    if platform.machine() != "x86_64" or best.startswith("AVX512"):
        pytest.skip("this CPU has every instruction set of its architecture")
    monkeypatch.setenv("CT2_FORCE_CPU_ISA", "AVX512")
    with pytest.raises(ValueError, match="The CPU does not support AVX512"):
        tolka.Generator(folders["llama"])


def test_a_backend_whose_library_is_missing(monkeypatch, caplog):
    monkeypatch.setenv("TOLKA_CPU_LIBRARY", "missing.so")
    broken = type(registry().backends["cpu"].get())()
    monkeypatch.setitem(registry().backends, "cpu", Entry("cpu", "tolka", lambda: broken))
    assert choose_backend("cpu").name == "numpy"
    assert "its library does not load" in caplog.text
    with pytest.raises(ValueError, match="its library does not load"):
        choose_backend("cpu", "cpu")


def test_a_plugin_with_a_misspelled_hook_adds_nothing():
    class Plugin:
        @hookimpl
        def tolka_families(self, register):
            register("new", object)

        @hookimpl
        def tolka_raeders(self, register):
            register("new", object)

    with pytest.raises(Exception, match="tolka_raeders"):
        (fresh := Registry()).add_plugin(Plugin(), "test")
    assert not fresh.families


def test_threads_follow_the_argument_and_then_the_environment(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "5")
    assert choose_threads(3, 1)[0] == 3
    assert choose_threads(0, 1)[0] == 5
    monkeypatch.delenv("OMP_NUM_THREADS")
    assert choose_threads(0, 4096)[0] == 1
    monkeypatch.setattr("tolka.engine.choice.usable_cores", lambda: 64)
    assert [choose_threads(0, workers)[0] for workers in (1, 3)] == [64, 21]
