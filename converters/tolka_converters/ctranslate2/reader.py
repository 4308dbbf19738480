"""Read a folder that CTranslate2's converters wrote, as it is."""

from __future__ import annotations

from tolka.checkpoint import Checkpoint, Reader
from tolka.files import ModelFiles
from tolka_converters.ctranslate2.binary import MODEL_FILE
from tolka_converters.ctranslate2.folder import Folder
from tolka_converters.ctranslate2.text import read_generator, read_text_encoder, read_translator
from tolka_converters.huggingface.download import TOKENIZER_FILES

_VOCABULARY_FILES = [
    f"{side}vocabulary.{extension}"
    for side in ("", "shared_", "source_", "source_[0-9]*_", "target_")
    for extension in ("json", "txt")
]
_TEXT_MODELS = {
    "TransformerSpec": read_translator,
    "TransformerDecoderSpec": read_generator,
    "TransformerEncoderSpec": read_text_encoder,
}


class CTranslate2Reader(Reader):
    patterns = (MODEL_FILE, "config.json", "vmap.txt", *_VOCABULARY_FILES, *TOKENIZER_FILES)

    def recognizes(self, files: ModelFiles) -> bool:
        return files.has(MODEL_FILE)

    def read(self, files: ModelFiles) -> Checkpoint:
        folder = Folder(files)
        checkpoint = _TEXT_MODELS.get(folder.spec_name, _read_speech)(folder)
        folder.variables.check_all_read()
        return checkpoint


def _read_speech(folder: Folder) -> Checkpoint:
    from tolka_converters.ctranslate2.speech import read_speech

    return read_speech(folder)
