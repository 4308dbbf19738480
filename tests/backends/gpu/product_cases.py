"""Programs of products for a GPU, and a way to run them with some fast paths only."""

from __future__ import annotations

import os
import subprocess
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tolka.backend import LoadOptions
from tolka.program import Activation
from tolka.weights import INT4_GROUP, ROTATION_BLOCK, Block, Computed
from tolka_testing.op_cases import Blocks, Trial
from tolka_testing.trials import compare, expected_outputs, run_trial

KINDS = {
    "float32": "float32",
    "widened float16": "float32",
    "widened bfloat16": "float32",
    "float16": "float16",
    "bfloat16": "bfloat16",
    "int8": "int8_float32",
    "int4": "int4",
    "awq": "int4",
}
"""The ways to keep a matrix, each with its compute type. AWQ's int4 is not rotated."""


@dataclass
class Products(Trial):
    kind: str = "float32"

    def usable(self, depth):
        return depth + -depth % INT4_GROUP if self.kind == "awq" else depth

    def matrix(self, width, depth):
        if self.kind.startswith("widened"):
            values = self.random.integers(-128, 128, (width, depth)) / 2 ** (
                7 + depth.bit_length() // 2
            )
            return Computed("exact", values.shape, lambda: values, self.kind.split()[1])
        if KINDS[self.kind] != "int4":
            return self.weight(width, depth)
        rotated_from = 0 if self.kind == "awq" else depth
        stored = depth + -rotated_from % ROTATION_BLOCK
        data = self.random.integers(0, 256, (width, stored // 2), np.uint8)
        scales = self.random.uniform(0.1, 0.3, (width, stored // INT4_GROUP)) * depth**-0.5
        offsets = scales * self.random.uniform(-9, -6, scales.shape)
        return Blocks(depth, Block(data, "int4", *np.float32([scales, offsets]), rotated_from))

    def rows(self, count, width, *, aligned=True):
        """A view among NaN, whose rows start on whole vectors if they are `aligned`."""
        if not aligned:
            return self.floats(count, width)
        values = np.full((count, width + 8 + -width % 4), np.nan)
        values[:, 4 : width + 4] = self.random.normal(0.5, 1, (count, width))
        return self.given(values).columns(4, width + 4)

    def product(self, count, width, depth, parts=""):
        """`parts` names what is fused, and "unaligned" rules out vectors."""
        b, depth, aligned = self.builder, self.usable(depth), "unaligned" not in parts
        x = self.rows(count, depth, aligned=aligned)
        if "rms" in parts:
            x = b.norm(x, self.weight(depth), epsilon=1e-3, centered=False)
        if "layer" in parts:
            x = b.norm(x, self.weight(depth), self.weight(depth), epsilon=1e-3, centered=True)
        if "plain" in parts:
            x = b.norm(x, epsilon=1e-3, centered=True)
        if "heads" in parts:
            x = b.norm(x, self.weight(depth // 2), epsilon=1e-3, centered=False, width=depth // 2)

        def project():
            bias = self.weight(width) if "bias" in parts else None
            return b.linear(x, self.matrix(width, depth), bias)

        y = project()
        if "gate" in parts:
            y = b.multiply(b.activate(y, Activation.TANH), project())
        if "gelu" in parts:
            y = b.activate(y, Activation.GELU)
        if "residual" in parts:
            y = b.add(self.rows(count, width, aligned=aligned), y)
        if "dense" in parts:
            y = b.add(self.given(self.random.normal(0, 1, (count, width))), y)
        self.expect(y)

    def mixture(self, routing, width, inner, active, *, renormalize=True):
        width, inner = self.usable(width), self.usable(inner)
        count, experts = np.shape(routing)
        weights = [
            (self.matrix(inner, width), self.matrix(inner, width), self.matrix(width, inner))
            for _ in range(experts)
        ]
        x = self.rows(count, width)
        settings = {"activation": Activation.SILU, "active": active, "renormalize": renormalize}
        self.expect(self.builder.experts(x, self.given(routing), weights, **settings))


def load(backend, program, compute_type, paths):
    backend.switch_off(*set(backend._gpu.paths) - {*paths, "overlap"})
    return closing(backend.load([program], LoadOptions(compute_type)))


def run(backend, trial, paths, runs=1):
    """Each run's outputs, the reference's, and the fast paths that were taken."""
    program, compute_type = trial.builder.build(), KINDS[trial.kind]
    with load(backend, program, compute_type, paths) as model:
        results = run_trial(model, trial, program, 1, [1] * runs)
        taken = backend.taken(model)
    with np.errstate(invalid="ignore"):
        return results, expected_outputs("numpy", trial, program, compute_type), taken


def check(backend, trial, paths, runs=1):
    """Unless rows were rounded to 16 bits, a CPU's tolerance holds. Runs agree bit for bit."""
    results, expected, taken = run(backend, trial, paths, runs)
    is_rounded = trial.kind in ("float16", "bfloat16") and bool(taken & {"tensor_cores", "blas"})
    compare(results[0], expected, trial, trial.kind, KINDS[trial.kind], on_gpu=is_rounded)
    for again in results[1:]:
        np.testing.assert_equal(again, results[0])
    return taken


def build_mock_blas(emulated_library, vendor="cublaslt"):
    """The path for TOLKA_EMULATED_BLAS. The other vendor is "hipblas"."""
    source = Path(__file__).with_name("mock_blas.cc")
    mock = emulated_library.with_name(f"libmock_{vendor}.so")
    if not mock.exists() or mock.stat().st_mtime < source.stat().st_mtime:
        fresh = mock.with_suffix(f".{os.getpid()}")
        flags = ["-std=c++17", "-O1", "-mf16c", "-shared", "-fPIC", f"-D{vendor.upper()}"]
        folders = [f"-I{source.with_name('emulation')}", f"-Wl,-rpath,{mock.parent}"]
        subprocess.run(["g++", *flags, *folders, source, emulated_library, "-o", fresh], check=True)
        fresh.replace(mock)
    return mock
