"""`model.yaml`, which says what a folder holds."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import yaml

from tolka.errors import ModelError
from tolka.files import ModelFiles
from tolka_converters.checksum import chunks_of
from tolka_converters.native.layout import MANIFEST_FILE
from tolka_converters.yaml_file import load_yaml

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


def dump_manifest(manifest: dict[str, Any]) -> bytes:
    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: object) -> bool:
            return True

    # Short mappings read best on one line, and checksums on a line each.
    body = {key: value for key, value in manifest.items() if key != "checksums"}
    text = yaml.dump(body, Dumper=Dumper, sort_keys=False, default_flow_style=None, width=100)
    return (text + yaml.safe_dump({"checksums": manifest["checksums"]})).encode()


def read_manifest(files: ModelFiles) -> dict[str, Any]:
    manifest = load_yaml(files, MANIFEST_FILE)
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


def checksum(files: ModelFiles, name: str) -> str:
    import hashlib  # A load from the packed-weight cache has no use for it.

    digest = hashlib.sha256()
    for chunk in chunks_of(files, name, range(files.size(name))):
        digest.update(chunk)
    return f"sha256:{digest.hexdigest()}"


def changed_files(files: ModelFiles, checksums: Mapping[Any, Any] | None = None) -> list[str]:
    """The files that are missing or not as they were written, by default among all."""
    checksums = read_manifest(files)["checksums"] if checksums is None else checksums
    return [
        str(name)
        for name, expected in checksums.items()
        if not files.has(str(name)) or checksum(files, str(name)) != expected
    ]
