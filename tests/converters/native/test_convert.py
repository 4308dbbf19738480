"""`tolka convert` and `tolka.converters`."""

import argparse
import inspect
import re
import subprocess
import sys
import tracemalloc
from pathlib import Path
from types import ModuleType

import ctranslate2
import numpy as np
import pytest
import torch

import tiny
import tolka
from converters.ctranslate2 import random_specs
from converters.native.tools import contents, convert, edit_tensors, error, logits, run, weights
from ct2.signatures import assert_same_signature, is_listed_as_absent
from tolka.engine import read_checkpoint
from tolka.errors import ModelError
from tolka.plugin import Entry, registry
from tolka_converters.native import output
from tolka_converters.verification import stages

CLASSES = {
    name: value
    for name, value in vars(ctranslate2.converters).items()
    if inspect.isclass(value) and not is_listed_as_absent(name)
}


@pytest.mark.parametrize("name", CLASSES)
def test_signatures(name):
    ours, theirs = getattr(tolka.converters, name), CLASSES[name]
    assert issubclass(ours, tolka.converters.Converter)
    methods = {m for m in dir(theirs) if not m.startswith("_") and not is_listed_as_absent(m)}
    for method in methods | ({"__init__"} & vars(theirs).keys()):
        pair = (getattr(getattr(c, method), "__func__", getattr(c, method)) for c in (ours, theirs))
        if method != "declare_arguments":  # Its choices include int4.
            assert_same_signature(*pair, extra={"calibration", "verify"})


def test_ctranslate2_flags(llama, out, tmp_path):
    (llama / "notes.md").write_text("notes")
    (llama / "README.md").write_text("card")
    (tmp_path / "map").write_text("t5\tt6\n")
    flags = ["--model", llama, "--output_dir", out, "--copy_files", "notes.md", "README.md"]
    flags += ["config.json", "--low_cpu_mem_usage", "--vocab_mapping", tmp_path / "map"]
    result = run("convert", *flags, "--quantization", "int8", "--trust_remote_code")
    assert result.exit_code == 0, result.output
    assert "KL divergence" in result.stdout
    assert {"notes.md", "README.md", "vmap.txt", "tokenizer.json"} <= contents(out).keys()
    assert str(tmp_path) not in (out / "model.yaml").read_text()


def test_arguments_of_argparse(llama, out):
    declare = tolka.converters.Converter.declare_arguments
    assert "{a,b}" in declare(argparse.ArgumentParser(), quantization_choices="ab").format_help()
    parser = declare(argparse.ArgumentParser())
    arguments = parser.parse_args(["--output_dir", str(out), "--quantization", "int8"])
    converter = tolka.converters.TransformersConverter(str(llama), load_as_float16=True)
    assert converter.convert_from_args(arguments) == str(out)
    assert read_checkpoint(out).saved_type == "int8_float16"


@pytest.mark.parametrize("is_older", [False, True])
def test_libraries_know_the_folder(is_older, llama, out):
    convert(llama, out)
    with pytest.raises(ValueError, match="Unknown model in Tolka's format"):
        ctranslate2.Generator(str(out))
    assert ctranslate2.contains_model(str(out))
    with pytest.raises(ModelError, match="download the whole folder"):
        tolka.Generator("part", files={"model.bin": (out / "model.bin").read_bytes()})
    if is_older:
        (out / "model.bin").unlink()
    assert tolka.contains_model(out)
    assert not tolka.contains_model(llama)
    assert tolka.Generator(out).model_is_loaded


