"""Find a model's files and reader, and build its programs."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator, Mapping
from copy import copy
from typing import BinaryIO

from tolka.checkpoint import Checkpoint, Reader
from tolka.errors import ModelError
from tolka.files import ModelFiles, locate
from tolka.plugin import registry
from tolka.program import Builder, Program

_log = logging.getLogger("tolka")


def read_checkpoint(
    model: str | os.PathLike[str], files: Mapping[str, bytes | BinaryIO] | None = None
) -> Checkpoint:
    """Read a folder, a file or `owner/name`. With `files`, `model` is only a label."""
    if files is not None:
        return _read(ModelFiles(os.fspath(model), contents=_contents(files)))
    checkpoint = _read(locate(model, (p for reader in _readers() for p in reader.patterns)))
    if os.path.exists(path := os.path.abspath(os.path.expanduser(model))):
        object.__setattr__(checkpoint, "_path", path)
    return checkpoint


def read_again(old: Checkpoint) -> Checkpoint:
    """What the checkpoint's path holds now. It must be the same model, but for its weights."""
    if not old._path:
        return old
    new = read_checkpoint(old._path)
    new.files.label = old.files.label
    if _all_but_weights(new) != _all_but_weights(old):
        raise ModelError(
            f"The model '{old.files.label}' has been replaced by one of another shape or "
            "vocabulary since it was first loaded. Make a new object for it."
        )
    return new


def _all_but_weights(checkpoint: Checkpoint) -> object:
    vocabularies = checkpoint.vocabulary, *checkpoint.source_vocabularies
    tokens = [(list(each.tokens), each.unk, each.bos, each.eos) for each in vocabularies]
    frame = checkpoint.decoder_start, checkpoint.add_source_bos, checkpoint.add_source_eos
    return checkpoint.family.name, checkpoint.spec, tokens, frame


def _read(found: ModelFiles) -> Checkpoint:
    for reader in _readers():
        if (reader.reads_single_files or not found.chosen) and reader.recognizes(found):
            return reader.read(found)
    if found.chosen:
        raise ModelError(
            f"The model '{found.label}' is a file, and no checkpoint by itself. "
            "Give the folder that holds the model."
        )
    raise ModelError(
        f"Unable to open file 'model.bin' or 'config.json' in model '{found.label}': its files are "
        f"in none of the formats that Tolka reads ({', '.join(registry().readers)})."
    )


def _readers() -> Iterator[Reader]:
    """One at a time, so that a load imports no reader after its own."""
    for entry in list(registry().readers.values()):
        try:
            reader = entry.get()
        except Exception as error:
            _log.warning("Skipping the reader '%s' of %s: %s", entry.name, entry.package, error)
        else:
            yield reader


def _contents(files: Mapping[str, bytes | BinaryIO]) -> dict[str, bytes]:
    if not isinstance(files, Mapping):
        raise TypeError("files must be a dictionary from file names to bytes or binary files")
    contents = {name: f.read() if hasattr(f, "read") else f for name, f in files.items()}
    for name, content in contents.items():
        if not isinstance(name, str) or not isinstance(content, bytes):
            raise TypeError(f"files[{name!r}] must be bytes or a binary file, under a str name")
    return contents


def build_programs(checkpoint: Checkpoint, compute_type: str = "") -> dict[str, Program]:
    """The family's programs, with the choice of tokens added to the decoder."""
    weights = copy(checkpoint.weights)
    weights._stay_exact = compute_type == "float32"
    programs = dict(checkpoint.family.build(checkpoint.spec, weights))
    weights.check_all_taken()
    if decoder := programs.get("decoder"):
        logits = decoder.outputs["logits"]
        extended = Builder(decoder)
        extended.select(logits)
        programs["decoder"] = extended.build()
        # The same choice on its own, for logits that Python has changed.
        alone = Builder()
        alone.select(alone.input("logits", rows=logits.rows, width=logits.width, dtype="float32"))
        programs["select"] = alone.build()
    return programs
