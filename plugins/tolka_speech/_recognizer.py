"""From clips to segments with any model, in a way that loses no speech."""

from __future__ import annotations

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from enum import Enum, auto

from tolka_speech._clips import CHUNK_SECONDS, Clip
from tolka_speech._phrases import Phrase, cut_beside, missed, placed
from tolka_speech.transcript import Segment

_MOST_CUTS = 3
"""A clip's parts are cut again at most so often, which bounds what noise can cost."""
_LIKELY = 0.6
"""For the product of the detector's and the model's probabilities of speech."""
_log = logging.getLogger("tolka")


class Pass(Enum):
    FIRST = auto()
    AGAIN = auto()
    """For the parts of a clip in which speech was missed."""
    DRAFT = auto()
    """For partial text: quick, and without effect on later clips."""


class Recognizer(ABC):
    """One recording's way through a model."""

    longest: int
    """Chunks in a clip."""
    batch_size: int
    joins_stretches = True
    language: str | None = None
    language_probability: float | None = None

    def __init__(self, word_timestamps: bool) -> None:
        self.word_timestamps = word_timestamps
        self._unheard: list[tuple[float, float]] = []
        self._next_place = -1

    @abstractmethod
    def recognize(self, clips: Sequence[Clip], kind: Pass) -> list[list[Phrase]]: ...

    def accept(self, phrases: Sequence[Phrase]) -> None:  # noqa: B027
        """These phrases stand, and are the latest of the recording."""

    def belief(self, details: Segment) -> float:
        """How sure the model is that a phrase was spoken."""
        return math.exp(details.avg_logprob)

    def is_speech(self, stretch: Clip) -> bool:
        """Where the detector is in doubt, the model decides, unless unclear speech goes on."""
        if stretch.is_doubtful and stretch.places[0] != self._next_place:
            peak = float(stretch.scores.max())
            heard = self.recognize([stretch], Pass.DRAFT)[0] if peak > _LIKELY else []
            if not any(peak * self.belief(phrase.details) > _LIKELY for phrase in heard):
                return False
        self._next_place = -1 if stretch.is_certain else int(stretch.places[-1]) + 1
        return True

    def segments(self, clips: Sequence[Clip]) -> Iterator[Segment]:
        for clip, phrases in self._checked(clips, 0):
            self.accept(phrases)
            yield from placed(clip, phrases, self.word_timestamps)

    def draft(self, clip: Clip) -> Iterator[Segment]:
        return placed(clip, self.recognize([clip], Pass.DRAFT)[0], with_words=False)

    def warn_of_unheard_speech(self) -> None:
        if self._unheard:
            places = ", ".join(f"{start:.1f} to {end:.1f} s" for start, end in self._unheard[:5])
            more = f", and in {len(self._unheard) - 5} more places" * (len(self._unheard) > 5)
            _log.warning("The model gave no text for what may be speech at %s%s", places, more)
        self._unheard = []

    def _checked(self, clips: Sequence[Clip], cuts: int) -> Iterator[tuple[Clip, list[Phrase]]]:
        """Models stop early, or skip a speaker. Such a clip is cut there, and heard again.

        Both parts are: a model that skips a sentence may give its times to the next ones.
        """
        results = self.recognize(clips, Pass.AGAIN if cuts else Pass.FIRST)
        for clip, phrases in zip(clips, results, strict=True):
            misses = missed(clip, phrases)
            cut = next(filter(None, (cut_beside(clip, miss) for miss in misses)), None)
            if cut and cuts < _MOST_CUTS:
                yield from self._checked([clip[:cut], clip[cut:]], cuts + 1)
                continue
            for start, stop in misses:
                first, last = clip.places[[start, stop - 1]].tolist()
                self._unheard.append((first * CHUNK_SECONDS, (last + 1) * CHUNK_SECONDS))
            yield clip, phrases
