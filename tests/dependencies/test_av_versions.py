"""PyAV's versions differ in how they read tags."""

import io
import struct

import pytest

from tolka_speech._audio import open_recording


def chunk(name, content):
    return name + struct.pack("<I", len(content)) + content


def test_tags_that_are_not_utf8():
    pytest.importorskip("av", reason="needs the extra `audio`")
    shape = chunk(b"fmt ", struct.pack("<HHIIHH", 1, 1, 16000, 32000, 2, 16))
    tags = chunk(b"LIST", b"INFO" + chunk(b"INAM", "Cafés\0".encode("latin-1")))
    wav = chunk(b"RIFF", b"WAVE" + shape + tags + chunk(b"data", bytes(3200)))
    with open_recording(io.BytesIO(wav)) as recording:
        assert len(recording.read(10**6)) == 1600
