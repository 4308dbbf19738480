"""OPUS-MT's folders: a Marian model, with a `decoder.yml` that names its files."""

from __future__ import annotations

import logging

from tolka.checkpoint import Checkpoint, Reader
from tolka.files import ModelFiles
from tolka_converters.converter import Converter
from tolka_converters.frameworks.finding import StrPath, beside, candidates, local
from tolka_converters.frameworks.marian import read_marian
from tolka_converters.frameworks.settings import read_yaml

_DECODER = "decoder.yml"
_log = logging.getLogger("tolka")


class OpusMTReader(Reader):
    def recognizes(self, files: ModelFiles) -> bool:
        return files.has(_DECODER) and bool(candidates(files, "*.npz"))

    def read(self, files: ModelFiles) -> Checkpoint:
        decoder = read_yaml(files, _DECODER)
        models, vocabularies = (
            [beside(files, path) for path in decoder.get(key, [])] for key in ("models", "vocabs")
        )
        if not models or not vocabularies:
            raise files.damaged(_DECODER, "it does not list `models` and `vocabs`")
        if len(models) > 1:
            _log.warning("'%s' is an ensemble, of which only %s is used", files.label, models[0])
        return read_marian(files, models[0], [(files, name) for name in vocabularies])


class OpusMTConverter(Converter):
    def __init__(self, model_dir: StrPath) -> None:
        self._model_dir = model_dir

    def read(self) -> Checkpoint:
        return OpusMTReader().read(local(self._model_dir))
