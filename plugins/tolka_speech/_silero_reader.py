"""Recognise Silero VAD's files. Every load asks, so the rest is imported only to read one."""

from __future__ import annotations

from tolka.checkpoint import Checkpoint, Reader
from tolka.files import ModelFiles

GGML_START = b"lmgg\x0a\0\0\0silero-16k"
_ENDINGS = (".onnx", ".safetensors", ".bin")


class SileroReader(Reader):
    reads_single_files = True

    def recognizes(self, files: ModelFiles) -> bool:
        if not files.chosen:
            return False
        with files.open(files.chosen) as file:
            start = file.read(4096)
        marks = b'"stft_conv.weight"', b"stft.forward_basis_buffer"
        return (
            start.startswith(GGML_START)
            or any(mark in start for mark in marks)
            # A name is enough, so that a damaged file gets an error that says so.
            or ("silero" in files.chosen.lower() and files.chosen.endswith(_ENDINGS))
        )

    def read(self, files: ModelFiles) -> Checkpoint:
        from tolka_speech._silero import read_file

        return read_file(files)
