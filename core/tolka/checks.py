"""Check a method's arguments against its annotations, before any work is queued."""

from __future__ import annotations

import inspect
import os
import reprlib
import sys
import typing
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, wraps
from numbers import Integral, Real
from types import NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, NamedTuple, ParamSpec, TypeVar

import numpy as np

P = ParamSpec("P")
T = TypeVar("T")

# The usual types come first: they match at once, while an abstract one takes a call.
_LISTS, _TEXTS = (list, np.ndarray, Sequence), (str, bytes)
_INTEGERS, _NUMBERS = (int, Integral), (float, int, Real)


def is_list(value: object) -> bool:
    """Any sequence but text, whose characters would pass for tokens."""
    return isinstance(value, _LISTS) and not isinstance(value, _TEXTS)


def is_list_of(kind: type, value: Any) -> bool:
    return is_list(value) and all(issubclass(found, kind) for found in set(map(type, value)))


class Expected(NamedTuple):
    """What `checked` asks of an argument whose type is `Annotated` with this."""

    description: str
    accepts: Callable[[Any], bool]


def _is_count(value: Any) -> bool:
    return isinstance(value, _INTEGERS) and int(value) >= 0


def _is_batch(value: Any, *, allows_none: bool = False) -> bool:
    return is_list(value) and all(is_list_of(str, r) or (allows_none and r is None) for r in value)


_BATCH = "a list of lists of tokens"
SignedInt = Annotated[int, Expected("an integer", lambda value: isinstance(value, Integral))]
FilePath = Annotated[
    str | os.PathLike[str], Expected("a path", lambda value: isinstance(value, str | os.PathLike))
]
Tokens = Annotated[Sequence[str], Expected("a list of tokens", lambda v: is_list_of(str, v))]
Batch = Annotated[Sequence[Tokens], Expected(_BATCH, _is_batch)]
Prefixes = Annotated[
    Sequence[Tokens | None], Expected(_BATCH, lambda value: _is_batch(value, allows_none=True))
]

_PLAIN: dict[object, Expected] = {
    int: Expected("an integer that is not negative", _is_count),
    float: Expected("a number", lambda value: isinstance(value, _NUMBERS)),
    bool: Expected("True or False", lambda value: isinstance(value, Integral | np.bool_ | None)),
    str: Expected("a string", lambda value: isinstance(value, str)),
    Callable: Expected("a function", callable),
}


def checked(function: Callable[P, T]) -> Callable[P, T]:
    """Refuse arguments that are not what their annotation says. An `int` must not be negative.

    It knows `int`, `float`, `bool`, `str` and `Callable`, each with or without `None`. Arguments
    of other types are left to the function.
    """
    defaults = {name: p.default for name, p in inspect.signature(function).parameters.items()}
    expectation = cache(lambda name: _expectation(inspect.unwrap(function), name))

    def check(name: str, value: Any) -> Any:
        return _checked(name, value, *found) if (found := expectation(name)) else value

    @wraps(function)
    def check_and_call(*positional: P.args, **named: P.kwargs) -> T:
        leading: Any = [*map(check, defaults, positional), *positional[len(defaults) :]]
        for name, value in named.items():
            if name not in defaults or value is not defaults[name]:
                named[name] = check(name, value)
        return function(*leading, **named)

    return check_and_call


def _expectation(function: Any, name: str) -> tuple[Expected, bool] | None:
    """What an argument must be, and whether it may be None."""
    hint = None
    with suppress(KeyError, NameError):  # It has no type, or one that only type checkers import.
        alone = SimpleNamespace(__annotations__={name: function.__annotations__[name]})
        hint = typing.get_type_hints(alone, function.__globals__, include_extras=True)[name]
    is_union = typing.get_origin(hint) in (typing.Union, UnionType)
    options = typing.get_args(hint) if is_union else (hint,)
    kind, *others = (option for option in options if option is not NoneType)
    marks = [mark for mark in getattr(kind, "__metadata__", ()) if isinstance(mark, Expected)]
    expected = marks[0] if marks else _PLAIN.get(typing.get_origin(kind) or kind)
    return (expected, NoneType in options) if expected and not others else None


def _checked(name: str, value: Any, expected: Expected, is_optional: bool) -> Any:
    if value is None and is_optional:
        return None
    if not expected.accepts(value):
        raise TypeError(f"{name} must be {expected.description}, not {reprlib.repr(value)}")
    # Arithmetic on numpy's small and unsigned types wraps around.
    value = value.item() if isinstance(value, np.number) else value
    if expected is _PLAIN[float] and not abs(value) <= sys.float_info.max:
        raise ValueError(f"{name} must be a finite number, not {reprlib.repr(value)}")
    return value
