"""Each sampled example has a random stream of its own, so its batch and worker cannot matter."""

from __future__ import annotations

import random
from collections.abc import Mapping, Sequence

from tolka.engine import Source

_seeds: random.Random = random.SystemRandom()


def seed_unseeded_calls(seed: int) -> None:
    global _seeds
    _seeds = random.Random(int(seed))


class RandomStream(random.Random):
    """Draws take a word of 32 bits each. Those that go unused are put back for later ones."""

    _ahead = b""

    def take(self, count: int) -> bytes:
        words = self._ahead + self.randbytes(max(0, 4 * count - len(self._ahead)))
        self._ahead = words[4 * count :]
        return words[: 4 * count]

    def put_back(self, words: bytes) -> None:
        self._ahead = words + self._ahead


def random_stream(seed: int | None, tokens: Sequence[int], source: Source | None) -> RandomStream:
    """With a `seed`, the stream depends on it and on the example, and on nothing else."""
    if seed is None:
        return RandomStream(_seeds.getrandbits(64))
    source_ids = source["ids"] if isinstance(source, Mapping) else ()
    return RandomStream(" ".join(map(str, (seed, "|", *tokens, "|", *source_ids))))
