"""A model in the form that each engine reads."""

from __future__ import annotations

import importlib
import shutil
from functools import cached_property
from pathlib import Path

from benchmarks import peers
from benchmarks.measurement import PEER
from tolka.engine import read_checkpoint
from tolka.text import Tokenizer, load_tokenizer

CONVERTED = Path.home() / ".cache" / "tolka-benchmarks"


class Model:
    """A Hugging Face name or folder. Tolka reads it as it is, and CTranslate2 a converted copy."""

    def __init__(self, name: str, for_tolka: Path | None = None) -> None:
        self._for_tolka = for_tolka
        self.checkpoint = read_checkpoint(name)
        assert self.checkpoint.files.folder
        self.original = self.checkpoint.files.folder

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return load_tokenizer(self.checkpoint)

    @property
    def converted(self) -> Path:
        return CONVERTED / "--".join(self.original.parts[1:][-4:])

    def folder(self, engine: str, compute_type: str = "float32") -> Path:
        if engine in peers.MODULES:
            return Path(importlib.import_module(peers.MODULES[engine]).prepare(self, compute_type))
        if engine != PEER:
            return self._for_tolka or self.original
        converted = self.converted
        newest = max(path.stat().st_mtime for path in self.original.glob("*.safetensors"))
        if not converted.exists() or converted.stat().st_mtime < newest:
            from ctranslate2.converters import TransformersConverter

            unfinished = converted.with_name(f"{converted.name}.partial")
            converter = TransformersConverter(str(self.original))
            converter.convert(str(unfinished), quantization="float32", force=True)
            shutil.rmtree(converted, ignore_errors=True)
            unfinished.rename(converted)
        return converted
