"""Sound from a file, an array or chunks, as 16 kHz mono, a little at a time."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, groupby
from types import SimpleNamespace
from typing import Any, BinaryIO, cast

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
AudioInput = str | os.PathLike[str] | BinaryIO | NDArray[Any] | Iterable[NDArray[Any] | bytes]

SAMPLE_RATE = 16_000
_LOUDEST = 100
"""Float samples may pass 1, but only those on an integer's scale come near this."""
_JITTER, _LONGEST_GAP = 0.1, 3 * 3600
"""In seconds. Timestamps that run ahead of the sound by something between these leave a gap."""
_log = logging.getLogger("tolka")


class AudioError(ValueError):
    """A recording cannot be read."""


class Recording:
    """A stream of samples, of which nothing is kept."""

    def __init__(self, blocks: Iterable[Floats], duration: float | None) -> None:
        self.duration = duration
        """In seconds, as far as it is known beforehand."""
        self.position = 0
        self._blocks = iter(blocks)

    def read(self, least: int) -> Floats:
        """The next samples: `least` or a few more, and fewer only at the end."""
        parts, start = [np.zeros(0, np.float32)], self.position
        while self.position - start < least and (block := next(self._blocks, None)) is not None:
            parts.append(block)
            self.position += len(block)
        return np.concatenate(parts)


@contextmanager
def open_recording(audio: AudioInput, sample_rate: int | None = None) -> Iterator[Recording]:
    if not (isinstance(audio, str | os.PathLike) or hasattr(audio, "read")):
        yield _of_samples(audio, SAMPLE_RATE if sample_rate is None else sample_rate)
        return
    if sample_rate is not None:
        raise ValueError("sample_rate is for arrays and chunks. A file states its own.")
    with ExitStack() as stack:
        if isinstance(audio, str | os.PathLike):
            name = f"'{os.fspath(audio)}'"
            # FFmpeg would take some names for URLs, so it only gets open files.
            file = stack.enter_context(open_file(audio))
        else:
            name, file = f"'{getattr(audio, 'name', 'the stream')}'", cast(BinaryIO, audio)
        container = stack.enter_context(_open_container(file, name))
        duration = container.duration / 1e6 if container.duration else None
        yield Recording(_in_range(_file_blocks(container, name), name), duration)


