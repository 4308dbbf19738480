"""Find a checkpoint's files, and the tokenizer files beside them."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from tolka.errors import ModelError
from tolka.files import ModelFiles, locate

StrPath = str | os.PathLike[str]
File = tuple[ModelFiles, str]

_OTHER_FORMATS = ("config.json", "adapter_config.json", "model.bin", "model.yaml")
_SUBWORD_FILES = {
    "spm": ("*.spm", "*.model"),
    "bpe": ("*.bpe", "*.codes", "*bpecodes*", "codes", "code"),
}


def candidates(files: ModelFiles, *patterns: str) -> list[str]:
    """The files that may be the model. If the user named one, no other is."""
    if files.chosen:
        return _matching([files.chosen], patterns)
    # Folders of other formats often hold an optimizer's state, or the source of a conversion.
    return [] if any(map(files.has, _OTHER_FORMATS)) else _matching(files.names(), patterns)


def _matching(names: Sequence[str], patterns: Sequence[str]) -> list[str]:
    return [name for name in names if any(fnmatchcase(name, pattern) for pattern in patterns)]


def only(files: ModelFiles, names: Sequence[str], kind: str) -> str:
    if len(names) == 1:
        return names[0]
    found = f"several ({', '.join(names[:5])})" if names else "none"
    raise ModelError(f"Expected one {kind} in '{files.label}', but found {found}. Name the file.")


def local(path: StrPath) -> ModelFiles:
    """A file or folder on this machine."""
    if not Path(path).expanduser().exists():
        raise ModelError(f"Unable to open '{os.fspath(path)}': there is no such file or folder")
    return locate(path, ())


def file_at(path: StrPath) -> File:
    files = local(path)
    if not files.chosen:
        raise ModelError(f"Expected a file, but '{files.label}' is a folder")
    return files, files.chosen


def beside(files: ModelFiles, recorded: object) -> str:
    """The name for a path that a checkpoint recorded, perhaps on another machine."""
    path = PurePosixPath(str(recorded).replace("\\", "/"))
    inside = not path.is_absolute() and ".." not in path.parts and ":" not in str(path)
    return str(path) if inside and files.has(str(path)) else path.name


def with_subwords(
    files: ModelFiles, source: object = None, target: object = None, *, starts: bool = False
) -> ModelFiles:
    """The files, with their SentencePiece model or BPE codes under the names that Tolka reads.

    `source` and `target` are each side's language, or the path that the checkpoint recorded.
    `starts` puts the start token before a text.
    """
    for extension, patterns in _SUBWORD_FILES.items():
        sides = for_sides(files, _matching(files.names(), patterns), source, target)
        if sides[0] and sides[1]:
            contents = {f"source.{extension}": files.read(sides[0])}
            contents[f"target.{extension}"] = files.read(sides[1])
            # The checkpoint itself says whether a source ends with a token.
            frame = json.dumps({"add_bos_token": starts, "add_eos_token": False})
            if not files.has("tokenizer_config.json"):
                contents["tokenizer_config.json"] = frame.encode()
            return files.with_contents(contents)
    return files


def for_sides(
    files: ModelFiles, names: Sequence[str], source: object = None, target: object = None
) -> tuple[str | None, str | None]:
    """Which of some files is the source's and which the target's. A lone one serves both."""
    return (
        _for_side(names, {"source", "src", beside(files, source).lower()}),
        _for_side(names, {"target", "tgt", "trg", beside(files, target).lower()}),
    )


def _for_side(names: Sequence[str], hints: Collection[str]) -> str | None:
    named = [name for name in names if name.lower() in hints]
    hinted = [name for name in names if any(w in hints for w in re.split(r"[._-]", name.lower()))]
    return next((found[0] for found in (named, hinted, names) if len(found) == 1), None)
