"""Sound from a file or an array, as 16 kHz mono, a little at a time."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, groupby
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
AudioInput = str | os.PathLike[str] | BinaryIO | NDArray[Any]

SAMPLE_RATE = 16_000
_LOUDEST = 100
"""Float samples may pass 1, but only those on an integer's scale come near this."""
_log = logging.getLogger("tolka")


class AudioError(ValueError):
    """A recording cannot be read."""


class Recording:
    """A cursor in a stream of samples, which holds only what has been looked at and not passed."""

    def __init__(self, blocks: Iterable[Floats], duration: float | None) -> None:
        self.duration = duration
        """In seconds, as far as it is known beforehand."""
        self.position = 0
        self._blocks = iter(blocks)
        self._buffer: Floats = np.zeros(0, np.float32)

    def peek(self, count: int) -> Floats:
        """The next `count` samples, or fewer at the end."""
        parts, held = [self._buffer], len(self._buffer)
        while held < count and (block := next(self._blocks, None)) is not None:
            parts.append(block)
            held += len(block)
        if len(parts) > 1:
            self._buffer = np.concatenate(parts)
        return self._buffer[:count]

    def advance(self, count: int) -> None:
        """Pass over samples that `peek` gave."""
        self._buffer = self._buffer[count:]
        self.position += count


@contextmanager
def open_recording(audio: AudioInput, sample_rate: int | None = None) -> Iterator[Recording]:
    if isinstance(audio, np.ndarray):
        rate = SAMPLE_RATE if sample_rate is None else sample_rate
        yield Recording(_in_range(_array_blocks(audio, rate), "The array"), len(audio) / rate)
        return
    if sample_rate is not None:
        raise ValueError("sample_rate is for arrays. A file states its own.")
    with ExitStack() as stack:
        if isinstance(audio, str | os.PathLike):
            name = f"'{os.fspath(audio)}'"
            try:
                # FFmpeg would take some names for URLs, so it only gets open files.
                file: BinaryIO = stack.enter_context(open(audio, "rb"))
            except OSError as error:
                raise AudioError(f"Cannot read {name}: {error.strerror}.") from None
        elif hasattr(audio, "read"):
            name, file = f"'{getattr(audio, 'name', 'the stream')}'", audio
        else:
            kind = type(audio).__name__
            raise TypeError(f"audio must be a path, a binary file or a numpy array, not {kind}")
        container = stack.enter_context(_open_container(file, name))
        duration = container.duration / 1e6 if container.duration else None
        yield Recording(_in_range(_file_blocks(container, name), name), duration)


def _av() -> Any:
    try:
        import av
    except ImportError:
        raise ImportError(
            "Reading and resampling audio needs PyAV: pip install 'tolka[audio]'"
        ) from None
    return av


def _open_container(file: BinaryIO, name: str) -> Any:
    av = _av()
    try:
        # No protocol is allowed, so a playlist cannot make FFmpeg open other files or hosts.
        options = {"protocol_whitelist": "none"}
        container = av.open(file, "r", container_options=options, metadata_errors="ignore")
    except (av.FFmpegError, OSError):
        raise AudioError(
            f"Cannot read {name}: it is not audio or video in a known format, or it is damaged."
        ) from None
    if not container.streams.audio:
        container.close()
        raise AudioError(f"Cannot read {name}: it has no audio track.")
    return container


def _file_blocks(container: Any, name: str) -> Iterator[Floats]:
    stream = container.streams.best("audio") or container.streams.audio[0]
    if stream.start_time is not None and container.start_time is not None:
        # Subtitles count from the start of a video, whose sound may begin later.
        delay = float(stream.start_time * stream.time_base) - container.start_time / 1e6
        yield from _silence(delay)
    for shape, run in groupby(_decoded(container, stream, name), _frame_shape):
        if shape:
            yield from _resampled(run)
        else:
            yield from _silence(sum(run))


def _decoded(container: Any, stream: Any, name: str) -> Iterator[Any]:
    """Frames, and in the place of each damaged packet its length in seconds."""
    av, decoded, damaged = _av(), 0, 0
    try:
        for packet in container.demux(stream):
            try:
                frames = packet.decode()
            except av.InvalidDataError:
                damaged += 1
                yield float((packet.duration or 0) * stream.time_base)
            else:
                decoded += len(frames)
                yield from frames
    except (av.FFmpegError, OSError) as error:
        raise AudioError(
            f"Cannot read {name}: its sound cannot be decoded ({error.strerror or error}). "
            "The file is damaged, or it came through a pipe, which MP4 and M4A files cannot."
        ) from None
    if damaged and not decoded:
        raise AudioError(f"Cannot read {name}: its sound is damaged throughout.")
    if damaged:
        _log.warning("%s has %d damaged packet(s), which count as silence", name, damaged)


def _frame_shape(frame: Any) -> tuple[Any, ...]:
    """Joined files change it in mid-stream, which one resampler cannot follow."""
    return () if isinstance(frame, float) else (frame.format.name, frame.layout.name, frame.rate)


def _resampled(frames: Iterable[Any]) -> Iterator[Floats]:
    # The channels are averaged here, because FFmpeg can only mix layouts that it knows.
    resampler = _av().AudioResampler("flt", rate=SAMPLE_RATE)
    for frame in chain(frames, [None]):
        for result in resampler.resample(frame):
            yield result.to_ndarray().reshape(result.samples, -1).mean(axis=1)


def _silence(seconds: float) -> Iterator[Floats]:
    for left in range(round(seconds * SAMPLE_RATE), 0, -SAMPLE_RATE):
        yield np.zeros(min(left, SAMPLE_RATE), np.float32)


def _array_blocks(array: NDArray[Any], rate: int) -> Iterator[Floats]:
    if array.dtype.kind != "f" and array.dtype != np.int16:
        raise TypeError(f"Samples must be floats from -1 to 1, or int16, not {array.dtype}")
    if array.ndim not in (1, 2) or (array.ndim == 2 and not 1 <= array.shape[1] <= 64):
        raise ValueError(f"Samples must be [time] or [time, channels], not {list(array.shape)}")
    if not isinstance(rate, int | np.integer) or not 1000 <= rate <= 10**6:
        raise ValueError(f"sample_rate must be a whole number of hertz, not {rate!r}")
    scale = np.float32(2**-15 if array.dtype == np.int16 else 1)
    parts = (array[start : start + rate] for start in range(0, len(array), rate))
    blocks = (part.reshape(len(part), -1).mean(axis=1, dtype=np.float32) * scale for part in parts)
    return blocks if rate == SAMPLE_RATE else _resampled(_frame(block, rate) for block in blocks)


def _frame(block: Floats, rate: int) -> Any:
    frame = _av().AudioFrame.from_ndarray(block[None], "flt", "mono")
    frame.sample_rate = int(rate)
    return frame


def _in_range(blocks: Iterable[Floats], name: str) -> Iterator[Floats]:
    for block in blocks:
        if not np.isfinite(block).all():
            raise AudioError(f"{name} holds samples that are NaN or infinite.")
        if (peak := np.abs(block).max(initial=0)) > _LOUDEST:
            raise AudioError(
                f"{name} holds a sample of {peak:g}, but floats must be from -1 to 1. "
                "Divide 16-bit values by 32768."
            )
        yield block
