"""SmoothQuant: move the size of outlying channels from a norm's output into the matrices."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from tolka.checkpoint import Checkpoint
from tolka.files import locate
from tolka.program import Matrix, Value, ops
from tolka.weights import Block, Weight, WeightSet
from tolka_converters.frameworks import torch_archive
from tolka_converters.quantization.plan import build
from tolka_converters.quantization.rounding import Floats
from tolka_converters.safetensors_file import read_safetensors

_FLOOR = 1e-5


class _Scaled(Weight):
    def __init__(self, weight: Weight, factors: Floats) -> None:
        super().__init__(weight.name, weight.shape)
        self._weight = weight
        self._factors = factors

    def blocks(self) -> Iterator[Block]:
        if len(self.shape) == 1:
            yield Block(self._weight.array() * self._factors)
        else:
            yield from (Block(block.decode() * self._factors) for block in self._weight.blocks())


def smoothed(checkpoint: Checkpoint, path: str | os.PathLike[str]) -> Checkpoint:
    """The same function with other weights. The file has each module's largest inputs."""
    peaks = _read_peaks(path)
    weights = dict(checkpoint.weights.items())
    changed: dict[Weight, Weight] = {}
    for vectors, matrices in _norms_with_their_matrices(checkpoint, set(weights.values())):
        name = matrices[0].name.removesuffix(".weight")
        # Checkpoints differ in whether their names start with the base model's.
        keys = [k for k in peaks if f".{k}".endswith(f".{name}") or name.endswith(f".{k}")]
        if not keys:
            continue
        inputs = peaks[name if name in keys else keys[0]].array()
        if inputs.shape != vectors[0].shape or not (np.isfinite(inputs) & (inputs >= 0)).all():
            raise ValueError(
                f"The activation scales of '{name}' are not {vectors[0].shape[0]} magnitudes. "
                "Check that they were measured on this model."
            )
        columns = [np.abs(b.decode()).max(axis=0) for m in matrices for b in m.blocks()]
        factors = np.sqrt(inputs / np.max(columns, axis=0).clip(_FLOOR)).clip(_FLOOR)
        changed |= {vector: _Scaled(vector, 1 / factors) for vector in vectors}
        changed |= {matrix: _Scaled(matrix, factors) for matrix in matrices}
    if not changed:
        raise ValueError(
            f"The activation scales in '{os.fspath(path)}' fit no layer of "
            f"'{checkpoint.files.label}'. They must be named after its modules, and apply only to "
            "matrices that alone read a norm's output."
        )
    return replace(
        checkpoint, weights=WeightSet({name: changed.get(w, w) for name, w in weights.items()})
    )


def _read_peaks(path: str | os.PathLike[str]) -> Mapping[str, Weight]:
    if not os.path.isfile(path):
        raise ValueError(f"There is no file '{os.fspath(path)}' with activation scales")
    files = locate(path, ())
    name = str(files.chosen)
    if name.endswith(".safetensors"):
        return read_safetensors(files, name)
    return torch_archive.state_tensors(torch_archive.load(files, name))


def _norms_with_their_matrices(
    checkpoint: Checkpoint, stored: set[Weight]
) -> Iterator[tuple[list[Weight], list[Weight]]]:
    """Only where rescaling changes nothing else: no other op reads the output or the weights."""
    every = [op for program in build(checkpoint).values() for op in program.ops]
    readers: defaultdict[Value | Weight, list[ops.Op]] = defaultdict(list)
    for op in every:
        for item in op.operands():
            if isinstance(item, Value):
                readers[item.storage].append(op)
            elif isinstance(item, Matrix | Weight):
                for part in (item.weight if isinstance(item, Matrix) else item).parts:
                    readers[part].append(op)
    for op in every:
        if not isinstance(op, ops.Norm) or not op.norm.gain or op.norm.width != op.x.width:
            continue
        users = readers[op.output]
        linears = [user for user in users if isinstance(user, ops.Linear) and user.x is op.output]
        vectors = [vector for vector in (op.norm.gain, op.norm.bias) if vector]
        matrices = [part for linear in linears for part in linear.weight.weight.parts]
        is_private = all(w in stored and len(readers[w]) == 1 for w in vectors + matrices)
        if linears and len(linears) == len(users) and is_private:
            yield vectors, matrices