def test_a_model_and_a_tokenizer_that_transformers_loads(llama, out):
    class Extended(tolka.converters.TransformersConverter):
        def load_model(self, model_class, model_name_or_path, **options):
            self.model = super().load_model(model_class, model_name_or_path, **options)
            self.model.resize_token_embeddings(self.model.config.vocab_size + 1)
            self.model.lm_head.weight.data *= 2
            return self.model

        def load_tokenizer(self, tokenizer_class, model_name_or_path, **options):
            tokenizer = super().load_tokenizer(tokenizer_class, model_name_or_path, **options)
            tokenizer.add_tokens(["<new>"])
            return tokenizer

    (llama / "notes.md").write_text("notes")
    converter = Extended(llama, copy_files=["notes.md"])
    converter.convert(out)
    ids = [5, converter.model.config.vocab_size - 1]
    logits = np.asarray(tolka.Generator(out).forward_batch([["t5", "<new>"]]))
    expected = converter.model(torch.tensor([ids])).logits.detach()
    np.testing.assert_allclose(logits, expected, atol=1e-4)
    assert (out / "notes.md").read_text() == "notes"


def test_the_path_of_a_source_file(llama):
    converter = tolka.converters.TransformersConverter(llama)
    assert Path(converter.get_model_file("config.json")).samefile(llama / "config.json")
    with pytest.raises(ValueError, match=r"absent\.txt does not exist"):
        converter.get_model_file("absent.txt")


def test_flags_choose_the_converter(llama, out, monkeypatch):
    given = []

    class Own(tolka.converters.Converter):
        def __init__(self, path, word_lists: list[str], language=None, lowered=False):
            given.append((path, word_lists, language, lowered))

        def read(self):
            return read_checkpoint(llama)

    monkeypatch.setitem(registry().exports, "converters.OwnConverter", Entry("", "", lambda: Own))
    flags = ["--model_path", "m.npz", "--word_lists", "a", "b", "--language=de", "--lowered"]
    assert run("convert", *flags, "-o", out).exit_code == 0
    assert given == [("m.npz", ["a", "b"], "de", True)]
    assert "Missing flag --word_lists" in run("convert", "m", "--from", "own", "-o", out).stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--quantisation", "int8"], "No converter takes --quantisation"),
        (["--copy_files", "absent.txt"], "absent.txt does not exist"),
        (["--revision", "main"], "only the Hub has revisions"),
        (["--from", "caffe"], "must be one of"),
        (["other"], "Give one SOURCE"),
    ],
)
def test_bad_flags(flags, message, llama, out):
    result = run("convert", llama, *flags, "-o", out)
    assert result.exit_code
    assert message in result.stderr
    assert not out.exists()


def test_an_unknown_type(llama, out):
    with pytest.raises(ValueError, match="int3 is not a valid quantization type"):
        convert(llama, out, "int3")


@pytest.mark.parametrize("can_exchange", [True, False])
def test_force(can_exchange, llama, out, tmp_path, monkeypatch):
    if not can_exchange:
        monkeypatch.setattr(output, "_exchange", lambda a, b: False)
    random_specs.save(random_specs.generator(), out)
    with pytest.raises(RuntimeError, match="already exists"):
        convert(llama, out)
    for quantization in ("float16", "int4"):
        assert (
            read_checkpoint(convert(llama, out, quantization, force=True)).saved_type
            == quantization
        )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["llama", "out"]


def test_force_spares_what_is_no_converted_model(llama, folders, out, tmp_path):
    (convert(llama, out) / "results").mkdir()
    (tmp_path / "papers").mkdir()
    (tmp_path / "papers/model.bin").write_text("a thesis")
    for path in (llama, out, tmp_path / "papers", llama / "config.json"):
        with pytest.raises(RuntimeError, match="not just a converted model"):
            convert(folders["gpt2"], path, force=True)
    (out / "results").rmdir()
    with pytest.raises(RuntimeError, match="holds the source"):
        convert(out, out, "int8", force=True)


@pytest.mark.parametrize(
    ("value", "quantization", "message"),
    [(np.nan, None, "NaN"), (np.inf, "int8", "NaN"), (1e6, "float16", "float16 cannot hold")],
)
def test_a_failure_leaves_the_earlier_output(value, quantization, message, llama, out, tmp_path):
    earlier = contents(convert(llama, out))
    edit_tensors(llama, lambda tensors: tensors["lm_head.weight"].put(7, value))
    with pytest.raises(ModelError, match=rf"lm_head\.weight.*{message}"):
        convert(llama, out, quantization, force=True)
    assert contents(out) == earlier
    assert len(list(tmp_path.iterdir())) == 2


