"""What the transcribers share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from tolka.commands import progress
from tolka_speech._audio import SAMPLE_RATE, Recording
from tolka_speech.transcript import Segment

OnSegment = Callable[[Segment], object]


def collect(
    recording: Recording,
    windows: Iterable[Iterable[Segment]],
    on_segment: OnSegment | None,
    show_progress: bool,
) -> tuple[Segment, ...]:
    """The segments of all `windows`, whose iteration moves through the recording."""
    segments: list[Segment] = []
    total, shown = recording.duration and round(recording.duration), 0
    with progress(total, "s", shown=show_progress) as advance:
        for window in windows:
            for segment in window:
                segments.append(segment)
                if on_segment:
                    on_segment(segment)
            advance(recording.position // SAMPLE_RATE - shown)
            shown = recording.position // SAMPLE_RATE
    return tuple(segments)


def whole_text(segments: Sequence[Segment]) -> str:
    return "".join(map(Segment.text_after, segments, [None, *segments]))


def seconds(samples: float) -> float:
    return round(samples / SAMPLE_RATE, 3)
