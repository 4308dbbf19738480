"""From a checkpoint's tensor names to the canonical ones, by a YAML file's `checkpoint` section."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import product
from typing import Any

import numpy as np

from tolka.errors import ModelError
from tolka.memo import remembered
from tolka.weights import Weight, WeightSet
from tolka_models._template import as_list

_SECTION_KEYS = ("prefixes", "suffixes", "weights", "ties", "ignore")
_RULE_KEYS = ("from", "transpose", "shares", "groups")
_MAX_STACKED = 4096
_NUMBER_OR_FIELD = re.compile(r"\d+|\{\w+\}")

Fields = dict[str, Any]


class _Names:
    """Finds the names that fit a template by one look-up, where patterns would try them all."""

    def __init__(self, names: Iterable[str]) -> None:
        self._by_outline: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for name in names:
            self._by_outline[tuple(_NUMBER_OR_FIELD.split(name))].append(name)

    def fitting(self, template: str) -> Iterator[tuple[str, Fields]]:
        """`{stack}` stands for `encoder` or `decoder`, and any other `{name}` for a number."""
        stacks = [{"stack": "encoder"}, {"stack": "decoder"}] if "{stack}" in template else [{}]
        for stack, suffix in product(stacks, (".weight", ".bias", "")):
            whole = template.replace("{stack}", stack.get("stack", "")) + suffix
            places = _NUMBER_OR_FIELD.findall(whole)
            for name in self._by_outline.get(tuple(_NUMBER_OR_FIELD.split(whole)), ()):
                fields = {**stack, "suffix": suffix}
                for place, number in zip(places, _NUMBER_OR_FIELD.findall(name), strict=True):
                    wanted = place if place.isdecimal() else fields.setdefault(place[1:-1], number)
                    if number != wanted:
                        break
                else:
                    yield name, fields


def map_weights(tensors: Mapping[str, Weight], section: Mapping[str, Any]) -> WeightSet:
    _check_keys(section, _SECTION_KEYS, "checkpoint")
    named = _renamed(tensors, section.get("prefixes", ()), section.get("suffixes", {}))
    rules = {key: _normalized(key, r) for key, r in section.get("weights", {}).items() if r}
    names, unmapped = _Names(named), dict(named)
    weights: dict[str, Weight] = {}
    for canonical, rule in rules.items():
        for source in rule["from"]:
            for name, fields in names.fitting(source):
                unmapped.pop(name, None)
                for target, weight in _parts(canonical, rule, fields, named[name]):
                    weights.setdefault(target, weight)
    for name, tie in section.get("ties", {}).items():
        if tie:
            _check_keys(tie, ("to", "when"), f"the tie of {name}")
            if tie.get("when", True):
                _tie(weights, f"{name}.weight", f"{tie['to']}.weight")
    for name, tensor in unmapped.items():
        if not any(fnmatchcase(name, pattern) for pattern in section.get("ignore", ())):
            # Nothing takes this name, so it is reported with the other left-over weights.
            weights[f"unmapped:{name}"] = tensor
    return WeightSet(weights, lambda name: _origin(rules, name))


def _check_keys(mapping: Mapping[str, Any], known: Sequence[str], where: str) -> None:
    """A misspelt `transpose` would go unnoticed in a square matrix."""
    for key in mapping:
        if key not in known:
            raise ModelError(f"The family file has '{key}' in {where}, not {' or '.join(known)}")


def _renamed(
    tensors: Mapping[str, Weight], prefixes: Sequence[str], suffixes: Mapping[str, str]
) -> dict[str, Weight]:
    named: dict[str, Weight] = {}
    for name, tensor in tensors.items():
        name = name.removeprefix(next(filter(name.startswith, prefixes), ""))
        for old, new in suffixes.items():
            name = name.removesuffix(old) + new if name.endswith(old) else name
        if not _equal(first := named.setdefault(name, tensor), tensor):
            raise ModelError(
                f"The model has two different weights for one place: '{first.name}' and "
                f"'{tensor.name}'. Save it again with only one of them."
            )
    return named


def _normalized(canonical: str, rule: str | list[str] | dict[str, Any]) -> dict[str, Any]:
    rule = rule if isinstance(rule, dict) else {"from": rule}
    _check_keys(rule, _RULE_KEYS, f"the rule for {canonical}")
    return {**rule, "from": as_list(rule["from"])}


def _targets(canonical: str) -> list[str]:
    """`a.{x,y}` stands for `a.x` and `a.y`, which one tensor holds."""
    stem, _, parts = canonical.rpartition("{")
    return [stem + part for part in parts[:-1].split(",")] if "," in parts else [canonical]


def _parts(
    canonical: str, rule: Mapping[str, Any], found: Fields, tensor: Weight
) -> Iterator[tuple[str, Weight]]:
    targets = _targets(canonical)
    for fields, whole in _unstacked(canonical, found, tensor):
        if rule.get("transpose") and len(whole.shape) == 2:
            whole = whole.transposed()
        parts = [whole]
        if len(targets) > 1:
            parts = split_rows(whole, rule.get("shares", [1] * len(targets)), rule.get("groups", 1))
        for target, part in zip(targets, parts, strict=True):
            yield target.format(**fields) + fields["suffix"], part


def _unstacked(canonical: str, fields: Fields, tensor: Weight) -> Iterator[tuple[Fields, Weight]]:
    """A number that only the canonical name has runs over the tensor's first axis."""
    names = (place[1:-1] for place in _NUMBER_OR_FIELD.findall(canonical) if place[0] == "{")
    axis = next((name for name in names if name not in fields), None)
    if axis is None:
        yield fields, tensor
        return
    if not tensor.shape or 0 in tensor.shape or tensor.shape[0] > _MAX_STACKED:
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
        weight = tensor.rearranged(
            (groups * (stop - start), *rest),
            lambda values: values.reshape(groups, -1, *rest)[:, start:stop].reshape(-1, *rest),
        )
        if tensor.fingerprint:
            weight.fingerprint = f"rows {start} {stop} of {groups} groups in {tensor.fingerprint}"
        return weight

    return [part(unit * sum(shares[:i]), unit * sum(shares[: i + 1])) for i in range(len(shares))]


def _tie(weights: dict[str, Weight], name: str, target: str) -> None:
    """Checkpoints store a tied pair under either name or both. Copies that differ stay apart."""
    if name in weights and target not in weights:
        weights[target] = weights[name]
    elif target in weights and (name not in weights or _equal(weights[name], weights[target])):
        weights[name] = weights[target]


def _equal(a: Weight, b: Weight) -> bool:
    def compare() -> bool:
        pairs = zip(a.blocks(), b.blocks(), strict=False)
        return all(np.array_equal(x.decode(), y.decode()) for x, y in pairs)

    if a is b or (a.shape, a.encoding) != (b.shape, b.encoding):
        return a is b
    if a.fingerprint and b.fingerprint:  # Otherwise every load would read both whole.
        return remembered(compare, facts=(a.fingerprint, b.fingerprint), code=[__file__])
    return compare()


def _origin(rules: Mapping[str, Mapping[str, Any]], name: str) -> str | None:
    names = _Names([name])
    for canonical, rule in rules.items():
        for target in _targets(canonical):
            for _, fields in names.fitting(target):
                source = rule["from"][0].format_map(defaultdict(lambda: "*", fields))
                return str(source + fields["suffix"])
    return None
