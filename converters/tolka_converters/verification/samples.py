"""Token sequences to run a model on."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tolka.checkpoint import Checkpoint
from tolka.commands import LineReader
from tolka.spec import LearnedPositions, Stack
from tolka.text import Tokenizer

WINDOW = 256
TEXT = (
    "The ferry left the harbour at seven, and by noon the island was in sight.",
    "Most of the passengers had come to see the birds that nest on its northern cliffs.",
    "A teacher explained to her class why the tide rises twice a day.",
    "The council will vote next week on whether to build a new bridge over the river.",
    "Prices rose by 3.5 percent last year, which was more than the bank had expected.",
    "To make the soup, chop two onions, fry them in butter, and add a litre of water.",
    '"I have never been here before," he said, "but it feels like home."',
    "Scientists have found that children who sleep well also learn faster.",
)


@dataclass(frozen=True)
class Sample:
    source: Sequence[int]
    """The encoder's tokens, where there is one."""
    target: Sequence[int]
    """The decoder's."""

    def __len__(self) -> int:
        return len(self.target or self.source)


def read_lines(path: str | os.PathLike[str], tokens: int, encoding: str | None = None) -> list[str]:
    """Enough of a file's lines to give this many tokens."""
    try:
        "".encode(encoding or "utf-8")
    except LookupError:
        raise ValueError(f"'{encoding}' is no text encoding. Try cp1252 or latin-1.") from None
    lines, room = [], 12 * tokens
    for line in LineReader(Path(path), encoding):
        if line.strip():
            lines.append(line[:room])
            if (room := room - len(line)) <= 0:
                break
    if not lines:
        raise ValueError(f"The file '{os.fspath(path)}' has no text")
    return lines


def text_samples(
    checkpoint: Checkpoint, tokenizer: Tokenizer, lines: Sequence[str], tokens: int
) -> list[Sample]:
    """About `tokens` tokens, or all that the lines have."""
    make = _line_samples if checkpoint.spec.encoder else _windows
    samples = []
    for sample in make(checkpoint, tokenizer, lines):
        samples.append(sample)
        if (tokens := tokens - len(sample)) <= 0:
            break
    return samples


def _windows(
    checkpoint: Checkpoint, tokenizer: Tokenizer, lines: Iterable[str]
) -> Iterator[Sample]:
    start = checkpoint.vocabulary.to_ids(tokenizer.frame[0])
    ids = tokenizer.encode("\n".join(lines), add_special_tokens=False)
    step = max(1, _length(checkpoint.spec.decoder) - len(start))
    for first in range(0, len(ids), step):
        yield Sample((), start + ids[first : first + step])


def _line_samples(
    checkpoint: Checkpoint, tokenizer: Tokenizer, lines: Iterable[str]
) -> Iterator[Sample]:
    """A tab parts a source from its target. Without one, the source serves as both."""
    spec, vocabulary = checkpoint.spec, checkpoint.vocabulary
    start = vocabulary.find(checkpoint.decoder_start or vocabulary.bos) or 0
    ending = tokenizer.vocabulary.find(tokenizer.vocabulary.eos)
    for line in lines:
        source, _, target = line.partition("\t") if spec.decoder else (line, "", "")
        ids = tokenizer.encode(source)
        if checkpoint.add_source_eos and ending is not None and ids[-1:] != [ending]:
            ids.append(ending)
        later = []
        if spec.decoder:
            later = [start, *tokenizer.target.encode(target or source, add_special_tokens=False)]
        if ids:
            yield Sample(ids[: _length(spec.encoder)], later[: _length(spec.decoder)])


def random_samples(checkpoint: Checkpoint) -> list[Sample]:
    random = np.random.default_rng(0)

    def draw(stack: Stack | None) -> list[int]:
        if stack is None:
            return []
        size = stack.embedding.tokens.size
        # Some models give padding, one of the lowest ids, positions of its own.
        ids = random.integers(min(4, size - 1), size, min(32, _length(stack)))
        return list(ids.tolist())

    spec = checkpoint.spec
    return list(filter(len, (Sample(draw(spec.encoder), draw(spec.decoder)) for _ in range(4))))


def _length(stack: Stack | None) -> int:
    positions = stack and stack.embedding.positions
    return min(WINDOW, positions.count) if isinstance(positions, LearnedPositions) else WINDOW
