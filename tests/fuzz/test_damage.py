"""Each way in which model files go wrong, in each format that it applies to, under a memory cap."""

import io
import json
import os
import pickle
import random
import shutil
import struct
import zipfile

import numpy as np
import pytest
import torch

import tiny
import tiny_encoders
import tolka
from converters.native.tools import convert, edit_json
from fuzz.models import sound_files
from fuzz.targets import Target, load, logits, memory_cap
from tolka.engine import read_checkpoint
from tolka.errors import ModelError
from tolka.files import ModelFiles
from tolka.testing import save_random_model
from tolka_converters.native import weights_file

WEIGHTS = {
    "huggingface": "model.safetensors",
    "sharded": "model-00002-of-00002.safetensors",
    "pytorch": "pytorch_model.bin",
    "old-pytorch": "pytorch_model.bin",
    "awq": "model.safetensors",
    "adapter": "adapter_model.safetensors",
    "sentence-modules": "2_Dense/model.safetensors",
    "tolka": "weights.safetensors",
    "tolka-int4": "weights.safetensors",
    "ctranslate2": "model.bin",
    "opennmt-py": "m.pt",
    "opennmt-py-sharded": "m.01.safetensors",
    "opennmt-tf": "ckpt-5.data-00000-of-00001",
    "eole": "model.01.safetensors",
    "fairseq": "m.pt",
    "marian": "opus.npz",
    "openai-gpt2": "model.data-00000-of-00001",
}
SIDE_FILES = [
    ("huggingface", "config.json"),
    ("huggingface", "tokenizer.json"),
    ("sharded", "model.safetensors.index.json"),
    ("tolka", "model.yaml"),
    ("tolka", "vocabulary.json"),
    ("ctranslate2", "config.json"),
    ("ctranslate2", "shared_vocabulary.json"),
    ("ctranslate2-int8", "vocabulary.txt"),
    ("opennmt-tf", "ckpt-5.index"),
    ("opennmt-tf", "vocab.txt"),
    ("eole", "vocab.json"),
    ("fairseq", "dict.de.txt"),
    ("marian", "opus.vocab.yml"),
    ("openai-gpt2", "encoder.json"),
]
every_file = pytest.mark.parametrize(("form", "name"), [*WEIGHTS.items(), *SIDE_FILES])
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


def refused(model, message):
    with memory_cap(), pytest.raises(ModelError, match=message):
        load(model)


def folder_of(form, folder, **changes):
    for name, content in (sound_files(form) | changes).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


@every_file
def test_a_truncated_file(form, name):
    files = sound_files(form)
    for share in (0, 0.1, 0.5):
        cut = files[name][: int(len(files[name]) * share)]
        refused(files | {name: cut}, f"'{name}'|vocabulary")


@every_file
def test_a_git_lfs_pointer(form, name):
    refused(sound_files(form) | {name: POINTER}, f"'{name}'.*Git LFS pointer.*git lfs pull")


@pytest.mark.parametrize("archive", ["pytorch", "old-pytorch"])
@pytest.mark.parametrize("form", ["huggingface", "tolka", "ctranslate2", "eole"])
def test_a_pytorch_archive_under_another_name(form, archive):
    content = sound_files(archive)["pytorch_model.bin"]
    refused(sound_files(form) | {WEIGHTS[form]: content}, "is a PyTorch archive")


@pytest.mark.parametrize(
    ("form", "lost", "message"),
    [
        ("sharded", "model-00002", "Unable to open file 'model-00002"),
        ("tolka", "weights", "Unable to open file 'weights.safetensors'"),
        ("opennmt-py-sharded", "m.00", "lacks the weight"),
        ("opennmt-py-sharded", "m.01", "weights of 1 layers.*calls for 2"),
        ("opennmt-py-sharded", "m.0", "has no weights"),
        ("eole", "model.00", "lacks the weight"),
        ("eole", "model.01", "weights of 1 layers.*calls for 2"),
        ("opennmt-tf", "ckpt-5.data", "Unable to open file 'ckpt-5.data"),
        ("openai-gpt2", "model.data", "Unable to open file 'model.data"),
    ],
)
def test_a_missing_shard(form, lost, message):
    refused({n: c for n, c in sound_files(form).items() if not n.startswith(lost)}, message)


def test_a_tensor_that_the_index_leaves_out():
    target = Target("sharded", "model.safetensors.index.json")
    places = json.loads(target.seed)["weight_map"]
    del places["model.norm.weight"]
    files = target.files(target.with_value(["weight_map"], places))
    np.testing.assert_array_equal(logits(load(files)), logits(load(sound_files("sharded"))))