def test_a_ruined_model_is_not_called_done(llama, out):
    def unbalance(tensors):
        tensors["model.layers.0.post_attention_layernorm.weight"][0] *= 1e4
        for name in ("gate", "up"):
            tensors[f"model.layers.0.mlp.{name}_proj.weight"][:, 0] /= 1e4

    edit_tensors(llama, unbalance)
    result = run("convert", llama, "-o", out, "--quantization", "int8")
    assert (result.exit_code, out.exists()) == (1, False)
    assert "not kept: its KL divergence" in result.stderr
    assert run("convert", llama, "-o", out, "--quantization", "int8", "--no-verify").exit_code == 0


KILLED = """
import os, sys, tolka
from pathlib import Path

source, out = map(Path, sys.argv[1:])
read = lambda: {path.name: path.read_bytes() for path in out.iterdir()}
converter = tolka.converters.TransformersConverter(source)
convert = lambda kind: converter.convert(out, quantization=kind, force=True, verify=False)
convert("float32")
earlier, states = read(), []
for moment in range(0, 200, 2):
    if not (child := os.fork()):
        events = iter(range(1000))
        def die(event, arguments):
            if event.startswith(("open", "os.", "shutil.", "fcntl.", "ctypes.dls")):
                if "partial" in str(arguments) or not event == "open":
                    if next(events) == moment:
                        os._exit(9)
        sys.addaudithook(die)
        convert("float16")
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    states.append(read())
    if status != 9:
        break
assert status == 0 and all(state in (earlier, states[-1]) for state in states)
print(states.count(earlier), states.count(states[-1]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_dying_at_any_moment_leaves_a_whole_model(llama, out, tmp_path):
    """Each run dies, without cleaning up, two file operations later than the one before."""
    done = subprocess.run(
        [sys.executable, "-c", KILLED, llama, out], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    as_before, as_after = map(int, done.stdout.split())
    assert as_before > 10
    assert as_after > 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["llama", "out"]


def test_memory_stays_near_one_layer(tmp_path, out, monkeypatch):
    sizes = {"hidden_size": 192, "intermediate_size": 512, "num_hidden_layers": 24}
    tiny.llama(**sizes).save_pretrained(source := tmp_path / "source")
    layer = (source / "model.safetensors").stat().st_size / 24
    monkeypatch.setattr(stages, "STAGE_VALUES", layer // 4)
    convert(source, tmp_path / "imports", verify=False)
    tracemalloc.start()
    try:
        convert(source, out, "int8")
        assert tracemalloc.get_traced_memory()[1] < 4 * layer
    finally:
        tracemalloc.stop()


def test_the_documented_reader(out, tmp_path, monkeypatch):
    page = Path(__file__).parents[3].joinpath("docs/converting.md").read_text("utf-8")
    plugin = ModuleType("example")
    exec(re.findall("```python\n(.*?)```", page, re.S)[-1], vars(plugin))
    monkeypatch.setattr(registry(), "readers", dict(registry().readers))
    registry().add_plugin(plugin, "example")
    table, head = np.random.default_rng(0).normal(size=(2, 20, 8)).astype(np.float32)
    (source := tmp_path / "source").mkdir()
    np.save(source / "bigram_embedding.npy", table)
    np.save(source / "bigram_output.npy", head.T)
    (source / "words.txt").write_text("".join(f"w{i}\n" for i in range(20)))
    assert run("convert", source, "-o", out, "--quantization", "int8").exit_code == 0
    assert weights(out)["head.weight"].encoding == "int8"
    for folder in (source, out):
        assert error(logits(folder, ids=[3, 4]), table[[3, 4]] @ head.T) < 0.02
