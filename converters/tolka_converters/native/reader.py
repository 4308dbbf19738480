"""Recognize a folder that `tolka convert` wrote."""

from __future__ import annotations

from tolka.checkpoint import Checkpoint, Reader
from tolka.files import ModelFiles
from tolka_converters.native.layout import MANIFEST_FILE, is_native


class NativeReader(Reader):
    patterns = (MANIFEST_FILE,)

    def recognizes(self, files: ModelFiles) -> bool:
        return is_native(files)

    def read(self, files: ModelFiles) -> Checkpoint:
        from tolka_converters.native.folder import read_folder

        return read_folder(files)
