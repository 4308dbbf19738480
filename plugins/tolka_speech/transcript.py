"""What `transcribe` returns, and its forms as text."""

from __future__ import annotations

import html
import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass

from tolka_speech._spacing import is_unspaced

__all__ = ["Segment", "Transcript", "Word"]


@dataclass(frozen=True)
class Word:
    """Times are in seconds from the start of the recording."""

    start: float
    end: float
    text: str
    probability: float


@dataclass(frozen=True)
class Segment:
    start: float
    end: float
    text: str
    words: tuple[Word, ...] = ()
    """Filled with `word_timestamps=True`."""

    def text_after(self, previous: Segment | None) -> str:
        """What this adds to the transcript's text: a space too, in scripts that have them."""
        if previous is None or is_unspaced(previous.text[-1:] + self.text[:1]):
            return self.text
        return f" {self.text}"


@dataclass(frozen=True)
class Transcript:
    text: str
    segments: tuple[Segment, ...]
    duration: float
    language: str | None = None
    """The language that is spoken, where the model tells or was told."""
    language_probability: float | None = None
    """Where the language was detected."""

    def __str__(self) -> str:
        return self.text

    def to_text(self) -> str:
        """A line for each segment."""
        return "".join(f"{segment.text}\n" for segment in self.segments)

    def to_srt(self) -> str:
        return "".join(
            f"{number}\n{_span(segment, ',')}\n{segment.text.replace('-->', '->')}\n\n"
            for number, segment in enumerate(self.segments, 1)
        )

    def to_vtt(self) -> str:
        """Words' times, where there are any, become timestamp tags."""
        cues = (f"{_span(s, '.')}\n{''.join(_tagged(s))}\n\n" for s in self.segments)
        return "WEBVTT\n\n" + "".join(cues)

    def to_json(self, **extra: object) -> str:
        """One line, which starts with the `extra` fields."""
        return json.dumps({**extra, **asdict(self)}, ensure_ascii=False) + "\n"


def _clock(seconds: float, point: str) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    whole, fraction = divmod(milliseconds, 1000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{whole:02}{point}{fraction:03}"


def _span(segment: Segment, point: str) -> str:
    return f"{_clock(segment.start, point)} --> {_clock(segment.end, point)}"


def _tagged(segment: Segment) -> Iterator[str]:
    done, latest = 0, segment.start
    for word in segment.words:
        place = segment.text.find(word.text, done)
        if place < 0:
            continue
        yield html.escape(segment.text[done:place], quote=False)
        # WebVTT wants tags strictly in order, and inside the cue.
        if latest < word.start < segment.end:
            latest = word.start
            yield f"<{_clock(latest, '.')}>"
        yield html.escape(word.text, quote=False)
        done = place + len(word.text)
    yield html.escape(segment.text[done:], quote=False)
