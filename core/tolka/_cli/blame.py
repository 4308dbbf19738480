"""Find the line that makes a batch fail, as one that is too long for the model does."""

from __future__ import annotations

from collections.abc import Callable

Outputs = Callable[..., list[str]]


def naming_the_line(outputs: Outputs) -> Outputs:
    """A function for `map_lines` that tries a failed batch again, line by line."""

    def named(first: int, *columns: list[str]) -> list[str]:
        try:
            return outputs(first, *columns)
        except (ValueError, RuntimeError):
            outputs(first, *([] for _ in columns))  # A bad option is no line's fault.
            for number, row in enumerate(zip(*columns, strict=True), first):
                try:
                    outputs(number, *([line] for line in row))
                except (ValueError, RuntimeError) as error:
                    raise ValueError(f"Line {number}: {error}") from error
            raise

    return named