def test_modules_without_their_subfolders(tmp_path):
    """The Transformer is whole, but its pooling must not be guessed, even after converting."""
    folder = folder_of("sentence-modules", tmp_path / "model")
    for name in ("1_Pooling", "2_Dense"):
        shutil.rmtree(folder / name)
    for model in (folder, convert(folder, tmp_path / "converted", verify=False)):
        assert tolka.Encoder(model).forward_batch([[2, 7, 3]]).last_hidden_state.shape == [1, 3, 48]
        with pytest.raises(ModelError, match="1_Pooling"):
            tolka.load(model).embed("cat")


def test_a_missing_head_is_not_taken_for_a_tied_one():
    target = Target("opennmt-py", "m.pt")
    refused(target.files(target.with_value(["generator"], {})), "lacks the weight 'generator")


@pytest.mark.parametrize(
    "form", ["tolka", "tolka-int4", "pytorch", "opennmt-py", "fairseq", "marian"]
)
def test_a_flipped_bit_is_refused_or_harmless(form):
    """These are the formats with checksums. Some of their bits are padding, or dates."""
    files, name, generator = sound_files(form), WEIGHTS[form], random.Random(0)
    expected, errors = logits(load(files)), []
    for _ in range(30):
        content = bytearray(files[name])
        content[generator.randrange(len(content))] ^= 1 << generator.randrange(8)
        try:
            np.testing.assert_array_equal(logits(load(files | {name: bytes(content)})), expected)
        except ModelError as error:
            errors.append(str(error))
    assert any("checksum" in error or "CRC" in error for error in errors)


def test_an_archive_saved_without_checksums(tmp_path):
    files = sound_files("opennmt-py")
    saved = torch.load(io.BytesIO(files["m.pt"]), weights_only=False)
    torch.serialization.set_crc32_options(False)
    try:
        torch.save(saved, tmp_path / "m.pt")
    finally:
        torch.serialization.set_crc32_options(True)
    np.testing.assert_array_equal(logits(load(tmp_path)), logits(load(files)))


def test_a_load_from_the_cache_checks_no_matrix_again(tmp_path, monkeypatch):
    save_random_model(tiny.llama(vocab_size=12000), tmp_path / "source")
    folder = convert(tmp_path / "source", tmp_path / "model", verify=False)
    # A file this new has no fingerprint yet.
    monkeypatch.setattr(ModelFiles, "fingerprint", lambda files, name: str(files.folder / name))
    hashed, digest = [], weights_file._xxh3
    monkeypatch.setattr(weights_file, "_xxh3", lambda chunks: hashed.append(1) or digest(chunks))
    load(folder)
    assert len(hashed) == 21
    load(folder)
    assert len(hashed) == 21


def test_a_changed_side_file_is_reported(caplog):
    files = sound_files("tolka")
    load(files)
    assert not caplog.text
    load(files | {"vocabulary.json": files["vocabulary.json"].replace(b"t12", b"t32")})
    assert "changed since it was converted: vocabulary.json" in caplog.text


@pytest.mark.parametrize("form", ["huggingface", "tolka", "eole"])
def test_weights_that_were_copied_as_text(form):
    content = sound_files(form)[WEIGHTS[form]]
    refused(sound_files(form) | {WEIGHTS[form]: content.replace(b"\n", b"\r\n")}, "bytes follow")


HEADER = Target("huggingface", "model.safetensors", "header")


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"dtype": "F32", "shape": [10**12, 0], "data_offsets": [0, 0]}, "no place for|tokens"),
        ({"dtype": "I64", "shape": [10**12], "data_offsets": [0, 0]}, "0 bytes for the shape"),
        ({"dtype": "F32", "shape": [10**18] * 10**5, "data_offsets": [0, 0]}, "not a count"),
        ({"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}, "overlaps"),
    ],
)
def test_absurd_entries_in_a_header(entry, message):
    files = HEADER.files(HEADER.with_value(["model.rotary_emb.inv_freq"], entry))
    config = Target("huggingface", "config.json").with_value(["vocab_size"], 10**12)
    refused(files | {"config.json": config}, message)


LAYER = ["spec", "decoder", "layers", 0]


