"""One reader for each checkpoint format."""

from tolka.checkpoint import Reader
from tolka.plugin import Register, hookimpl


def _ctranslate2() -> Reader:
    from tolka_converters.ctranslate2.reader import CTranslate2Reader

    return CTranslate2Reader()


def _huggingface() -> Reader:
    from tolka_converters.huggingface.reader import HuggingFaceReader

    return HuggingFaceReader()


@hookimpl
def tolka_readers(register: Register[Reader]) -> None:
    # First, because some converted folders keep the `model_type` of their Hugging Face source.
    register("ctranslate2", _ctranslate2)
    register("huggingface", _huggingface)
