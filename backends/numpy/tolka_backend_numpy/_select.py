"""From logits to candidates."""

from __future__ import annotations

import numpy as np

from tolka.program import ops
from tolka.program.ops import Edit
from tolka_backend_numpy._matrices import Floats
from tolka_backend_numpy._state import State

BANNED = np.finfo(np.float32).min


def _edit(logits: Floats, kind: Edit, first: int, stop: int, amount: np.float32) -> None:
    inside = logits[first:stop]
    if kind is Edit.BAN:
        inside[:] = BANNED
    elif kind is Edit.ADD:
        inside += amount
    elif kind is Edit.PENALIZE:
        inside[:] = np.where(inside < 0, inside * amount, inside / amount)
    else:
        best_outside = np.delete(logits, slice(first, stop)).max(initial=BANNED)
        if np.logaddexp.reduce(inside.astype(np.float64)) > best_outside:
            logits[:first] = logits[stop:] = BANNED


def _draw(logits: Floats, top_k: float, top_p: float, temperature: float, uniform: float) -> int:
    if temperature == 0 or not np.isfinite(logits.max()):
        return int(logits.argmax())
    weights = np.exp((logits.astype(np.float64) - logits.max()) / temperature)
    if 0 < top_k < len(logits):
        weights[logits < np.sort(logits)[-int(top_k)]] = 0
    if top_p < 1:
        ranked = np.sort(weights)[::-1]
        last_kept = np.searchsorted(np.cumsum(ranked), top_p * ranked.sum())
        weights[weights < ranked[min(int(last_kept), len(ranked) - 1)]] = 0
    cumulative = np.cumsum(weights)
    return int(np.searchsorted(cumulative, uniform * cumulative[-1], side="right"))


def select(op: ops.Select, state: State) -> None:
    logits = state[op.logits].copy()
    count, size = logits.shape
    for (row, kind, first, stop), (amount,) in zip(state[op.edits], state[op.amounts], strict=True):
        if not (0 <= row < count and 0 <= first <= stop <= size):
            raise ValueError("An edit of the logits is out of range")
        _edit(logits[row], Edit(kind), first, stop, amount)
    state[op.edited_logits] = logits
    shifted = logits - logits.max(axis=1, keepdims=True)
    log_probs = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    if top := op.top_ids or op.top_log_probs:
        ids = np.argsort(-logits, axis=1, kind="stable")[:, : state.widths[top]]
        state[op.top_ids] = ids
        state[op.top_log_probs] = np.take_along_axis(log_probs, ids, axis=1)
    if op.target_log_probs:
        targets = state.indices(op.targets, size)
        state[op.target_log_probs] = np.take_along_axis(log_probs, targets, axis=1)
    if op.sample_ids or op.sample_log_probs:
        settings = state[op.sampling].tolist()
        drawn = [_draw(row, *setting) for row, setting in zip(logits, settings, strict=True)]
        ids = np.array(drawn, np.int64).reshape(-1, 1)
        state[op.sample_ids] = ids
        state[op.sample_log_probs] = np.take_along_axis(log_probs, ids, axis=1)