@pytest.mark.parametrize("size", [2**31 - 1, 10**12])
@pytest.mark.parametrize(
    ("target", "place"),
    [
        (Target("huggingface", "config.json"), ["vocab_size"]),
        (Target("huggingface", "config.json"), ["num_hidden_layers"]),
        (Target("huggingface", "config.json"), ["head_dim"]),
        (Target("tolka-int4", "model.yaml"), [*LAYER, "repeat"]),
        (Target("tolka-int4", "model.yaml"), [*LAYER, "attention", "head_width"]),
        (Target("tolka", "model.yaml"), [*LAYER, "attention", "positions", "max_distance"]),
        (Target("opennmt-py", "m.pt"), ["opt", "heads"]),
        (Target("opennmt-py-sharded", "m.pt"), ["opt", "alignment_heads"]),
        (Target("eole", "config.json"), ["model", "decoder", "heads"]),
        (Target("fairseq", "m.pt"), ["cfg", "model", "decoder_attention_heads"]),
        (Target("marian", "opus.npz", "model.yml.npy"), ["transformer-heads"]),
        (Target("openai-gpt2", "hparams.json"), ["n_head"]),
    ],
    ids=lambda value: str(value[-1] if isinstance(value, list) else value),
)
def test_absurd_sizes_in_settings(target, place, size):
    refused(target.files(target.with_value(place, size)), "invalid|weight|token|heads|layer")


def test_a_tensor_that_repeats_one_value():
    target = Target("pytorch", "pytorch_model.bin")
    torch.save({"lm_head.weight": torch.ones(1).expand(10**6, 10**6)}, out := io.BytesIO())
    refused(target.files(out.getvalue()), "shape is wrong")


def test_an_archive_that_expands():
    files = sound_files("marian")
    out = io.BytesIO(files["opus.npz"])
    with zipfile.ZipFile(out, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("zeros.npy", bytes(40 << 20))
    refused(files | {"opus.npz": out.getvalue()}, "expand far beyond")


@pytest.mark.parametrize(("form", "name"), SIDE_FILES)
def test_a_huge_side_file(form, name, tmp_path):
    """The file is sparse, so it takes no room."""
    os.truncate(folder_of(form, tmp_path) / name, 8 << 30)
    refused(tmp_path, f"'{name}'.* MiB")
    (tmp_path / name).unlink()


def doubled(opcode):
    return b"K\1" + (b"q\0h\0" + opcode) * 80


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (b"Nr\xff\xff\xff\x7f", "not a dictionary of tensors"),
        (b"\x8e" + struct.pack("<Q", 1 << 40), "not a whole PyTorch checkpoint"),
        (doubled(pickle.TUPLE2), "expand without bound"),
        (b"}" + doubled(pickle.TUPLE2) + b"Ns", "expand without bound"),
        (b"})" + pickle.TUPLE1 * 100_000 + b"Ns", "nested too deeply"),
        (b"]q\0h\0a", "nested too deeply"),
    ],
    ids=["memo", "bytes", "doubling", "doubling key", "deep key", "cycle"],
)
def test_a_pickle_bomb(program, message):
    target = Target("pytorch", "pytorch_model.bin", "data.pkl")
    refused(target.files(b"\x80\2" + program + b"."), message)


