"""What a model heard in a clip: check it against the speech, and place it in the recording."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

from tolka_speech._clips import CHUNK_SECONDS, Clip, runs
from tolka_speech._spacing import ends_sentence
from tolka_speech.transcript import Segment, Word

_LONG_PAUSE = 1.5
"""No segment spans so many seconds without speech."""
_SLACK = 0.3
"""Models' times are often off by so many seconds."""
_SNAP = 0.7
"""A boundary between phrases that is this near a pause belongs there."""
_SLOWEST_TOKEN = 0.6
_CUT_REACHES = 1, 5
"""Seconds from missed speech within which a pause is sought."""
_SHORTEST_MISS, _SHORTEST_WHOLE_MISS = 0.8, 0.3
"""Seconds of speech without text that count: anywhere, and from one pause to the next."""


class Piece(NamedTuple):
    """A word, or a whole phrase whose words have no times. Times are the clip's."""

    start: float
    end: float
    text: str
    """With the space before it."""
    tokens: Sequence[int]
    probability: float = 1.0


@dataclass(frozen=True)
class Phrase:
    pieces: Sequence[Piece]
    has_words: bool
    details: Segment
    """The fields other than times, text and tokens."""


def compression_ratio(text: str) -> float:
    data = text.encode()
    return len(data) / len(zlib.compress(data))


def crosses_long_pause(clip: Clip, start: float, end: float) -> bool:
    return any(
        start < before[1] and after[0] < end and _is_long(clip, before[1], after[0])
        for before, after in pairwise(clip.spans)
    )


def _is_long(clip: Clip, start: float, end: float) -> bool:
    return clip.recording_time(end) - clip.recording_time(start) >= _LONG_PAUSE


def missed(clip: Clip, phrases: Sequence[Phrase]) -> list[tuple[int, int]]:
    """The runs of chunks whose speech no text accounts for."""
    left = clip.speech.copy()
    for piece in (piece for phrase in phrases for piece in phrase.pieces):
        # A model that skips speech often stretches the text beside it over the gap.
        end = min(piece.end, piece.start + 1 + _SLOWEST_TOKEN * len(piece.tokens))
        first = max(0, int((piece.start - _SLACK) / CHUNK_SECONDS))
        left[first : math.ceil((end + _SLACK) / CHUNK_SECONDS)] = False
    apart = round(_SLACK / CHUNK_SECONDS)
    whole = set(runs(clip.speech, apart))
    return [
        (start, stop)
        for start, stop in runs(left, apart)
        if left[start:stop].sum() * CHUNK_SECONDS
        >= (_SHORTEST_WHOLE_MISS if (start, stop) in whole else _SHORTEST_MISS)
    ]


def cut_beside(clip: Clip, miss: tuple[int, int]) -> int | None:
    """A place that parts missed speech from the speech before it, or else from that after it."""
    (start, stop), cuts = miss, []
    for reach in (round(seconds / CHUNK_SECONDS) for seconds in _CUT_REACHES):
        for first, last in ((start - reach, start), (stop, stop + reach)):
            cut = clip.best_cut(min(max(0, first), len(clip) - 1), min(last, len(clip) - 1))
            if min(clip[:cut].speech_seconds, clip[cut:].speech_seconds) >= _SHORTEST_WHOLE_MISS:
                cuts.append(cut)
    # A model mishears a word that is cut in two, and skips what is left of its sentence.
    return min(cuts, key=lambda cut: bool(clip.speech[cut]), default=None)


def snapped(clip: Clip, times: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """Phrases' rough starts and ends, moved to the pauses that they are near."""
    edges = [0, *(edge for span in clip.spans for edge in span), clip.duration]
    pauses = list(zip(edges[::2], edges[1::2], strict=True))

    def nearest(time: float, default: tuple[float, float]) -> tuple[float, float]:
        def distance(pause: tuple[float, float]) -> float:
            return max(pause[0] - time, time - pause[1], 0)

        return pause if distance(pause := min(pauses, key=distance)) <= _SNAP else default

    result, latest = [], 0.0
    for start, end in times:
        moved = max(latest, nearest(start, (start, start))[1]), nearest(end, (end, end))[0]
        result.append(moved if moved[0] < moved[1] else (max(latest, start), max(latest, end)))
        latest = result[-1][1]
    return result


def placed(clip: Clip, phrases: Sequence[Phrase], with_words: bool) -> Iterator[Segment]:
    """Segments in the recording's time. A long pause divides a phrase."""
    latest = 0.0
    for phrase in phrases:
        groups: list[list[Piece]] = []
        for piece in _timed_words(clip, phrase.pieces) if phrase.has_words else phrase.pieces:
            start = max(latest, round(clip.recording_time(piece.start), 3))
            if not groups or start - latest >= _LONG_PAUSE:
                groups.append([])
            # An end that lies on a cut belongs to the chunk before it.
            latest = max(start, round(clip.recording_time(piece.end - 1e-6), 3))
            groups[-1].append(piece._replace(start=start, end=latest))
        for pieces in groups:
            words = (Word(p.start, p.end, p.text.strip(), p.probability) for p in pieces)
            yield replace(
                phrase.details,
                start=pieces[0].start,
                end=pieces[-1].end,
                text=" ".join("".join(piece.text for piece in pieces).split()),
                words=tuple(words) if with_words else (),
                tokens=tuple(token for piece in pieces for token in piece.tokens),
            )


def _timed_words(clip: Clip, words: Sequence[Piece]) -> list[Piece]:
    """A sentence's first word is often laid on a doubtful sound, long before the sentence."""
    timed = [_within_speech(clip, word) for word in words]
    for index, (word, later) in enumerate(pairwise(timed)):
        opens = (not index or ends_sentence(timed[index - 1].text)) and not ends_sentence(word.text)
        if opens and _is_long(clip, word.end - 1e-6, later.start):
            heard = clip[int(word.start / CHUNK_SECONDS) : math.ceil(word.end / CHUNK_SECONDS)]
            if not (len(heard) and heard.is_certain):
                timed[index] = word._replace(start=later.start, end=later.start)
    return timed


def _within_speech(clip: Clip, word: Piece) -> Piece:
    """Models give a pause to the word beside it. This takes it away again."""
    parts = [(max(word.start, start), min(word.end, end)) for start, end in clip.spans]
    start, end = max(parts, key=lambda part: part[1] - part[0])
    if start < end:
        return word._replace(start=start, end=end)
    # A word that the detector missed stays, unless it lies across a cut.
    return word._replace(start=end, end=end) if _is_long(clip, word.start, word.end) else word
