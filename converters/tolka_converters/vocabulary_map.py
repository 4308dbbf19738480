"""`vmap.txt`: the target tokens that each source n-gram may be translated with."""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from weakref import WeakKeyDictionary

from tolka.checkpoint import Checkpoint
from tolka.files import ModelFiles
from tolka.vocabulary import Vocabulary

MAP_FILE = "vmap.txt"


class VocabularyMap:
    def __init__(self, lines: Iterable[str], vocabulary: Vocabulary) -> None:
        self._targets: defaultdict[tuple[str, ...], array[int]] = defaultdict(partial(array, "i"))
        for line in lines:
            source, _, targets = line.partition("\t")
            ids = vocabulary.to_ids(filter(None, targets.split(" ")))
            self._targets[tuple(filter(None, source.split(" ")))].extend(ids)
        special = map(vocabulary.find, (vocabulary.unk, vocabulary.bos, vocabulary.eos))
        self._always = array(
            "i", [*self._targets.pop((), ()), *(i for i in special if i is not None)]
        )
        self._sizes = {len(ngram) for ngram in self._targets}

    def candidates(self, source: Sequence[str]) -> array[int]:
        """Some may be listed more than once."""
        found = self._always[:]
        for size in self._sizes:
            for start in range(len(source) - size + 1):
                found.extend(self._targets.get(tuple(source[start : start + size]), ()))
        return found


_maps: WeakKeyDictionary[ModelFiles, VocabularyMap] = WeakKeyDictionary()


def vocabulary_map(checkpoint: Checkpoint) -> VocabularyMap | None:
    """The model's own, if it has one. It is read once."""
    files = checkpoint.files
    if files not in _maps and files.has(MAP_FILE):
        _maps[files] = VocabularyMap(files.read_lines(MAP_FILE), checkpoint.vocabulary)
    return _maps.get(files)
