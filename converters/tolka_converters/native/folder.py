"""Read a folder that `tolka convert` wrote."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from functools import partial
from typing import Any

from tolka.checkpoint import Checkpoint, Family
from tolka.errors import ModelError
from tolka.files import ModelFiles
from tolka.plugin import registry
from tolka.vocabulary import Vocabulary
from tolka.weights import WeightSet
from tolka_converters.native import spec_data
from tolka_converters.native.layout import CONFIG_FILE, MANIFEST_FILE, WEIGHTS_FILE
from tolka_converters.native.manifest import changed_files, read_manifest
from tolka_converters.native.weights_file import read_weights
from tolka_converters.quantization import SAVED_TYPES
from tolka_converters.sizes import check_vocabularies

_log = logging.getLogger("tolka")


def read_folder(files: ModelFiles) -> Checkpoint:
    manifest = read_manifest(files)
    files.fetch([WEIGHTS_FILE, *map(str, manifest["checksums"])])
    family = _family(manifest["family"], files)
    weights = read_weights(files, partial(_check_files, files, manifest["checksums"]))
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


def _check_files(files: ModelFiles, checksums: Mapping[Any, Any], with_weights: bool) -> None:
    """Changed weights are an error. The other files may have been edited on purpose."""
    wanted = {
        name: sum_ for name, sum_ in checksums.items() if with_weights or name != WEIGHTS_FILE
    }
    changed = changed_files(files, wanted)
    if WEIGHTS_FILE in changed:
        raise files.damaged(WEIGHTS_FILE, f"it fails its checksum in {MANIFEST_FILE}")
    if changed:
        _log.warning(
            "These files of '%s' have changed since it was converted: %s. Fetch them again or, if "
            "that was meant, remove their lines under `checksums` in %s.",
            files.label,
            ", ".join(changed),
            MANIFEST_FILE,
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
