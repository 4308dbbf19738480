"""The tensors of a checkpoint in safetensors or PyTorch's format, sharded or not.

Only the headers are read here. The safetensors package is not used for the data: it maps whole
files, and has no bfloat16 without torch.
"""

from __future__ import annotations

import json
import math
import os
from collections.abc import Callable
from typing import Any

from tolka.errors import ModelError
from tolka.files import ModelFiles
from tolka.weights import Encoding, Weight
from tolka_converters.huggingface.download import fetch_missing
from tolka_converters.raw import RawTensor
from tolka_converters.stored import StoredWeight

SINGLE_FILE = "model.safetensors"
INDEX_FILE = "model.safetensors.index.json"
_PICKLED_FILE = "pytorch_model.bin"
_MAX_HEADER_BYTES = 100_000_000
_FLOATS: dict[str, tuple[Encoding, int]] = {
    "F32": ("float32", 4),
    "F16": ("float16", 2),
    "BF16": ("bfloat16", 2),
}


def read_tensors(files: ModelFiles) -> dict[str, Weight]:
    for single, read in ((SINGLE_FILE, read_safetensors), (_PICKLED_FILE, _read_pickled)):
        index = f"{single}.index.json"
        if single == _PICKLED_FILE and not files.has(single) and not files.has(index):
            # Only now, because many repositories hold their weights in both formats.
            fetch_missing(files, [single, index])
        if files.has(single):
            return read(files, single)
        if files.has(index):
            return _read_shards(files, index, read)
    raise ModelError(
        f"Unable to open file '{SINGLE_FILE}' or '{_PICKLED_FILE}' in model '{files.label}'. If "
        "the weights are in another format, load them with Transformers and call save_pretrained."
    )


def _read_shards(
    files: ModelFiles, index: str, read: Callable[[ModelFiles, str], dict[str, Weight]]
) -> dict[str, Weight]:
    shards = files.read_json(index).get("weight_map")
    if not isinstance(shards, dict) or not all(isinstance(s, str) for s in shards.values()):
        raise files.damaged(index, "it has no weight_map from names to files")
    fetch_missing(files, set(shards.values()))
    contents = {shard: read(files, shard) for shard in sorted(set(shards.values()))}
    for name, shard in shards.items():
        if name not in contents[shard]:
            raise files.damaged(shard, f"it lacks '{name}', which {index} places there")
    return {name: contents[shard][name] for name, shard in shards.items()}


def _read_pickled(files: ModelFiles, file_name: str) -> dict[str, Weight]:
    from tolka_converters.frameworks import torch_archive

    if tensors := torch_archive.state_tensors(torch_archive.load(files, file_name)):
        return tensors
    raise files.damaged(file_name, "it is not a dictionary of tensors")


def read_header(files: ModelFiles, file_name: str) -> tuple[bytes, range]:
    """The header's JSON, and the place of the data that follows it."""
    with files.open(file_name) as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
        header_bytes = int.from_bytes(file.read(8), "little")
        if header_bytes > min(size - 8, _MAX_HEADER_BYTES):
            raise files.damaged(file_name, "it is cut short, or is not a safetensors file")
        return file.read(header_bytes), range(8 + header_bytes, size)


def read_safetensors(files: ModelFiles, file_name: str) -> dict[str, Weight]:
    text, data = read_header(files, file_name)
    try:
        return {
            name: _tensor(files, file_name, name, entry, data)
            for name, entry in json.loads(text).items()
            if name != "__metadata__"
        }
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise files.damaged(file_name, f"its header does not fit its content ({error})") from None


def _tensor(files: ModelFiles, file_name: str, name: str, entry: Any, data: range) -> Weight:
    shape, (start, stop) = entry["shape"], entry["data_offsets"]
    if not all(type(number) is int and number >= 0 for number in [*shape, start, stop]):
        raise ValueError(f"'{name}' has a size that is not a count")
    if stop > len(data):
        raise ValueError(f"the file ends inside '{name}'")
    if entry["dtype"] not in _FLOATS:
        return RawTensor(name, shape, str(entry["dtype"]), files, file_name, data[start:stop])
    encoding, item_bytes = _FLOATS[entry["dtype"]]
    if stop - start != math.prod(shape) * item_bytes:
        raise ValueError(f"'{name}' has {stop - start} bytes for the shape {shape}")
    return StoredWeight(name, shape, encoding, files, file_name, data.start + start)
