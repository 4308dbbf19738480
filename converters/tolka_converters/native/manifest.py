"""`model.yaml`, which says what a folder holds."""

from __future__ import annotations

import hashlib
import re
from typing import Any

import yaml

from tolka.errors import ModelError
from tolka.files import ModelFiles

MANIFEST_FILE = "model.yaml"
WEIGHTS_FILE = "weights.safetensors"
CONFIG_FILE = "config.json"
VERSION = 1

_SECTIONS = {
    "format": str,
    "version": int,
    "family": str,
    "quantization": dict,
    "source": dict,
    "spec": dict,
    "tokens": dict,
    "checksums": dict,
}
_MAX_BYTES = 4 << 20
_MAX_DEPTH = 32
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def is_native(files: ModelFiles) -> bool:
    """Other toolkits have a `model.yaml` too."""
    if not files.has(MANIFEST_FILE):
        return False
    with files.open(MANIFEST_FILE) as file:
        marked = re.search(rb"(?m)^format: *tolka\b", file.read(4096))
    return bool(marked) or files.has(WEIGHTS_FILE)


def dump_manifest(manifest: dict[str, Any]) -> bytes:
    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: object) -> bool:
            return True

    # Short mappings read best on one line, and checksums on a line each.
    body = {key: value for key, value in manifest.items() if key != "checksums"}
    text = yaml.dump(body, Dumper=Dumper, sort_keys=False, default_flow_style=None, width=100)
    return (text + yaml.safe_dump({"checksums": manifest["checksums"]})).encode()


def read_manifest(files: ModelFiles) -> dict[str, Any]:
    with files.open(MANIFEST_FILE) as file:
        text = file.read(_MAX_BYTES + 1)
    try:
        _check_bounded(text)
        manifest = yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError, TypeError, LookupError, AttributeError) as error:
        raise files.damaged(MANIFEST_FILE, " ".join(str(error).split())) from None
    if not isinstance(manifest, dict) or manifest.get("format") != "tolka":
        raise files.damaged(MANIFEST_FILE, "it does not say 'format: tolka'")
    version = manifest.get("version")
    if type(version) is int and version > VERSION:
        raise ModelError(
            f"The model '{files.label}' is in version {version} of Tolka's format, and this Tolka "
            f"reads up to version {VERSION}. Upgrade Tolka, or convert the source again."
        )
    for key in {*_SECTIONS, *manifest}:
        if type(manifest.get(key)) is not _SECTIONS.get(key):
            raise files.damaged(MANIFEST_FILE, f"its section '{key}' is missing, wrong or unknown")
    if manifest["version"] < 1:
        raise files.damaged(MANIFEST_FILE, f"the format has no version {version}")
    return manifest


def _check_bounded(text: bytes) -> None:
    """Aliases can expand without bound, and deep nesting overflows the parser's stack."""
    if len(text) > _MAX_BYTES:
        raise ValueError(f"it is larger than {_MAX_BYTES >> 20} MiB")
    depth = 0
    for event in yaml.parse(text, _Loader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if isinstance(event, yaml.AliasEvent) or depth > _MAX_DEPTH:
            raise ValueError("it uses YAML aliases, or is nested too deeply")


def checksum(files: ModelFiles, name: str) -> str:
    digest = hashlib.sha256()
    with files.open(name) as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return f"sha256:{digest.hexdigest()}"


def changed_files(files: ModelFiles) -> list[str]:
    """The files that are missing, or are not as they were written."""
    return [
        str(name)
        for name, expected in read_manifest(files)["checksums"].items()
        if not files.has(str(name)) or checksum(files, str(name)) != expected
    ]
