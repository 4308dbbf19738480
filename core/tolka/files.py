"""A model's files: a folder, a Hugging Face repository's cached copy, or bytes in memory."""

from __future__ import annotations

import codecs
import glob
import io
import json
import os
import re
import stat
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any, BinaryIO

from tolka.errors import ModelError

__all__ = ["TOKENIZER_FILES", "ModelFiles", "locate"]

TOKENIZER_FILES = (
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "merges.txt",
    "sentencepiece.bpe.model",
    "sentencepiece.model",
    "source.bpe",
    "source.spm",
    "special_tokens_map.json",
    "spiece.model",
    "spm.model",
    "target.bpe",
    "target.spm",
    "target_vocab.json",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "vocab.json",
    "vocab.txt",
)
"""Exact names: in a download, a wildcard also matches the copies under `onnx/` and the like."""

_POINTER = b"version https://git-lfs"
_MAX_READ_BYTES = 256 << 20
_MAX_PROBLEM_LENGTH = 400
_HUB_PATIENCE = 3
"""Seconds to wait for the Hub where a cached copy would do."""


class ModelFiles:
    def __init__(
        self,
        label: str,
        folder: Path | None = None,
        contents: Mapping[str, bytes] | None = None,
        chosen: str | None = None,
    ) -> None:
        self.label = label
        """What the user called the model."""
        self.folder = folder
        self.chosen = chosen
        """The file in `folder` that the user named, if it was not the folder itself."""
        self._contents = contents or {}
        self._fingerprints: dict[str, str | None] = {}
        self._versions: dict[str, tuple[int, int]] = {}
        """The size and time of each file of weights, as they were when its layout was read."""
        self._repository: str | None = None

    def has(self, name: str) -> bool:
        return name in self._contents or bool(self.folder and os.path.isfile(self._path(name)))

    def names(self) -> list[str]:
        """In order, without those of subfolders, or the `._` twins that macOS leaves."""
        try:
            listed = self.folder.iterdir() if self.folder else ()
            stored = (path for path in listed if not path.name.startswith("._"))
            return sorted({*self._contents, *(path.name for path in stored if path.is_file())})
        except OSError as error:
            raise ModelError(f"Unable to list the model '{self.label}': {error.strerror}") from None

    def fetch(self, names: Iterable[str]) -> None:
        """Add files to the cached copy of a model from the Hub. Other models stay as they are."""
        missing = [glob.escape(name) for name in names if not self.has(name)]
        if missing and self.folder and self._repository:
            # The folder is named after its commit, which the branch may have left since.
            _download(self._repository, missing, self.folder.name)

    def with_contents(self, contents: Mapping[str, bytes]) -> ModelFiles:
        """The same files, with these added or put in their place."""
        files = ModelFiles(self.label, self.folder, {**self._contents, **contents}, self.chosen)
        files._repository = self._repository
        return files

    def open(self, name: str) -> BinaryIO:
        if name in self._contents:
            return io.BytesIO(self._contents[name])
        cause = "it is not among the files"
        if self.folder:
            path = self._path(name)
            try:
                # A pipe would block, and a device may have no end.
                if stat.S_ISREG((status := path.stat()).st_mode):
                    version = status.st_size, status.st_mtime_ns
                    if self._versions.get(name, version) != version:
                        raise ModelError(
                            f"The file '{name}' of the model '{self.label}' has changed since the "
                            "model was read. Read it again from its path."
                        )
                    return path.open("rb")
                cause = "it is not a regular file"
            except (OSError, ValueError) as error:
                cause = getattr(error, "strerror", None) or "no file can have that name"
        remedy = "Check that the model was copied whole"
        if self._repository:
            remedy = "If the repository has it, load the model once with the Hub in reach"
        raise ModelError(
            f"Unable to open file '{_shortened(name)}' in model '{self.label}': {cause}. {remedy}."
        )

    def size(self, name: str) -> int:
        with self.open(name) as file:
            return file.seek(0, os.SEEK_END)

    def fingerprint(self, name: str) -> str | None:
        """Changes whenever the file does. None for a file in memory, or one too new to be sure."""
        if name not in self._fingerprints:
            self._fingerprints[name] = None
            if self.folder and name not in self._contents and self.has(name):
                path = self._path(name).resolve()
                status = path.stat()
                self._versions[name] = status.st_size, status.st_mtime_ns
                # File times are coarse: a second write just after the first could look the same.
                if time.time() - max(status.st_mtime, status.st_ctime) > 2:
                    facts = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
                    self._fingerprints[name] = f"{path} {facts}"
        return self._fingerprints[name]

    def read(self, name: str) -> bytes:
        """All of a file of up to 256 MiB. Weights are read through `open`, a part at a time."""
        with self.open(name) as file:
            if (size := file.seek(0, os.SEEK_END)) > _MAX_READ_BYTES:
                raise self.damaged(name, f"it has {size >> 20} MiB, far too many for such a file")
            file.seek(0)
            return file.read()

    def read_lines(self, name: str, *, exact: bool = False) -> list[str]:
        """A file with one entry in each line, in UTF-8 or in UTF-16 with a byte order mark.

        Unicode's other separators occur in tokens, and end no line. Blank lines at the end are
        dropped. With `exact` they are tokens too, and a few tokens may end in a carriage return.
        """
        if (data := self.read(name)).startswith(_POINTER):
            raise self.damaged(name, "it is not the file itself")
        is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        try:
            text = data.decode("utf-16" if is_wide else "utf-8-sig")
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise ModelError(
                f"Cannot read '{name}' in model '{self.label}': line {line} is not UTF-8 text. "
                "Save the file as UTF-8, or fetch it again."
            ) from None
        ending = "\n" if "\n" in text else "\r"
        lines = text.removesuffix(ending).split(ending) if text else []
        if not exact or text.count("\r\n") > 4 + len(lines) // 100:
            lines = [line.removesuffix("\r") for line in lines]
        # A token may end in a space, but when a third do, an editor has put those there.
        if 3 * sum(line.endswith(" ") for line in lines) > len(lines) > 2:
            lines = [line.rstrip(" ") for line in lines]
        while not exact and lines and not lines[-1].strip(" \t"):
            lines.pop()
        return lines

    def read_json(self, name: str, expected: type = dict) -> Any:
        try:
            data = json.loads(self.read(name))
        except (ValueError, RecursionError) as error:
            raise self.damaged(name, f"it is not valid JSON ({error})") from None
        if not isinstance(data, expected):
            raise self.damaged(name, f"it holds a {type(data).__name__}, not a {expected.__name__}")
        return data

    def damaged(self, name: str, problem: str) -> ModelError:
        """The error to raise for a file that cannot be understood."""
        remedy = "Fetch the file again"
        with self.open(name) as file:
            if file.read(len(_POINTER)) == _POINTER:
                problem, remedy = "it is a Git LFS pointer", "Run `git lfs pull` for its content"
        return ModelError(
            f"Cannot read '{name}' in model '{self.label}': {_shortened(problem)}. {remedy}."
        )

    def _path(self, name: str) -> Path:
        assert self.folder
        # Names come from the model's own files, which must not reach the rest of the disk.
        relative = PureWindowsPath(name)
        if relative.anchor or ".." in relative.parts or (os.name == "nt" and ":" in name):
            raise ModelError(
                f"The model '{self.label}' names a file outside its folder: {_shortened(name)!r}"
            )
        return self.folder.joinpath(*relative.parts)


