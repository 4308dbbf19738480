"""What a fresh process does, and leaves undone, on its way to a first result."""

import subprocess
import sys
import zipfile

import cffi
import pytest

from tolka import _entry_points, plugin
from tolka.backend import _abi, _headers

SLOW_IMPORTS = {
    *("argparse", "babel", "click", "huggingface_hub", "importlib.metadata", "jinja2"),
    *("pycparser", "sentencepiece", "tokenizers", "torch", "tqdm", "transformers", "yaml"),
    *("tolka_converters.ctranslate2.folder", "tolka_converters.frameworks.marian"),
}


def modules_after(code):
    script = f"import sys, tolka\n{code}\nprint(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_importing_tolka_imports_nothing_of_it():
    assert not {name for name in modules_after("") if name.startswith(("tolka.", "numpy"))}


def test_a_second_load_imports_no_parser(folders):
    code = f"tolka.Generator({str(folders['llama'])!r}, backend='cpu').forward_batch([[5]])"
    modules_after(code)
    assert not modules_after(code) & SLOW_IMPORTS


def test_compiled_headers_have_the_layout_of_parsed_ones():
    parsed = cffi.FFI()
    parsed.cdef(_headers.declarations())
    types = {name: parsed.typeof(name) for name in parsed.list_types()[0]}
    structs = {name: t.fields for name, t in types.items() if t.kind == "struct" and t.fields}
    assert "tolka_op" in structs
    for name, fields in structs.items():
        assert _abi.ffi.sizeof(name) == parsed.sizeof(name)
        for field, place in fields:
            assert _abi.ffi.offsetof(name, field) == place.offset


def test_tables_of_other_headers_are_not_used(tmp_path, monkeypatch):
    monkeypatch.setattr(_headers, "PRECOMPILED", tmp_path / "tables")
    for size in (3, 5):
        text = f"typedef struct {{ char a[{size}]; }} sample;"
        monkeypatch.setattr(_headers, "declarations", lambda text=text: text)
        assert _abi._open_ffi().sizeof("sample") == size
        _headers.precompile(tmp_path / "tables")
        assert _headers.precompiled_tables(text)
        assert _abi._open_ffi().sizeof("sample") == size


def install(folder, name, points, metadata="METADATA"):
    (folder / name).mkdir(parents=True)
    (folder / name / metadata).write_text(f"Metadata-Version: 2.1\nName: {name.split('-')[0]}\n")
    (folder / name / "entry_points.txt").write_text(points)


def test_entry_points_are_those_of_importlib(tmp_path, monkeypatch):
    points = "[other]\nx = no\n\n[tolka.readers]\n# a = b\n one=new : Hooks [extra]\r\n"
    install(tmp_path / "first", "Sample.a-2.dist-info", points)
    install(tmp_path / "second", "sample_a-1.dist-info", "[tolka.readers]\none = old\n")
    install(tmp_path / "second", "b-1.egg-info", "[tolka.plugins]\nb = b.c\n", "PKG-INFO")
    for name in ("second", "first", "absent"):
        monkeypatch.syspath_prepend(tmp_path / name)
    found = sorted(_entry_points._from_folders(plugin._GROUPS))
    assert found == sorted(_entry_points._from_anywhere(plugin._GROUPS))
    targets = {point.target for point in _entry_points.entry_points(plugin._GROUPS)}
    assert targets & {"new:Hooks", "b.c", "old"} == {"new:Hooks", "b.c"}


def test_a_plugin_in_an_archive_is_found(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "app.zip", "w") as archive:
        archive.writestr("zipped-1.dist-info/METADATA", "Name: zipped\n")
        archive.writestr("zipped-1.dist-info/entry_points.txt", "[tolka.plugins]\nz = zipped\n")
    monkeypatch.syspath_prepend(tmp_path / "app.zip")
    assert ("zipped", "zipped") in _entry_points.entry_points(plugin._GROUPS)


@pytest.mark.parametrize("hook", ["tolka_misspelt(register)", "tolka_readers(wrong)"])
def test_a_bad_plugin_leaves_the_next_ones_whole(tmp_path, monkeypatch, hook):
    name = hook.partition("(")[0]
    source = f"from tolka.plugin import hookimpl\n@hookimpl\ndef {hook}: pass\n"
    (tmp_path / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    points = [_entry_points.EntryPoint("tolka", n) for n in (name, "tolka_backend_cpu")]
    monkeypatch.setattr(plugin, "entry_points", lambda _: points)
    (registry := plugin.Registry()).load_entry_points()
    assert list(registry.failures) == [name]
    assert registry.backends["cpu"].get().device == "cpu"


def test_an_interrupted_start_is_made_again(monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(plugin, "_registry", None)
    with monkeypatch.context() as patch:
        patch.setattr(plugin, "entry_points", interrupt)
        with pytest.raises(KeyboardInterrupt):
            plugin.registry()
    assert "cpu" in plugin.registry().backends
