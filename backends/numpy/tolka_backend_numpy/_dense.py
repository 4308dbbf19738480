"""Products, norms, activations and the ops that move rows."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tolka.program import Activation, Matrix, Value, ops
from tolka.weights import Weight
from tolka_backend_numpy._state import State

Array = NDArray[Any]

_erf = np.vectorize(math.erf, otypes=[np.float32])


def _sigmoid(x: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -x)))


ACTIVATIONS: dict[Activation, Callable[[Array], Array]] = {
    Activation.IDENTITY: lambda x: x,
    Activation.RELU: lambda x: np.maximum(x, 0),
    Activation.GELU: lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2,
    Activation.GELU_TANH: lambda x: (
        x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))) / 2
    ),
    Activation.GELU_SIGMOID: lambda x: x * _sigmoid(1.702 * x),
    Activation.SILU: lambda x: x * _sigmoid(x),
    Activation.TANH: np.tanh,
    Activation.SIGMOID: _sigmoid,
    Activation.RELU_SQUARED: lambda x: np.maximum(x, 0) ** 2,
    Activation.CLAMP: lambda x: np.clip(x, -1, 1),
}


def softmax(x: Array) -> Array:
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


def _normalize(state: State, x: Array, norm: ops.Normalization) -> Array:
    runs = x.reshape(-1, norm.width)
    if norm.centered:
        runs = runs - runs.mean(axis=1, keepdims=True)
    runs = runs / np.sqrt((runs * runs).mean(axis=1, keepdims=True) + norm.epsilon)
    if norm.gain:
        runs = runs * state.tensors[norm.gain]
    if norm.bias:
        runs = runs + state.tensors[norm.bias]
    return np.asarray(runs).reshape(x.shape)


def _project(state: State, x: Array, matrix: Matrix, bias: Weight | None = None) -> Array:
    product = state.matrices[matrix].multiply(x)
    return product + state.tensors[bias] if bias else product


def _taps(state: State, x: Value, indices: Value) -> Array:
    with_zero_row = np.pad(state[x], ((0, 1), (0, 0)))
    return with_zero_row[state.indices(indices, len(state[x]), lowest=-1)]


def embed(op: ops.Embed, state: State) -> None:
    ids = state.indices(op.ids, op.table.weight.shape[0])[:, 0]
    rows = state.matrices[op.table].look_up(ids) * op.scale
    state[op.output] = rows * (state[op.keep] != 0) if op.keep else rows


def linear(op: ops.Linear, state: State) -> None:
    x = _normalize(state, state[op.x], op.norm) if op.norm else state[op.x]
    y = ACTIVATIONS[op.activation](_project(state, x, op.weight, op.bias))
    if op.gate:
        y = y * _project(state, x, op.gate, op.gate_bias)
    state[op.output] = y + state[op.residual] if op.residual else y


def norm(op: ops.Norm, state: State) -> None:
    state[op.output] = _normalize(state, state[op.x], op.norm)


def activate(op: ops.Activate, state: State) -> None:
    state[op.output] = ACTIVATIONS[op.activation](state[op.x] * op.input_scale) * op.output_scale


def add(op: ops.Add, state: State) -> None:
    state[op.output] = state[op.a] + state[op.b]


def multiply(op: ops.Multiply, state: State) -> None:
    state[op.output] = state[op.a] * state[op.b]


def concatenate(op: ops.Concatenate, state: State) -> None:
    state[op.output] = np.hstack([state[op.a], state[op.b]])


def gather(op: ops.Gather, state: State) -> None:
    state[op.output] = _taps(state, op.x, op.indices).reshape(-1, op.output.width)


def depthwise_convolution(op: ops.DepthwiseConvolution, state: State) -> None:
    state[op.output] = (_taps(state, op.x, op.indices) * state.tensors[op.weight]).sum(axis=1)


def experts(op: ops.Experts, state: State) -> None:
    shares = softmax(state[op.routing])
    chosen = np.argsort(-state[op.routing], axis=1, kind="stable")[:, : op.active]
    if op.renormalize:
        shares = shares / np.take_along_axis(shares, chosen, axis=1).sum(axis=1, keepdims=True)
    total = np.zeros_like(state[op.x])
    for expert in np.unique(chosen):
        rows = (chosen == expert).any(axis=1)
        x = state[op.x][rows]
        inner = ACTIVATIONS[op.activation](_project(state, x, op.inputs[expert]))
        inner = inner * _project(state, x, op.gates[expert])
        total[rows] += shares[rows, expert, None] * _project(state, inner, op.outputs[expert])
    state[op.output] = total


def callback(op: ops.Callback, state: State) -> None:
    state[op.output] = op.call([state[argument] for argument in op.arguments])


def all_reduce(op: ops.AllReduce, state: State) -> None:
    if state.group is None:
        raise ValueError("Invalid program: an all-reduce needs a session that has joined a group")
    state[op.output] = np.empty_like(state[op.x])
    state.group.sum(state[op.x], state[op.output])
