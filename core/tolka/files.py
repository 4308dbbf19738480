"""A model's files: a folder, a Hugging Face repository's cached copy, or bytes in memory."""

from __future__ import annotations

import io
import json
import os
import re
import time
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

from tolka.errors import ModelError

__all__ = ["ModelFiles", "locate"]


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

    def has(self, name: str) -> bool:
        return name in self._contents or bool(self.folder and self._path(name).is_file())

    def names(self) -> list[str]:
        """In order, without those of subfolders."""
        stored = self.folder.iterdir() if self.folder else ()
        try:
            return sorted({*self._contents, *(path.name for path in stored if path.is_file())})
        except OSError as error:
            raise ModelError(f"Unable to list the model '{self.label}': {error.strerror}") from None

    def with_contents(self, contents: Mapping[str, bytes]) -> ModelFiles:
        """The same files, with these added or put in their place."""
        return ModelFiles(self.label, self.folder, {**self._contents, **contents}, self.chosen)

    def open(self, name: str) -> BinaryIO:
        try:
            if self.folder and name not in self._contents:
                return self._path(name).open("rb")
            return io.BytesIO(self._contents[name])
        except (OSError, KeyError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is not among the files"
            raise ModelError(
                f"Unable to open file '{name}' in model '{self.label}': {cause}"
            ) from None

    def fingerprint(self, name: str) -> str | None:
        """Changes whenever the file does. None for a file in memory, or one too new to be sure."""
        if name not in self._fingerprints:
            self._fingerprints[name] = None
            if self.folder and self.has(name):
                path = self._path(name).resolve()
                status = path.stat()
                # File times are coarse: a second write just after the first could look the same.
                if time.time() - max(status.st_mtime, status.st_ctime) > 2:
                    facts = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
                    self._fingerprints[name] = f"{path} {facts}"
        return self._fingerprints[name]

    def read(self, name: str) -> bytes:
        with self.open(name) as file:
            return file.read()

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
        with self.open(name) as file:
            if file.read(24).startswith(b"version https://git-lfs"):
                problem = "it is a Git LFS pointer, which `git lfs pull` replaces with the content"
        return ModelError(
            f"Cannot read '{name}' in model '{self.label}': {problem}. Fetch the file again."
        )

    def _path(self, name: str) -> Path:
        assert self.folder
        # Names come from the model's own files, which must not reach the rest of the disk.
        relative = PurePosixPath(name.replace("\\", "/"))
        if relative.is_absolute() or ".." in relative.parts or ":" in name or "\0" in name:
            raise ModelError(f"The model '{self.label}' names a file outside its folder: {name!r}")
        return self.folder / relative


def locate(model: str | os.PathLike[str], patterns: Iterable[str]) -> ModelFiles:
    """Find a folder or a file, or download the files of `owner/name` that match `patterns`."""
    label = os.fspath(model)
    folder = Path(label).expanduser()
    if folder.is_dir():
        return ModelFiles(label, folder.resolve())
    if folder.exists():
        return ModelFiles(label, folder.parent.resolve(), chosen=folder.name)
    if isinstance(model, str) and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", label):
        return ModelFiles(label, _download(label, list(patterns)))
    raise ModelError(
        f"Unable to open file 'model.bin' or 'config.json' in model '{label}': there is no such "
        "folder. Give a model's folder, or a Hugging Face name such as 'owner/name'."
    )


def _download(name: str, patterns: list[str]) -> Path:
    from huggingface_hub import errors, snapshot_download
    from tqdm.auto import tqdm

    class Progress(tqdm):  # type: ignore[type-arg]
        """Shown only on a terminal, and only once the wait is long enough to notice."""

        def __init__(self, *arguments: Any, name: str = "", **settings: Any) -> None:
            settings |= {"disable": None, "delay": 1, "leave": False}
            super().__init__(*arguments, **settings)

    try:
        return Path(snapshot_download(name, allow_patterns=patterns, tqdm_class=Progress))
    except errors.GatedRepoError:
        remedy = "It is gated: accept its terms on huggingface.co, then run `hf auth login`"
    except errors.RepositoryNotFoundError:
        remedy = "Check the name; a private model needs `hf auth login`"
    except errors.LocalEntryNotFoundError:
        remedy = "It is not cached, and the Hub is out of reach or lacks it: check name and network"
    except Exception as error:  # The client passes on its transport's exceptions, of no one kind.
        remedy = f"The download failed ({error})"
    raise ModelError(
        f"Unable to open the model '{name}': it is neither a folder nor available from the "
        f"Hugging Face Hub. {remedy}."
    )
