"""From a checkpoint's tensor names to the canonical ones, by a YAML file's `checkpoint` section."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

import numpy as np

from tolka.errors import ModelError
from tolka.weights import Weight, WeightSet
from tolka_models._document import as_list

_SUFFIX = r"(?P<suffix>\.weight|\.bias|)"


def map_weights(tensors: Mapping[str, Weight], section: Mapping[str, Any]) -> WeightSet:
    prefixes = "|".join(map(re.escape, section.get("prefixes", ())))
    names = {re.sub(f"^(?:{prefixes})", "", name): tensor for name, tensor in tensors.items()}
    for old, new in section.get("suffixes", {}).items():
        names = {re.sub(f"{re.escape(old)}$", new, name): tensor for name, tensor in names.items()}
    rules = {key: _normalized(rule) for key, rule in section["weights"].items() if rule}
    weights: dict[str, Weight] = {}
    unmapped = dict(names)
    for canonical, rule in rules.items():
        for source in rule["from"]:
            for match in filter(None, map(_pattern(source).fullmatch, names)):
                unmapped.pop(match.string, None)
                for name, weight in _parts(canonical, rule, match, names[match.string]):
                    weights.setdefault(name, weight)
    for name, tie in section.get("ties", {}).items():
        if tie and tie.get("when", True):
            _tie(weights, f"{name}.weight", f"{tie['to']}.weight")
    for name, tensor in unmapped.items():
        if not any(fnmatchcase(name, pattern) for pattern in section.get("ignore", ())):
            # Nothing takes this name, so it is reported with the other left-over weights.
            weights[f"unmapped:{name}"] = tensor
    return WeightSet(weights, lambda name: _origin(rules, name))


def _normalized(rule: str | list[str] | dict[str, Any]) -> dict[str, Any]:
    rule = rule if isinstance(rule, dict) else {"from": rule}
    return {**rule, "from": as_list(rule["from"])}


@cache
def _pattern(template: str) -> re.Pattern[str]:
    """`{stack}` stands for `encoder` or `decoder`, and any other `{name}` for a number."""
    pattern = re.escape(template).replace(r"\{stack\}", "(?P<stack>encoder|decoder)")
    return re.compile(re.sub(r"\\{(\w+)\\}", r"(?P<\1>\\d+)", pattern) + _SUFFIX)


def _targets(canonical: str) -> list[str]:
    """`a.{x,y}` stands for `a.x` and `a.y`, which one tensor holds."""
    if match := re.fullmatch(r"(.*)\{(\w+(?:,\w+)+)\}", canonical):
        return [match[1] + part for part in match[2].split(",")]
    return [canonical]


def _parts(
    canonical: str, rule: Mapping[str, Any], match: re.Match[str], tensor: Weight
) -> Iterator[tuple[str, Weight]]:
    targets = _targets(canonical)
    for fields, whole in _unstacked(canonical, match.groupdict(), tensor):
        if rule.get("transpose") and len(whole.shape) == 2:
            whole = whole.transposed()
        parts = [whole]
        if len(targets) > 1:
            parts = split_rows(whole, rule.get("shares", [1] * len(targets)), rule.get("groups", 1))
        for target, part in zip(targets, parts, strict=True):
            yield target.format(**fields) + fields["suffix"], part


def _unstacked(
    canonical: str, fields: dict[str, Any], tensor: Weight
) -> Iterator[tuple[dict[str, Any], Weight]]:
    """A number that only the canonical name has runs over the tensor's first axis."""
    axis = next((name for name in re.findall(r"\{(\w+)\}", canonical) if name not in fields), None)
    if axis is None:
        yield fields, tensor
        return
    if not tensor.shape or 0 in tensor.shape:
        raise ModelError(f"{tensor} is not a stack of weights")
    for index in range(tensor.shape[0]):
        layer = tensor.rows(index, index + 1).reshaped(*tensor.shape[1:] or [1])
        yield {**fields, axis: index, "suffix": fields["suffix"] or ".weight"}, layer


def split_rows(tensor: Weight, shares: list[int], groups: int) -> list[Weight]:
    """Each of `groups` equal runs of rows is divided among the parts, in proportion to `shares`."""
    rows = tensor.shape[0] if tensor.shape else 0
    if min(groups, *shares) < 1 or rows == 0 or rows % (groups * sum(shares)):
        raise ModelError(f"{tensor} does not split into {groups} group(s) in the ratio {shares}")
    unit, rest = rows // (groups * sum(shares)), tensor.shape[1:]

    def part(start: int, stop: int) -> Weight:
        if groups == 1:
            return tensor.rows(start, stop)
        return tensor.rearranged(
            (groups * (stop - start), *rest),
            lambda values: values.reshape(groups, -1, *rest)[:, start:stop].reshape(-1, *rest),
        )

    return [part(unit * sum(shares[:i]), unit * sum(shares[: i + 1])) for i in range(len(shares))]


def _tie(weights: dict[str, Weight], name: str, target: str) -> None:
    """Checkpoints store a tied pair under either name or both. Copies that differ stay apart."""
    if name in weights and target not in weights:
        weights[target] = weights[name]
    elif target in weights and (name not in weights or _equal(weights[name], weights[target])):
        weights[name] = weights[target]


def _equal(a: Weight, b: Weight) -> bool:
    return (a.shape, a.encoding) == (b.shape, b.encoding) and all(
        np.array_equal(x.data, y.data) for x, y in zip(a.blocks(), b.blocks(), strict=False)
    )


def _origin(rules: Mapping[str, Mapping[str, Any]], name: str) -> str | None:
    for canonical, rule in rules.items():
        for target in _targets(canonical):
            if match := _pattern(target).fullmatch(name):
                fields = defaultdict(lambda: "*", match.groupdict())
                return str(rule["from"][0].format_map(fields) + match["suffix"])
    return None
