"""One reader for each checkpoint format."""

from tolka.checkpoint import Reader
from tolka.plugin import Register, hookimpl


def _huggingface() -> Reader:
    from tolka_converters.huggingface.reader import HuggingFaceReader

    return HuggingFaceReader()


@hookimpl
def tolka_readers(register: Register[Reader]) -> None:
    register("huggingface", _huggingface)
