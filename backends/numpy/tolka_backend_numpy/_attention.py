"""Positions, caches and attention."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tolka.program import CacheLayer, ops
from tolka_backend_numpy._dense import softmax
from tolka_backend_numpy._state import State

Array = NDArray[Any]


def sinusoid(op: ops.Sinusoid, state: State) -> None:
    frequencies = state.tensors[op.frequencies]
    if op.lengths and op.long_frequencies:
        is_long = state[op.lengths] > op.long_above
        frequencies = np.where(is_long, state.tensors[op.long_frequencies], frequencies)
    angles = (state[op.positions] + op.shift).astype(np.float32) * frequencies
    state[op.output] = np.hstack([np.sin(angles), np.cos(angles)]) * op.scale


def rotary(op: ops.Rotary, state: State) -> None:
    half = op.angles.width // 2
    sin, cos = state[op.angles][:, None, :half], state[op.angles][:, None, half:]
    x = state[op.x].reshape(-1, op.x.width // op.head_width, op.head_width)
    if op.interleaved:
        first, second = slice(0, 2 * half, 2), slice(1, 2 * half, 2)
    else:
        first, second = slice(0, half), slice(half, 2 * half)
    y = x.copy()
    y[..., first] = x[..., first] * cos - x[..., second] * sin
    y[..., second] = x[..., second] * cos + x[..., first] * sin
    state[op.output] = y.reshape(-1, op.x.width)


def store(op: ops.Store, state: State) -> None:
    entries = state.entries(op.cache)
    for rows, slots in state.tables(op.cache):
        newest = slots[len(slots) - (rows.stop - rows.start) :]
        for index, value in enumerate((op.keys, op.values)):
            entries[newest, index] = state[value][rows].reshape(-1, *entries.shape[2:])


def _own_entries(op: ops.Attention, state: State) -> Iterator[tuple[slice, Array]]:
    """Each sequence's rows, and its own [entry, keys or values, head, column]."""
    if op.cache:
        for rows, slots in state.tables(op.cache):
            yield rows, state.entries(op.cache)[slots]
    elif op.keys and op.values and op.offsets:
        both = np.stack([state[op.keys], state[op.values]], axis=1)
        both = both.reshape(len(both), 2, op.keys.width // op.head_width, op.head_width)
        for rows in state.spans(op.offsets):
            yield rows, both[rows]
    elif op.memory:
        for rows, _ in state.tables(op.memory):
            yield rows, state.entries(op.memory)[:0]


def _memory_entries(layer: CacheLayer, state: State, row: int) -> Array:
    slots = next(slots for rows, slots in state.tables(layer) if rows.start <= row < rows.stop)
    return state.entries(layer)[slots]


def _per_query_head(entries: Array, heads: int) -> tuple[Array, Array]:
    entries = entries.astype(np.float32)
    keys, values = np.repeat(entries, heads // entries.shape[2], axis=2).transpose(1, 2, 0, 3)
    return keys, values


def _attend(op: ops.Attention, state: State, queries: Array, entries: Array, own: int) -> Array:
    heads, count, _ = queries.shape
    keys, values = _per_query_head(entries, heads)
    distance = np.arange(own) - np.arange(own - count, own)[:, None]

    def relative(table: Array) -> Array:
        return np.asarray(table[np.clip(distance + op.relative_left, 0, len(table) - 1)])

    scores = queries @ keys.transpose(0, 2, 1)
    if op.relative_keys:
        table = relative(state.tensors[op.relative_keys])
        scores[..., :own] += np.einsum("hqd,qkd->hqk", queries, table)
    scores *= op.scale
    if op.softcap:
        scores = op.softcap * np.tanh(scores / op.softcap)
    own_scores = scores[..., :own]
    if op.position_bias:
        bias = state.tensors[op.position_bias]
        own_scores += bias[:, np.clip(distance + bias.shape[1] // 2, 0, bias.shape[1] - 1)]
    if op.slopes:
        own_scores -= state.tensors[op.slopes][:, None, None] * np.abs(distance)
    if op.causal:
        own_scores[:, distance > 0] = -np.inf
    if op.window:
        own_scores[:, np.abs(distance) >= op.window] = -np.inf
    weights = softmax(scores)
    result = weights @ values
    if op.relative_values:
        table = relative(state.tensors[op.relative_values])
        result += np.einsum("hqk,qkd->hqd", weights[..., :own], table)
    return np.asarray(result)


def attention(op: ops.Attention, state: State) -> None:
    queries = state[op.queries].reshape(-1, op.queries.width // op.head_width, op.head_width)
    result = np.zeros_like(queries)
    for rows, own in _own_entries(op, state):
        if rows.start == rows.stop:
            continue
        entries = own
        if op.memory:
            entries = np.concatenate([own, _memory_entries(op.memory, state, rows.start)])
        if len(entries):
            by_head = queries[rows].transpose(1, 0, 2)
            result[rows] = _attend(op, state, by_head, entries, len(own)).transpose(1, 0, 2)
    state[op.output] = result.reshape(-1, op.queries.width)


def alignment(op: ops.Alignment, state: State) -> None:
    heads = op.queries.width // op.memory.head_width
    queries = state[op.queries].reshape(-1, heads, op.memory.head_width)
    result = np.zeros((len(queries), state.widths[op.output]))
    for rows, slots in state.tables(op.memory):
        if len(slots) and rows.stop > rows.start:
            keys, _ = _per_query_head(state.entries(op.memory)[slots], heads)
            scores = queries[rows].transpose(1, 0, 2) @ keys.transpose(0, 2, 1) * op.scale
            scores = scores[op.first_head : op.first_head + op.head_count]
            result[rows, : len(slots)] = (softmax(scores) if op.softmax else scores).mean(axis=0)
    state[op.output] = result