def _shortened(text: str) -> str:
    """What a message quotes from a file can be of any length."""
    return text if len(text) <= _MAX_PROBLEM_LENGTH else f"{text[:_MAX_PROBLEM_LENGTH]}..."


def locate(
    model: str | os.PathLike[str], patterns: Iterable[str], *, revision: str | None = None
) -> ModelFiles:
    """Find a folder or a file, or download the files of `owner/name` that match `patterns`."""
    label = os.fspath(model)
    path = Path(os.path.expanduser(label))
    if os.path.exists(path):
        if revision is not None:
            raise ValueError(f"'{label}' is on this machine, and only the Hub has revisions")
        if path.is_dir():
            return ModelFiles(label, path.resolve())
        return ModelFiles(label, path.parent.resolve(), chosen=path.name)
    if isinstance(model, str) and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", label):
        folder = _download(label, list(patterns), revision)
        files = ModelFiles(label if revision is None else f"{label}@{revision}", folder)
        files._repository = label
        return files
    raise ModelError(
        f"Unable to open file 'model.bin' or 'config.json' in model '{label}': there is no such "
        "folder. Give a model's folder, or a Hugging Face name such as 'owner/name'."
    )


def _hub_answers(name: str, revision: str | None) -> bool:
    """The client would wait for minutes, and takes a proxy's error for the Hub's."""
    from huggingface_hub import errors, model_info

    try:
        model_info(name, revision=revision, timeout=_HUB_PATIENCE)
    except Exception as error:
        return isinstance(error, errors.HfHubHTTPError)
    return True


def _download(name: str, patterns: list[str], revision: str | None) -> Path:
    from huggingface_hub import errors, snapshot_download
    from tqdm.auto import tqdm

    class Progress(tqdm):  # type: ignore[type-arg]
        """Shown only on a terminal, and only once the wait is long enough to notice."""

        monitor_interval = 0  # Each class would start a thread of its own, and keep it.

        def __init__(self, *arguments: Any, name: str = "", **settings: Any) -> None:
            settings |= {"disable": None, "delay": 1, "leave": False}
            super().__init__(*arguments, **settings)

    fetch = partial(snapshot_download, name, revision=revision, allow_patterns=patterns)
    try:
        with suppress(errors.LocalEntryNotFoundError):
            cached = fetch(local_files_only=True)
            if not _hub_answers(name, revision):
                return Path(cached)
        return Path(fetch(tqdm_class=Progress))
    except errors.GatedRepoError:
        remedy = "It is gated: accept its terms on huggingface.co, then run `hf auth login`"
    except errors.RepositoryNotFoundError:
        remedy = "Check the name; a private model needs `hf auth login`"
    except errors.RevisionNotFoundError:
        remedy = f"It has no revision '{revision}'"
    except errors.LocalEntryNotFoundError:
        remedy = (
            "It is not cached, and the Hub is out of reach or lacks it. Check the name, the "
            "network and HF_HUB_OFFLINE, or copy the model's folder to this machine"
        )
    except Exception as error:  # The client passes on its transport's exceptions, of no one kind.
        remedy = f"The download failed ({error})"
    raise ModelError(
        f"Unable to open the model '{name}': it is neither a folder nor available from the "
        f"Hugging Face Hub. {remedy}."
    )
