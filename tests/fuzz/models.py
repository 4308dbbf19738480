"""A tiny sound model in every format, as the contents of its files."""

import gzip
import json
import shutil
import struct
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch

import tiny
import tiny_encoders
from converters.ctranslate2 import random_specs
from converters.frameworks import (
    made,
    test_eole,
    test_fairseq,
    test_marian,
    test_openai_gpt2,
    test_opennmt_tf,
    test_torch_files,
)
from converters.frameworks import test_marian_students as students
from converters.native.test_quantization import save_awq
from converters.native.tools import convert
from tolka.testing import save_random_model
from tolka_speech._silero_reader import GGML_START

_SMALL = {"vocab_size": 30, "hidden_size": 12, "intermediate_size": 8, "num_hidden_layers": 1}
_TASK = {"task": "multilingual_translation", "lang_pairs": "en-de", "langs": ["en", "de"]}
_LEXICON = b"w10 w3 0.2\nw11 w3 0.5\nw12 w3 0.3\nw13 w4 0.01\nw14 NULL 0.9\nw9 w5 1e-1\n"


def _huggingface(folder):
    return save_random_model(tiny.llama(**_SMALL), folder)


def _sharded(folder):
    model = _huggingface(folder)
    (folder / "model.safetensors").unlink()
    model.save_pretrained(folder, max_shard_size="3KB")


def _awq(folder):
    sizes = _SMALL | {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 4}
    packed, _ = save_awq(tiny.llama(**sizes), folder.parent, "gemm", 32)
    shutil.copytree(packed, folder, dirs_exist_ok=True)


def _adapter(folder):
    _huggingface(folder)
    module = "base_model.model.model.layers.0.self_attn.q_proj"
    pair = {"A": (2, 12), "B": (12, 2)}
    tensors = {f"{module}.lora_{k}.weight": np.ones(shape, np.float32) for k, shape in pair.items()}
    safetensors.numpy.save_file(tensors, folder / "adapter_model.safetensors")
    settings = {"peft_type": "LORA", "lora_alpha": 1, "alpha_pattern": {"q_proj": 2}, "r": 2}
    settings |= {"use_rslora": False, "init_lora_weights": True, "task_type": "CAUSAL_LM"}
    (folder / "adapter_config.json").write_text(json.dumps(settings))


def _sentence_modules(folder):
    tiny_encoders.save_with_words(tiny_encoders.model("Bert", num_hidden_layers=1), folder)
    (folder / "tokenizer.json").unlink()
    (folder / "vocab.txt").write_text("\n".join(tiny_encoders.TOKENS) + "\n")
    kinds = {"": "Transformer", "1_Pooling": "Pooling", "2_Dense": "Dense"}
    listed = [{"path": p, "type": f"sentence_transformers.models.{k}"} for p, k in kinds.items()]
    dense = {"out_features": 3, "bias": False, "activation_function": "torch.nn.Tanh"}
    for name, content in {
        "modules.json": listed,
        "1_Pooling/config.json": {"pooling_mode": "cls", "include_prompt": True},
        "2_Dense/config.json": dense,
    }.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    weights = {"linear.weight": np.ones((3, 48), np.float32)}
    safetensors.numpy.save_file(weights, folder / "2_Dense/model.safetensors")


def _tolka(folder, model, quantization):
    save_random_model(model, folder.parent / "source")
    convert(folder.parent / "source", folder, quantization, force=True, verify=False)


def _ctranslate2_text(folder):
    random_specs.save(random_specs.generator(rotary_dim=0), folder, quantization="int8")
    (folder / "vocabulary.json").unlink()
    (folder / "vocabulary.txt").write_text("\n".join(random_specs.tokens()) + "\n")


def _save_shards(folder, stem, tensors, last_layer):
    """As the frameworks do: the later layers are in a file of their own."""
    for shard in (0, 1):
        own = {name: t.clone() for name, t in tensors.items() if (last_layer in name) == shard}
        safetensors.torch.save_file(own, folder / f"{stem}.0{shard}.safetensors")


def _opennmt_py_sharded(folder):
    rotary = {"max_relative_positions": -1, "rotary_dim": 4, "rotary_theta": 100}
    saved = made.opennmt_py(lambda_align=1.0, alignment_layer=0, alignment_heads=1, **rotary)
    generator = {f"generator.{name}": t for name, t in saved.pop("generator").items()}
    _save_shards(folder, "m", saved.pop("model") | generator, "layers.1.")
    torch.save(saved, folder / "m.pt")


def _opennmt_tf(folder):
    test_opennmt_tf.save(folder)
    data = dict.fromkeys(["source_vocabulary", "target_vocabulary"], "vocab.txt")
    data["source_sequence_controls"] = {"start": False, "end": True}
    (folder / "training.yaml").write_text(json.dumps({"data": data}))


