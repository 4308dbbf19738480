"""Which files of a folder make up a Marian model. Any of them may be gzipped."""

from __future__ import annotations

import gzip
import re
import zlib
from contextlib import suppress

from tolka.errors import ModelError
from tolka.files import ModelFiles
from tolka_converters.frameworks import npz
from tolka_converters.frameworks.finding import File, beside, candidates, for_sides
from tolka_converters.frameworks.marian_binary import CONFIG, VERSION
from tolka_converters.frameworks.settings import Settings, read_yaml

_MOST_UNZIPPED = 1 << 30
_GZIP_ERRORS = (OSError, EOFError, zlib.error)


def find_models(files: ModelFiles) -> list[str]:
    found = candidates(files, "*.npz", "*.npz.gz", "*.bin", "*.bin.gz")
    models = _once([name for name in found if _is_model(files, name)])
    # The others beside an `.npz` are usually copies that were made from it.
    return [name for name in models if name.endswith(".npz")] or models


def _is_model(files: ModelFiles, name: str) -> bool:
    if ".optimizer.npz" in name:
        return False
    if name.endswith(".npz"):
        return npz.holds(files, name, CONFIG)
    # A name is enough, so that a damaged file gets an error that says so.
    if name.endswith(".npz.gz") or ".intgemm" in name:
        return True
    with files.open(name) as file, suppress(*_GZIP_ERRORS):
        return (gzip.open(file) if name.endswith(".gz") else file).read(len(VERSION)) == VERSION
    return False


def _once(names: list[str]) -> list[str]:
    """Without the archives that lie beside their own content."""
    return [name for name in names if not (name.endswith(".gz") and name[:-3] in names)]


def named(files: ModelFiles, pattern: str) -> list[str]:
    return _once([name for name in files.names() if re.search(rf"{pattern}(\.gz)?$", name)])


def recorded(files: ModelFiles, path: object) -> str:
    """The name for a path in a configuration, of a file that may since be zipped or unzipped."""
    name = beside(files, path)
    return next(filter(files.has, (name, f"{name}.gz", name.removesuffix(".gz"))), name)


def unzipped(files: ModelFiles, name: str) -> File:
    if not name.endswith(".gz"):
        return files, name
    data = bytearray()
    with files.open(name) as file, gzip.open(file) as archive:
        try:
            while chunk := archive.read(1 << 24):
                data += chunk
                if len(data) > _MOST_UNZIPPED:
                    raise ModelError(
                        f"'{name}' in '{files.label}' holds over 1 GiB. Unzip it with gunzip."
                    )
        except _GZIP_ERRORS as error:
            raise files.damaged(name, f"it is not a whole gzip file ({error})") from None
    return files.with_contents({name[:-3]: bytes(data)}), name[:-3]


def decoder_settings(files: ModelFiles, model: str) -> Settings:
    """Of the first configuration that names vocabularies: Marian's, or Bergamot's for this file."""
    model = model.removesuffix(".gz")
    for name in filter(files.has, (f"{model}.decoder.yml", "decoder.yml", f"{model}.yml")):
        if (settings := read_yaml(files, name)).get("vocabs", []):
            return settings
    for name in files.names():
        if re.fullmatch(r"config.*\.yml", name):
            settings = read_yaml(files, name)
            if model in (beside(files, path) for path in settings.get("models", [])):
                return settings
    return Settings(files.label, {})


def find_vocabularies(files: ModelFiles, model: str) -> list[str]:
    if listed := decoder_settings(files, model).get("vocabs", []):
        return [recorded(files, path) for path in listed]
    found = named(files, r"vocab.*\.(ya?ml|spm)")
    source, target = for_sides(files, found, "srcvocab", "trgvocab")
    if source and source == target and source.startswith(("srcvocab", "trgvocab")):
        raise ModelError(
            f"The model '{files.label}' is incomplete: '{source}' is the vocabulary of only one "
            "side. Fetch both its srcvocab and its trgvocab."
        )
    if not (source and target):
        raise ModelError(
            f"Cannot tell which vocabularies belong to '{files.label}'. List them under `vocabs` "
            "in a decoder.yml beside it, or convert it with --vocab_paths."
        )
    return [source, target]
