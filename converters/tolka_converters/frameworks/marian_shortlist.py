"""Marian's lexical shortlists, text and binary, as the vocabulary map that `use_vmap` reads."""

from __future__ import annotations

import logging
import re
import struct
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from tolka.files import ModelFiles
from tolka.vocabulary import Vocabulary
from tolka_converters.frameworks.marian_files import decoder_settings, named, recorded, unzipped
from tolka_converters.joined_files import JoinedFiles
from tolka_converters.vocabulary_map import MAP_FILE

_MAGIC = struct.pack("<Q", 0xF11A48D5013417F5)
_HEADER = struct.Struct("<16x4Q")
"""After the magic number and a checksum: `first`, `best`, and how many offsets and ids follow."""
_DEFAULTS: list[Any] = [None, 100, 100, 0.0]
"""Of the option `shortlist`: its path, `first`, `best` and the least probability."""
_SEPARATORS = re.compile(r"[ \t\r\n]")
_log = logging.getLogger("tolka")

Rows = Mapping[int, Sequence[int]]
"""The translations of each source token."""


class FilesWithShortlist(JoinedFiles):
    """`vmap.txt` is made when it is asked for by name, so a load pays nothing for a shortlist."""

    def __init__(
        self, files: ModelFiles, model: str, source: Vocabulary, target: Vocabulary
    ) -> None:
        super().__init__(files.label, files.folder, chosen=files.chosen)
        self._files = files
        self._model = model
        self._vocabularies = source, target

    @cached_property
    def _with_map(self) -> ModelFiles:
        if self._files.has(MAP_FILE):
            return self._files
        made = _read_shortlist(self._files, self._model, *self._vocabularies)
        return self._files.with_contents({MAP_FILE: made}) if made else self._files

    def _holder(self, name: str) -> ModelFiles:
        return self._with_map if name == MAP_FILE else self._files

    def names(self) -> list[str]:
        return self._files.names()

    def with_contents(self, contents: Mapping[str, bytes]) -> ModelFiles:
        files = self._files.with_contents(contents)
        return FilesWithShortlist(files, self._model, *self._vocabularies)


def _read_shortlist(
    files: ModelFiles, model: str, source: Vocabulary, target: Vocabulary
) -> bytes | None:
    settings = decoder_settings(files, model)
    # Bergamot's `false` after the path only turns off the checksum.
    given = [value for value in settings.get("shortlist", []) if not isinstance(value, bool)]
    path, first, best, threshold = (given + _DEFAULTS[len(given) :])[:4]
    names = [recorded(files, path)] if path else named(files, r"^lex\.(.*\.)?s2t(\.bin)?")
    names = [name for name in names if ".bin" in name] or names
    if not names:
        return None
    if len(names) > 1 or not files.has(names[0]):
        problem = "are several" if len(names) > 1 else "is missing"
        _log.warning("'%s' has no shortlist: %s %s", files.label, ", ".join(names), problem)
        return None
    files, name = unzipped(files, names[0])
    if (data := files.read(name)).startswith(_MAGIC):
        first, rows = _binary_rows(files, name, data, len(source), len(target))
    else:
        try:
            first, best, threshold = int(first), int(best), float(threshold)
            if min(first, best) < 0:
                raise ValueError
        except (TypeError, ValueError, OverflowError):
            raise settings.invalid("shortlist", "is not a path and up to three numbers") from None
        rows = _text_rows(files, name, source, target, best, threshold)
    # The model would be left with little more than its first tokens.
    if not any(ids for word, ids in rows.items() if word != source.find(source.unk)):
        _log.warning("'%s' has no shortlist: %s translates none of its tokens", files.label, name)
        return None
    return _vocabulary_map(first, rows, source, target)


def _binary_rows(
    files: ModelFiles, name: str, data: bytes, sources: int, targets: int
) -> tuple[int, Rows]:
    first, _, offset_count, id_count = _HEADER.unpack_from(data.ljust(_HEADER.size, b"\0"))
    start = _HEADER.size + 8 * offset_count
    if len(data) != start + 4 * id_count:
        raise files.damaged(name, "its size is not the one that its header gives")
    offsets = np.frombuffer(data, "<u8", offset_count, _HEADER.size).tolist()
    ids = np.frombuffer(data, "<u4", id_count, start)
    if offsets != sorted(offsets) or offsets[-1:] != [id_count]:
        raise files.damaged(name, "its offsets are out of order")
    if offset_count > sources + 1 or ids.max(initial=0) >= targets:
        raise files.damaged(name, "it was made for larger vocabularies than the model's")
    listed = ids.tolist()
    return first, {word: listed[a:b] for word, (a, b) in enumerate(pairwise(offsets))}


def _text_rows(
    files: ModelFiles,
    name: str,
    source: Vocabulary,
    target: Vocabulary,
    best: int,
    threshold: float,
) -> Rows:
    """Each line is `target source probability`."""
    likelihoods: dict[int, dict[int, float]] = defaultdict(dict)
    for number, line in enumerate(files.read_lines(name), 1):
        if not (fields := list(filter(None, _SEPARATORS.split(line)))):
            continue
        try:
            translation, word, probability = fields
            if "NULL" not in (translation, word):
                row = likelihoods[source.to_ids([word])[0]]
                row[target.to_ids([translation])[0]] = float(probability)
        except ValueError:
            raise files.damaged(name, f"line {number} is not `target source probability`") from None
    ranked = {
        word: sorted(((p, i) for i, p in row.items() if p > threshold), reverse=True)[:best]
        for word, row in likelihoods.items()
    }
    return {word: [i for _, i in row] for word, row in ranked.items()}


def _vocabulary_map(first: int, rows: Rows, source: Vocabulary, target: Vocabulary) -> bytes:
    """The `first` tokens are always allowed, and with one vocabulary so are the source's own."""
    is_shared = source.tokens == target.tokens
    # The map cannot spell a token that holds a separator.
    spelled = ["" if _SEPARATORS.search(token) else token for token in target.tokens]
    lines = ["\t" + " ".join(spelled[:first])]
    for index, word in enumerate(source.tokens):
        ids = [*rows.get(index, ()), *[index] * is_shared]
        if ids and not _SEPARATORS.search(word):
            # Every source ends with that token.
            key = "" if word == source.eos else word
            lines.append(f"{key}\t{' '.join([spelled[i] for i in ids])}")
    return "\n".join(lines).encode(errors="replace")
