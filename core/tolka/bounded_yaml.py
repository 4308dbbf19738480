"""Parse untrusted YAML in bounded time and memory."""

from __future__ import annotations

from typing import Any

import yaml

__all__ = ["parse_yaml"]

_MAX_DEPTH = 40
_MAX_NODES = 200_000
_MAX_SCALAR_LENGTH = 4096
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def parse_yaml(text: bytes) -> Any:
    """Plain data. Text that is malformed, or would expand without bound, is a `ValueError`."""
    try:
        _check_bounded(text)
        return yaml.load(text, _Loader)
    # Constructing a value such as `!!int x` raises whatever its conversion does.
    except (yaml.YAMLError, ValueError, TypeError, LookupError, AttributeError) as error:
        raise ValueError(" ".join(str(error).split())) from None


def _check_bounded(text: bytes) -> None:
    """Aliases can expand exponentially, and deep nesting overflows the parser's stack."""
    total = 0
    sizes: dict[str | None, int] = {}
    unfinished: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            unfinished.append((event.anchor, total))
            sizes[event.anchor] = _MAX_NODES  # Until it ends, an alias would make it hold itself.
            total += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = unfinished.pop()
            sizes[anchor] = total - start
        elif isinstance(event, yaml.ScalarEvent):
            # Reading a number in base 60 takes quadratic time.
            if len(event.value) > _MAX_SCALAR_LENGTH:
                raise ValueError(f"a value has more than {_MAX_SCALAR_LENGTH} characters")
            sizes[event.anchor] = 1 + len(event.value) // 64
            total += sizes[event.anchor]
        elif isinstance(event, yaml.AliasEvent):
            total += sizes.get(event.anchor, 0)
        if len(unfinished) > _MAX_DEPTH:
            raise ValueError("it is nested too deeply")
        if total > _MAX_NODES:
            raise ValueError(f"with its aliases expanded, it has more than {_MAX_NODES} values")
