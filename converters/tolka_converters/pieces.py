"""The tokens of a SentencePiece model."""

from __future__ import annotations

from tolka.files import ModelFiles


def read_pieces(files: ModelFiles, name: str) -> list[str]:
    import sentencepiece

    data, processor = files.read(name), sentencepiece.SentencePieceProcessor()
    try:
        processor.LoadFromSerializedProto(data)
        return list(processor.id_to_piece(list(range(len(processor)))))
    except (RuntimeError, ValueError, OSError):
        raise files.damaged(name, "it is not a SentencePiece model") from None
