"""The files of a folder in Tolka's format. Every load asks here first, so this imports little."""

from __future__ import annotations

import re

from tolka.files import ModelFiles

MANIFEST_FILE = "model.yaml"
WEIGHTS_FILE = "weights.safetensors"
CONFIG_FILE = "config.json"


def is_marked(files: ModelFiles) -> bool:
    """Other toolkits have a `model.yaml` too."""
    if not files.has(MANIFEST_FILE):
        return False
    with files.open(MANIFEST_FILE) as file:
        return bool(re.search(rb"(?m)^(\xef\xbb\xbf)?format: *tolka\b", file.read(4096)))


def is_native(files: ModelFiles) -> bool:
    """Also if the mark is damaged, so that the error can say so."""
    return is_marked(files) or (files.has(MANIFEST_FILE) and files.has(WEIGHTS_FILE))
