"""Read a model's YAML file."""

from __future__ import annotations

from typing import Any

from tolka.bounded_yaml import parse_yaml
from tolka.files import ModelFiles

MAX_BYTES = 4 << 20


def load_yaml(files: ModelFiles, name: str, text: bytes | None = None) -> Any:
    """The content of the file `name`, or of `text`, which came from it."""
    if text is None:
        with files.open(name) as file:
            text = file.read(MAX_BYTES + 1)
    if len(text) > MAX_BYTES:
        raise files.damaged(name, f"it is larger than {MAX_BYTES >> 20} MiB")
    try:
        return parse_yaml(text)
    except ValueError as error:
        raise files.damaged(name, str(error)) from None
