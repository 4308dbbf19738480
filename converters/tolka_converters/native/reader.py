"""Read a folder that `tolka convert` wrote."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tolka.checkpoint import Checkpoint, Family, Reader
from tolka.errors import ModelError
from tolka.files import ModelFiles
from tolka.plugin import registry
from tolka.vocabulary import Vocabulary
from tolka.weights import WeightSet
from tolka_converters.huggingface.download import fetch_missing
from tolka_converters.native import spec_data
from tolka_converters.native.manifest import (
    CONFIG_FILE,
    MANIFEST_FILE,
    WEIGHTS_FILE,
    is_native,
    read_manifest,
)
from tolka_converters.native.weights_file import read_weights
from tolka_converters.quantization import SAVED_TYPES


class NativeReader(Reader):
    patterns = (MANIFEST_FILE,)

    def recognizes(self, files: ModelFiles) -> bool:
        return is_native(files)

    def read(self, files: ModelFiles) -> Checkpoint:
        manifest = read_manifest(files)
        fetch_missing(files, [WEIGHTS_FILE, *map(str, manifest["checksums"])])
        family = _family(manifest["family"], files)
        weights = read_weights(files)
        try:
            saved_type, tokens = manifest["quantization"]["type"], manifest["tokens"]
            if saved_type not in SAVED_TYPES:
                raise ValueError(f"{saved_type!r} is not a weight type")
            target, *sources = _vocabularies(files, [tokens["target"], *tokens["sources"]])
            checkpoint = Checkpoint(
                files,
                family,
                spec_data.from_data(manifest["spec"], family, len(weights)),
                WeightSet(weights),
                target,
                sources,
                _typed(tokens["decoder_start"], str, type(None)),
                _typed(tokens["add_source_bos"], bool),
                _typed(tokens["add_source_eos"], bool),
                saved_type,
                files.read_json(CONFIG_FILE),
            )
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
            raise files.damaged(MANIFEST_FILE, f"{type(error).__name__}: {error}") from None
        check_vocabularies(checkpoint)
        return checkpoint


def check_vocabularies(checkpoint: Checkpoint) -> None:
    spec = checkpoint.spec
    sizes = [(checkpoint.vocabulary, spec.vocabulary_size)]
    if spec.encoder:
        tables = [spec.encoder.embedding.tokens, *spec.encoder.embedding.features]
        sizes += zip(checkpoint.source_vocabularies, (t.size for t in tables), strict=False)
    for vocabulary, size in sizes:
        if size and len(vocabulary) not in (0, size):
            raise ModelError(
                f"A vocabulary of '{checkpoint.files.label}' has {len(vocabulary)} tokens, but the "
                f"weights are for {size}. Check that both come from the same model."
            )


def _family(name: str, files: ModelFiles) -> Family:
    if name not in registry().families:
        raise ModelError(
            f"Unsupported model: '{files.label}' is of the family '{name}', which is not "
            "installed. Install the plugin that it was converted with, or upgrade Tolka."
        )
    return registry().families[name].get()


def _typed(value: Any, *types: type) -> Any:
    if type(value) not in types:
        raise TypeError(f"{value!r} is not a {types[0].__name__}")
    return value


def _vocabularies(files: ModelFiles, entries: list[Mapping[str, Any]]) -> list[Vocabulary]:
    """Equal entries give one object, which is how a shared vocabulary is known."""
    lists: dict[str, list[str]] = {}
    made: dict[tuple[Any, ...], Vocabulary] = {}
    found = []
    for entry in entries:
        name = _typed(entry["file"], str)
        special = {kind: _typed(entry[kind], str, type(None)) for kind in ("unk", "bos", "eos")}
        if name not in lists:
            lists[name] = files.read_json(name, list)
            if not set(map(type, lists[name])) <= {str}:
                raise files.damaged(name, "not all its entries are strings")
        found.append(made.setdefault((name, *special.values()), Vocabulary(lists[name], **special)))
    return found
