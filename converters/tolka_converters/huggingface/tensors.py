"""The tensors of a checkpoint in safetensors or PyTorch's format, sharded or not."""

from __future__ import annotations

from collections.abc import Callable

from tolka.errors import ModelError
from tolka.files import ModelFiles
from tolka.weights import Weight
from tolka_converters.safetensors_file import read_safetensors

SINGLE_FILE = "model.safetensors"
INDEX_FILE = "model.safetensors.index.json"
_PICKLED_FILE = "pytorch_model.bin"
_PICKLED_INDEX = "pytorch_model.bin.index.json"


def has_tensors(files: ModelFiles) -> bool:
    return any(map(files.has, (SINGLE_FILE, INDEX_FILE, _PICKLED_FILE, _PICKLED_INDEX)))


def read_tensors(files: ModelFiles) -> dict[str, Weight]:
    for single, index, read in (
        (SINGLE_FILE, INDEX_FILE, read_safetensors),
        (_PICKLED_FILE, _PICKLED_INDEX, _read_pickled),
    ):
        if not has_tensors(files):
            # One format after the other, because many repositories hold both.
            files.fetch([single, index])
        if files.has(single):
            return read(files, single)
        if files.has(index):
            return _read_shards(files, index, read)
    raise ModelError(
        f"Unable to open file '{SINGLE_FILE}' or '{_PICKLED_FILE}' in model '{files.label}'. If "
        "the weights are in another format, load them with Transformers and call save_pretrained."
    )


def read_module_tensors(files: ModelFiles, folder: str) -> dict[str, Weight]:
    """Of a module of sentence-transformers, whose earlier versions pickled them."""
    single, pickled = f"{folder}/{SINGLE_FILE}", f"{folder}/{_PICKLED_FILE}"
    if not files.has(single):
        files.fetch([pickled])
        if files.has(pickled):
            return _read_pickled(files, pickled)
    return read_safetensors(files, single)


def _read_shards(
    files: ModelFiles, index: str, read: Callable[[ModelFiles, str], dict[str, Weight]]
) -> dict[str, Weight]:
    shards = files.read_json(index).get("weight_map")
    if not isinstance(shards, dict) or not all(isinstance(s, str) for s in shards.values()):
        raise files.damaged(index, "it has no weight_map from names to files")
    files.fetch(set(shards.values()))
    contents = {shard: read(files, shard) for shard in sorted(set(shards.values()))}
    for name, shard in shards.items():
        if name not in contents[shard]:
            raise files.damaged(shard, f"it lacks '{name}', which {index} places there")
    # A tensor that the index leaves out must still be accounted for.
    every = {name: tensor for tensors in contents.values() for name, tensor in tensors.items()}
    return every | {name: contents[shard][name] for name, shard in shards.items()}


def _read_pickled(files: ModelFiles, file_name: str) -> dict[str, Weight]:
    from tolka_converters.frameworks import torch_archive

    if tensors := torch_archive.state_tensors(torch_archive.load(files, file_name)):
        return tensors
    raise files.damaged(file_name, "it is not a dictionary of tensors")