@pytest.mark.parametrize(
    ("bomb", "message"),
    [
        (
            "0: &a0 [x]\n" + "".join(f"{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
            "aliases",
        ),
        (
            "0: &a0 {x: 1}\n"
            + "".join(f"{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60)),
            "aliases",
        ),
        ("x: &x [*x]\n", "aliases"),
        (f"x: {'[' * 100_000}\n", "nested too deeply|nesting depth"),
        (f"x: 1{':1' * 10**6}\n", "more than 4096 characters"),
    ],
    ids=["doubling", "merging", "cycle", "nesting", "base 60"],
)
@pytest.mark.parametrize(
    ("form", "name"), [("tolka", "model.yaml"), ("marian", "decoder.yml"), ("opennmt-tf", "a.yml")]
)
def test_a_yaml_bomb(form, name, bomb, message):
    files = sound_files(form)
    refused(files | {name: files.get(name, b"") + bomb.encode()}, f"'{name}'.*({message})")


def test_honest_yaml_aliases_are_read():
    text = b"models: [opus.npz]\nvocabs: [&both opus.vocab.yml, *both]\n"
    assert len(load(sound_files("marian") | {"decoder.yml": text}).checkpoint.vocabulary) == 28


def test_a_pattern_that_would_backtrack():
    target = Target("adapter", "adapter_config.json")
    refused(target.files(target.with_value(["alpha_pattern"], {"(.*)*x": 1})), "repetitions")


@pytest.mark.parametrize("path", ["../{}", "a/../../{}", "..\\{}", "{parent}/{}", "C:{}"])
@pytest.mark.parametrize(
    ("target", "place", "name"),
    [
        (
            Target("sharded", "model.safetensors.index.json"),
            ["weight_map", "lm_head.weight"],
            "model-00002-of-00002.safetensors",
        ),
        (Target("sentence-modules", "modules.json"), [1, "path"], "1_Pooling"),
        (Target("tolka", "model.yaml"), ["tokens", "target", "file"], "vocabulary.json"),
        (Target("marian", "decoder.yml"), ["vocabs"], "opus.vocab.yml"),
        (Target("fairseq", "m.pt"), ["cfg", "model", "fixed_dictionary"], "dict.de.txt"),
    ],
    ids=lambda value: value.format if isinstance(value, Target) else "",
)
def test_a_path_that_leaves_the_folder(target, place, name, path, tmp_path):
    """The file is there to be found, but outside. Frameworks record such paths, so look beside."""
    outside = path.format(name, parent=tmp_path)
    content = target.with_value(place, [outside] if place == ["vocabs"] else outside)
    folder = folder_of(target.format, tmp_path / "model", **{target.file: content})
    shutil.move(folder / name, tmp_path / name)
    refused(folder, "outside its folder|Unable to open file|Found no dict")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
@pytest.mark.parametrize("form", ["sharded", "tolka", "opennmt-tf"])
def test_a_pipe_in_place_of_a_file(form, tmp_path):
    (folder_of(form, tmp_path) / WEIGHTS[form]).unlink()
    os.mkfifo(tmp_path / WEIGHTS[form])
    refused(tmp_path, "not a regular file")


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such names")
def test_a_colon_in_a_name(tmp_path):
    path = (folder_of("opennmt-py", tmp_path) / "m.pt").rename(tmp_path / "run 12:30.pt")
    np.testing.assert_array_equal(logits(load(path)), logits(load(sound_files("opennmt-py"))))


def without_checksums(form, files):
    """As if the damage had been there when the file was saved."""
    name = WEIGHTS[form]
    if form.startswith("tolka"):
        manifest = files["model.yaml"].partition(b"checksums:")[0] + b"checksums: {}"
        return files | {name: files[name].replace(b'"xxh3"', b'"none"'), "model.yaml": manifest}
    if not files[name].startswith(b"PK"):
        return files
    with (
        zipfile.ZipFile(io.BytesIO(files[name])) as old,
        zipfile.ZipFile(out := io.BytesIO(), "w") as new,
    ):
        for member in old.infolist():
            start = member.header_offset + 30
            start += sum(struct.unpack("<2H", files[name][start - 4 : start]))
            new.writestr(member.filename, files[name][start : start + member.file_size])
    return files | {name: out.getvalue()}


@pytest.mark.parametrize("compute_type", ["float32", "int8"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize(
    "form", [f for f in WEIGHTS if f not in ("sharded", "adapter", "sentence-modules")]
)
def test_weights_that_are_not_finite(form, value, compute_type):
    files, name = sound_files(form), WEIGHTS[form]
    floats = [w for _, w in read_checkpoint("x", files).weights.items() if w.encoding == "float32"]
    # Matrices come first, and one whose last value is found in the file just once.
    lasts = (w.array().flat[-1].tobytes() for w in sorted(floats, key=lambda w: -len(w.shape)))
    old = next(last for last in lasts if files[name].count(last) == 1)
    files = without_checksums(
        form, files | {name: files[name].replace(old, np.float32(value).tobytes())}
    )
    kind = tolka.Translator if read_checkpoint("x", files).spec.encoder else tolka.Generator
    with pytest.raises(ModelError, match="holds NaN"):
        kind("x", files=files, compute_type=compute_type, intra_threads=1)


@pytest.mark.parametrize("form", ["huggingface", "tolka", "ctranslate2", "opennmt-py", "marian"])
def test_the_tokenizer_of_another_model(form):
    vocabulary = {token: index for index, token in enumerate(tiny_encoders.TOKENS)}
    tokenizer = json.loads(sound_files("huggingface")["tokenizer.json"])
    tokenizer["model"] |= {"vocab": vocabulary, "unk_token": "[UNK]"}
    files = sound_files(form) | {"tokenizer.json": json.dumps(tokenizer).encode()}
    with pytest.raises(ModelError, match="belongs to another model"):
        tolka.load("x", files=files)


def test_a_somewhat_smaller_tokenizer_of_another_model(tmp_path):
    """A Hugging Face model has no tokens of its own, so only their number can show this."""
    save_random_model(tiny.llama(vocab_size=25000, hidden_size=12), tmp_path)
    words = {"type": "WordLevel", "vocab": {f"w{i}": i for i in range(15000)}, "unk_token": "w0"}
    edit_json(tmp_path / "tokenizer.json", model=words)
    with pytest.raises(ModelError, match="belongs to another model"):
        tolka.load(tmp_path)
