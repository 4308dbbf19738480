"""What is fuzzed: each parser, reached as a user reaches it, by loading and running a model."""

import argparse
import contextlib
import copy
import io
import json
import pickle
import sys
import zipfile
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import psutil
import torch
import yaml

from fuzz.models import sound_files
from tolka.engine import Engine, Placement, read_checkpoint
from tolka.errors import ModelError, NumericalError
from tolka.files import ModelFiles
from tolka.testing import step_by_step_logits
from tolka_converters.vocabulary_map import vocabulary_map
from tolka_speech._silero_reader import SileroReader
from tolka_speech.silero_vad import _Stream

IDS = [5, 9, 4]
AWKWARD = (
    *(0, 1, -1, 3, 2**20, 2**31 - 1, 2**31, 10**12, 10**400),
    *(0.5, -1e-9, 1e38, 1e300, float("nan"), float("inf")),
    *(None, True, "", "x", "../x", "/x", "\0", "x" * 300, [], [[]], [None], {}, {"x": 1}),
)


@contextlib.contextmanager
def memory_cap(extra_bytes=512 << 20):
    """On Linux, taking more is a `MemoryError`."""
    if sys.platform != "linux":
        yield
        return
    import resource

    before = resource.getrlimit(resource.RLIMIT_DATA)
    cap = psutil.Process().memory_info().data + extra_bytes
    resource.setrlimit(resource.RLIMIT_DATA, (cap, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


def load(model):
    """`model` is a folder, or the contents of its files."""
    if isinstance(model, Path):
        found = read_checkpoint(model)
    elif (name := next(iter(model), "")).startswith("silero."):
        found = SileroReader().read(ModelFiles("fuzzed", contents=model, chosen=name))
    else:
        found = read_checkpoint("fuzzed", model)
    return Engine(found, Placement(intra_threads=1))


def logits(engine):
    sources = [IDS] if engine.checkpoint.spec.encoder else None
    return step_by_step_logits(engine, [IDS], sources)[0]


def runs_or_is_refused(files):
    """Any error but these is a fault, and so is a crash or a hang."""
    with memory_cap():
        try:
            engine = load(files)
        except ModelError:
            return
        try:
            with contextlib.suppress(ModelError):
                vocabulary_map(engine.checkpoint)
            if "audio.speech" in engine.programs:
                engine.call(partial(_Stream(0).run, np.ones((2, 512), np.float32)))
            # A sound model may have fewer tokens or positions than the input.
            with contextlib.suppress(NumericalError, ValueError):
                if "decoder" in engine.programs:
                    logits(engine)
        finally:
            engine.unload()


def _repacked(archive, member, content):
    with (
        zipfile.ZipFile(io.BytesIO(archive)) as old,
        zipfile.ZipFile(out := io.BytesIO(), "w") as new,
    ):
        for name in old.namelist():
            new.writestr(name, content if name.endswith(member) else old.read(name))
    return out.getvalue()


@dataclass(frozen=True)
class Target:
    """A file of a model. With `part`, its header or a member, with lengths and CRCs put right.

    A number as `part` is that many bytes at its start, where changes hit more than weights.
    """

    format: str
    file: str
    part: str = ""

    def __str__(self):
        return ":".join(filter(None, (self.format, self.file, self.part)))

    @cached_property
    def seed(self):
        whole = sound_files(self.format)[self.file]
        if self.part == "header":
            return whole[8 : 8 + int.from_bytes(whole[:8], "little")].rstrip()
        if not self.part:
            return whole
        if self.part.isdecimal():
            return whole[: int(self.part)]
        with zipfile.ZipFile(io.BytesIO(whole)) as archive:
            return archive.read(next(n for n in archive.namelist() if n.endswith(self.part)))

    def files(self, content):
        files = sound_files(self.format)
        whole = files[self.file]
        if self.part == "header":
            data = whole[8 + int.from_bytes(whole[:8], "little") :]
            content = len(content).to_bytes(8, "little") + content + data
        elif self.part.isdecimal():
            content += whole[int(self.part) :]
        elif self.part:
            content = _repacked(whole, self.part, content)
        return files | {self.file: content}

    @cached_property
    def _codec(self):
        """The functions from bytes to values and back."""
        if self.file.endswith(".json") or self.part == "header":
            return json.loads, lambda value: json.dumps(value).encode()
        if self.file.endswith((".yaml", "decoder.yml", "config.yml")):
            return yaml.safe_load, lambda value: yaml.dump(value, Dumper=yaml.CSafeDumper).encode()
        if self.part.endswith(".yml.npy"):
            return lambda data: yaml.safe_load(np.load(io.BytesIO(data)).tobytes()[:-1]), _as_npy
        if self.file.endswith(".pt") and not self.part:
            return lambda data: torch.load(io.BytesIO(data), weights_only=False), _as_archive
        return None

    @cached_property
    def _values(self):
        return self._codec[0](self.seed)

    @cached_property
    def places(self):
        """The paths to its settings, for a file that has such a structure."""
        return list(_places(self._values)) if self._codec else []

    def with_value(self, place, value):
        return self._codec[1](_replaced(self._values, place, value))


def _as_npy(value):
    np.save(out := io.BytesIO(), np.frombuffer(yaml.dump(value).encode() + b"\0", np.int8))
    return out.getvalue()


def _as_archive(value):
    torch.save(value, out := io.BytesIO(), pickle_protocol=pickle.DEFAULT_PROTOCOL)
    return out.getvalue()


def _places(value, path=()):
    value = vars(value) if isinstance(value, argparse.Namespace) else value
    if isinstance(value, dict | list):
        items = list(value.items() if isinstance(value, dict) else enumerate(value))
        # Tokens and tensors come in long rows, of which a few will do.
        is_row = len(items) > 6 and len({type(item) for _, item in items[1:]}) == 1
        for key, item in [*items[:3], items[-1]] if is_row else items:
            yield (*path, key)
            yield from _places(item, (*path, key))


def _replaced(value, place, new):
    value = copy.copy(value)
    items = vars(value) if isinstance(value, argparse.Namespace) else value
    items[place[0]] = _replaced(items[place[0]], place[1:], new) if place[1:] else new
    return value


TARGETS = [
    Target(*words.split())
    for words in (
        "huggingface config.json",
        "huggingface model.safetensors header",
        "huggingface tokenizer.json",
        "sharded model.safetensors.index.json",
        "pytorch pytorch_model.bin",
        "pytorch pytorch_model.bin data.pkl",
        "old-pytorch pytorch_model.bin",
        "awq config.json",
        "awq model.safetensors header",
        "adapter adapter_config.json",
        "adapter adapter_model.safetensors header",
        "sentence-modules modules.json",
        "sentence-modules 1_Pooling/config.json",
        "sentence-modules 2_Dense/config.json",
        "sentence-modules tokenizer_config.json",
        "sentence-modules vocab.txt",
        "tolka model.yaml",
        "tolka-int4 model.yaml",
        "tolka-int4 weights.safetensors header",
        "ctranslate2 model.bin",
        "ctranslate2 config.json",
        "ctranslate2-int8 model.bin",
        "ctranslate2-int8 vocabulary.txt",
        "opennmt-py m.pt data.pkl",
        "opennmt-py-sharded m.pt",
        "opennmt-tf ckpt-5.index",
        "opennmt-tf model_description.py",
        "opennmt-tf training.yaml",
        "eole config.json",
        "eole vocab.json",
        "fairseq m.pt",
        "fairseq m.pt data.pkl",
        "fairseq dict.de.txt",
        "marian opus.npz",
        "marian opus.npz Wemb.npy",
        "marian opus.npz model.yml.npy",
        "marian opus.vocab.yml",
        "marian decoder.yml",
        "openai-gpt2 model.index",
        "openai-gpt2 hparams.json",
        "openai-gpt2 encoder.json",
        "student m.bin",
        "student m.bin 6000",
        "student lex.bin",
        "student-text lex.s2t",
        "student-text config.yml",
        "student-gzip lex.gz",
        "silero silero.safetensors header",
        "silero-ggml silero.bin 512",
        *["silero-onnx silero.onnx 256"] * bool(find_spec("onnx")),
    )
]