def open_file(path: str | os.PathLike[str]) -> BinaryIO:
    """Unbuffered, so that a named pipe gives what has arrived."""
    try:
        return open(path, "rb", buffering=0)
    except OSError as error:
        raise AudioError(f"Cannot read '{os.fspath(path)}': {error.strerror}.") from None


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
        source: Any = file
        if hasattr(file, "read1") and not file.seekable():
            # A buffered pipe's `read` would wait for more sound than has been spoken.
            source = SimpleNamespace(read=file.read1)
        # Tags are often not UTF-8. From version 19 on PyAV allows that, and has no such argument.
        lenient = {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
        container = av.open(source, "r", container_options=options, **lenient)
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
    for shape, run in groupby(_with_gaps(_decoded(container, stream, name), name), _frame_shape):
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


def _with_gaps(frames: Iterable[Any], name: str) -> Iterator[Any]:
    """Adds the seconds of silence that keep each frame at its timestamp."""
    clock = None
    for frame in frames:
        if isinstance(frame, float):
            clock = None if clock is None else clock + frame
        elif frame.time is not None:
            gap = 0 if clock is None else frame.time - clock
            if gap > _LONGEST_GAP:
                _log.warning("%s has timestamps that jump by %.0f s, which is ignored", name, gap)
            elif gap > _JITTER:
                yield float(gap)
            # Where files were joined, time starts again.
            clock = clock if clock is not None and abs(gap) <= _JITTER else frame.time
            clock += frame.samples / frame.rate
        elif clock is not None:
            clock += frame.samples / frame.rate
        yield frame


def _frame_shape(frame: Any) -> tuple[Any, ...]:
    """Joined files change it in mid-stream, which one resampler cannot follow."""
    return () if isinstance(frame, float) else (frame.format.name, frame.layout.name, frame.rate)


def _resampled(frames: Iterable[Any]) -> Iterator[Floats]:
    # The channels are mixed here, because FFmpeg can only mix layouts that it knows.
    resampler = _av().AudioResampler("flt", rate=SAMPLE_RATE)
    results = (result for frame in chain(frames, [None]) for result in resampler.resample(frame))
    return _mixed((x.to_ndarray().reshape(x.samples, -1) for x in results), SAMPLE_RATE)


def _mixed(blocks: Iterable[Floats], rate: int) -> Iterator[Floats]:
    """The mean of the channels, after turning those over that would cancel the loudest."""
    products = np.zeros((1, 1))
    for block in blocks:
        if block.shape[1] == 1:
            yield block[:, 0]
            continue
        with np.errstate(all="ignore"):  # `_in_range` reports such samples.
            # The last few seconds decide.
            products = products * 0.5 ** (len(block) / rate) + np.einsum("ti,tj->ij", block, block)
            powers = products.diagonal()
            loudest = powers.argmax()
            opposes = products[loudest] < -0.5 * np.sqrt(powers * powers[loudest])
            weights = np.where(opposes == opposes[0], 1, -1) / len(powers)
            mean = np.einsum("ti,i->t", block, weights.astype(np.float32))
        yield mean


def _silence(seconds: float) -> Iterator[Floats]:
    for left in range(round(seconds * SAMPLE_RATE), 0, -SAMPLE_RATE):
        yield np.zeros(min(left, SAMPLE_RATE), np.float32)


def _of_samples(audio: Any, rate: int) -> Recording:
    if not isinstance(rate, int | np.integer) or not 1000 <= rate <= 10**6:
        raise ValueError(f"sample_rate must be a whole number of hertz, not {rate!r}")
    is_whole = isinstance(audio, np.ndarray)
    if is_whole:
        _check_array(audio)
    elif not isinstance(audio, Iterable):
        raise _not_audio(audio)
    blocks = _mixed(_array_blocks([audio] if is_whole else arrays_of(audio), rate), rate)
    if rate != SAMPLE_RATE:
        blocks = _resampled(_frame(block, rate) for block in blocks)
    return Recording(_in_range(blocks, "The array"), len(audio) / rate if is_whole else None)


def arrays_of(chunks: Iterable[Any], channels: int = 1) -> Iterator[NDArray[Any]]:
    """Bytes are 16-bit little-endian PCM, and may break anywhere."""
    rest = b""
    for chunk in chunks:
        if isinstance(chunk, bytes | bytearray | memoryview):
            data = rest + bytes(chunk)
            whole = len(data) - len(data) % (2 * channels)
            rest = data[whole:]
            yield np.frombuffer(data[:whole], "<i2").astype(np.int16).reshape(-1, channels)
        elif isinstance(chunk, np.ndarray):
            _check_array(chunk)
            yield chunk
        else:
            raise _not_audio(chunk)


def _not_audio(value: object) -> TypeError:
    return TypeError(
        "audio must be a path, a binary file, a numpy array, or chunks that are arrays or bytes, "
        f"not {type(value).__name__}"
    )


def _check_array(array: NDArray[Any]) -> None:
    if array.dtype.kind != "f" and array.dtype != np.int16:
        raise TypeError(f"Samples must be floats from -1 to 1, or int16, not {array.dtype}")
    if array.ndim not in (1, 2) or (array.ndim == 2 and not 1 <= array.shape[1] <= 64):
        raise ValueError(f"Samples must be [time] or [time, channels], not {list(array.shape)}")


def _array_blocks(arrays: Iterable[NDArray[Any]], rate: int) -> Iterator[Floats]:
    """Copies as [time, channels], of at most a second each."""
    for array in arrays:
        scale = np.float32(2**-15 if array.dtype == np.int16 else 1)
        for part in (array[start : start + rate] for start in range(0, len(array), rate)):
            yield part.reshape(len(part), -1).astype(np.float32) * scale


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
