"""What every reader concludes from the sizes of a model's weights."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable

from tolka.checkpoint import Checkpoint
from tolka.errors import ModelError
from tolka.weights import Weight


class VocabularyError(ModelError, ValueError):
    """CTranslate2's converters raise `ValueError` for a vocabulary of the wrong size."""


def commonest_encoding(weights: Iterable[Weight]) -> str:
    sizes: Counter[str] = Counter()
    for weight in weights:
        sizes[weight.encoding] += math.prod(weight.shape)
    return "int4" if "int4" in sizes else max(sizes, key=sizes.__getitem__, default="float32")


def check_vocabularies(checkpoint: Checkpoint, *, required: bool = False) -> None:
    """Unless they are `required`, a model may have no tokens, or none for its features."""
    spec, sources = checkpoint.spec, checkpoint.source_vocabularies
    sizes = [(checkpoint.vocabulary, spec.vocabulary_size)]
    if spec.encoder:
        tables = [spec.encoder.embedding.tokens, *spec.encoder.embedding.features]
        if not (len(tables) if required else 1) <= len(sources) <= len(tables):
            raise _misfit(
                checkpoint, f"{len(sources)} source vocabularies for {len(tables)} inputs"
            )
        sizes += zip(sources, (table.size for table in tables), strict=False)
    for vocabulary, size in sizes:
        if size and len(vocabulary) != size and (required or len(vocabulary)):
            raise _misfit(
                checkpoint, f"a vocabulary of {len(vocabulary)} tokens for {size} embeddings"
            )


def _misfit(checkpoint: Checkpoint, problem: str) -> ModelError:
    return VocabularyError(
        f"The model '{checkpoint.files.label}' has {problem}. "
        "Use the vocabulary files that it was trained with."
    )
