"""Each sampled example has a random stream of its own, so its batch and worker cannot matter."""

from __future__ import annotations

import random
from collections.abc import Mapping, Sequence

from tolka.engine import Source

_seeds: random.Random = random.SystemRandom()


def seed_unseeded_calls(seed: int) -> None:
    global _seeds
    _seeds = random.Random(int(seed))


def random_stream(seed: int | None, tokens: Sequence[int], source: Source | None) -> random.Random:
    """With a `seed`, the stream depends on it and on the example, and on nothing else."""
    if seed is None:
        return random.Random(_seeds.getrandbits(64))
    source_ids = source["ids"] if isinstance(source, Mapping) else ()
    return random.Random(" ".join(map(str, (seed, "|", *tokens, "|", *source_ids))))