def _eole(folder):
    rotary = {"rotary_interleave": False, "rotary_dim": 4, "scaling_type": "llama3"}
    test_eole.save(folder, layers=2, head_dim=8, rope_config=rotary | {"low_freq_factor": 1})
    tensors = safetensors.torch.load_file(folder / "model.00.safetensors")
    _save_shards(folder, "model", tensors, "layers.1.")


def _student(folder, shortlist, content):
    tensors = test_marian.arrays(len(students.TOKENS), test_marian.SETTINGS | students.STUDENT)
    (folder / "m.bin").write_bytes(students.binary(tensors, students.BERGAMOT_INT8))
    (folder / "vocab.txt").write_text("\n".join(students.TOKENS) + "\n")
    (folder / shortlist).write_bytes(content)
    settings = f"models: [m.bin]\nvocabs: [vocab.txt]\nshortlist: [{shortlist}, 3, 2, 0.1]\n"
    (folder / "config.yml").write_text(settings)


def _silero_tensors():
    """The smallest come first, so that the start of a file holds several headers."""
    shapes = {"final_conv.bias": (1,), "final_conv.weight": (1, 128, 1)}
    shapes["stft_conv.weight"] = (258, 1, 256)
    for n, (inputs, outputs) in enumerate([(129, 128), (128, 64), (64, 64), (64, 128)], 1):
        shapes |= {f"conv{n}.weight": (outputs, inputs, 3), f"conv{n}.bias": (outputs,)}
    for side in ("ih", "hh"):
        shapes |= {f"lstm_cell.weight_{side}": (512, 128), f"lstm_cell.bias_{side}": (512,)}
    tensors = {name: np.full(shape, 0.01, "<f2") for name, shape in shapes.items()}
    return dict(sorted(tensors.items(), key=lambda item: item[1].size))


def _silero_ggml(folder):
    parts = [GGML_START, bytes(88)]
    for name, values in _silero_tensors().items():
        sizes = values.ndim, len(name), 1, *values.shape[::-1]
        parts += [struct.pack(f"<{len(sizes)}I", *sizes), name.encode(), values.tobytes()]
    (folder / "silero.bin").write_bytes(b"".join(parts))


def _silero_onnx(folder):
    import onnx

    tensors = [onnx.numpy_helper.from_array(t, f"model.{n}") for n, t in _silero_tensors().items()]
    model = onnx.ModelProto(graph=onnx.GraphProto(initializer=tensors))
    (folder / "silero.onnx").write_bytes(model.SerializeToString())


_WRITERS = {
    "huggingface": _huggingface,
    "sharded": _sharded,
    "pytorch": lambda folder: test_torch_files.as_pickled(_huggingface(folder), folder),
    "old-pytorch": lambda f: test_torch_files.as_pickled(_huggingface(f), f, zipped=False),
    "awq": _awq,
    "adapter": _adapter,
    "sentence-modules": _sentence_modules,
    "tolka": lambda folder: _tolka(folder, tiny.t5(num_layers=1, vocab_size=30), "float32"),
    "tolka-int4": lambda folder: _tolka(folder, tiny.llama(**_SMALL), "int4"),
    "ctranslate2": lambda folder: random_specs.save(random_specs.translator(), folder),
    "ctranslate2-int8": _ctranslate2_text,
    "opennmt-py": lambda folder: torch.save(made.opennmt_py(), folder / "m.pt"),
    "opennmt-py-sharded": _opennmt_py_sharded,
    "opennmt-tf": _opennmt_tf,
    "eole": _eole,
    "fairseq": lambda folder: test_fairseq.save(folder, test_fairseq.port("Bart"), "Bart", **_TASK),
    "marian": test_marian.save,
    "openai-gpt2": test_openai_gpt2.save,
    "student": lambda f: _student(f, "lex.bin", students.binary_shortlist(3, {5: [20, 21]})),
    "student-text": lambda folder: _student(folder, "lex.s2t", _LEXICON),
    "student-gzip": lambda folder: _student(folder, "lex.gz", gzip.compress(_LEXICON, mtime=0)),
    "silero": lambda f: safetensors.numpy.save_file(_silero_tensors(), f / "silero.safetensors"),
    "silero-ggml": _silero_ggml,
    "silero-onnx": _silero_onnx,
}


@cache
def sound_files(name):
    with tempfile.TemporaryDirectory() as parent:
        (folder := Path(parent, "model")).mkdir()
        _WRITERS[name](folder)
        paths = sorted(path for path in folder.rglob("*") if path.is_file())
        return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
