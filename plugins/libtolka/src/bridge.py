"""The Python side of libtolka, which is compiled into the library as text.

It uses only Tolka's public names, so a library goes on working when the package is upgraded.
"""

import gc
import itertools
import json
import os
from collections.abc import Callable, Iterable
from contextlib import closing
from typing import Any

import numpy as np
from _libtolka import ffi, lib  # type: ignore[import-not-found]

import tolka
from tolka.errors import ModelError
from tolka.text import TextTranslator

Options = dict[str, Any]

_STATUSES = (
    (ModelError, lib.TOLKA_BAD_MODEL),
    (MemoryError, lib.TOLKA_OUT_OF_MEMORY),
    (ImportError, lib.TOLKA_NO_RUNTIME),
    (ValueError | TypeError, lib.TOLKA_INVALID_ARGUMENT),
)
_models: dict[int, Any] = {}
_numbers = itertools.count(1)


def _options(call: Any) -> Options:
    try:
        options = json.loads(ffi.string(call.options).decode()) if call.options else {}
    except ValueError as error:
        raise ValueError(f"The options are not JSON in UTF-8: {error}") from None
    if not isinstance(options, dict):
        raise TypeError('The options must be a JSON object, such as {"beam_size": 4}')
    return options


def _path(call: Any) -> str:
    if not call.path:
        raise ValueError("The name or path is NULL")
    return os.fsdecode(ffi.string(call.path))


def _array(pointer: Any, count: int, name: str) -> Any:
    if count and not pointer:
        raise ValueError(f"`{name}` is NULL, but its count is {count}")
    return pointer[0:count] if count else []


def _text(text: Any, name: str) -> str:
    if text.size and not text.data:
        raise ValueError(f"The data of `{name}` is NULL, but its size is {text.size}")
    try:
        return str(ffi.buffer(text.data, text.size), "utf-8")
    except UnicodeDecodeError as error:
        raise ValueError(f"`{name}` is not UTF-8, from byte {error.start}") from None


def _texts(call: Any, name: str = "texts") -> list[str]:
    texts = _array(getattr(call, name), call.count, name)
    return [_text(text, f"{name}[{index}]") for index, text in enumerate(texts)]


def _fill(node: Any, text: str = "", values: Any = ()) -> Any:
    encoded, numbers = text.encode(), ffi.from_buffer("float[]", np.array(values, np.float32))
    if not node or not lib.result_fill(node, encoded, len(encoded), numbers, len(numbers)):
        raise MemoryError("There is no memory for the result")
    return node


def _add(parent: Any, text: str = "", values: Any = (), field: bytes = ffi.NULL) -> Any:
    return _fill(lib.result_add(parent, field), text, values)


def _model(call: Any, method: str) -> Any:
    if (model := _models.get(call.model)) is None:
        raise ValueError("The model is NULL, or was freed")
    if not hasattr(model, method):
        raise TypeError(f"The model is a {type(model).__name__}, which cannot {method}")
    return model


def _listen(call: Any, pieces: Any) -> str:
    heard = []
    with closing(pieces):
        for piece in pieces:
            heard.append(piece)
            data = ffi.new("char[]", piece.encode())
            if call.callback((data, len(data) - 1), call.context):
                break
    return "".join(heard)


def _load(call: Any, options: Options) -> None:
    model = tolka.load(_path(call), **options)
    call.model = number = next(_numbers)
    _models[number] = model


def _free(call: Any, options: Options) -> None:
    _models.pop(call.model, None)
    gc.collect()  # Python may not run again, so a cycle would keep the weights for good.


def _translate(call: Any, options: Options) -> None:
    for text in _model(call, "translate").translate(_texts(call), **options):
        _add(call.result, text)


def _generate(call: Any, options: Options) -> None:
    model, prompt = _model(call, "generate"), _text(call.texts[0], "prompt")
    if call.callback:
        _fill(call.result, _listen(call, model.stream(prompt, **options)))
    else:
        _fill(call.result, model.generate(prompt, **options))


def _chat(call: Any, options: Options) -> None:
    model = _model(call, "chat")
    messages = [
        {key: _text(getattr(each, key), f"messages[{index}].{key}") for key in ("role", "content")}
        for index, each in enumerate(_array(call.messages, call.count, "messages"))
    ]
    if call.callback:
        _fill(call.result, _listen(call, model.stream_chat(messages, **options)))
    else:
        _fill(call.result, model.chat(messages, **options))


def _score(call: Any, options: Options) -> None:
    model, inputs = _model(call, "score"), [_texts(call)]
    if isinstance(model, TextTranslator):
        if call.count and not call.translations:
            raise ValueError("A translation model scores translations. Give one for each text.")
        inputs.append(_texts(call, "translations"))
    elif call.translations:
        raise ValueError("A language model scores texts alone, and takes no translations")
    for score in model.score(*inputs, **options):
        item = _add(call.result, values=score.log_probs)
        for token in score.tokens:
            _add(item, token)


def _embed(call: Any, options: Options) -> None:
    for vector in _model(call, "embed").embed(_texts(call), **options):
        _add(call.result, values=vector)


def _transcript(call: Any, audio: str | Iterable[float], options: Options) -> None:
    transcript = _model(call, "transcribe").transcribe(audio, **options)
    _fill(call.result, transcript.text)
    if transcript.language:
        _add(call.result, transcript.language, field=b"language")
    for segment in transcript.segments:
        item = _add(call.result, segment.text, (segment.start, segment.end))
        for word in segment.words:
            _add(item, word.text, (word.start, word.end, word.probability))


def _transcribe(call: Any, options: Options) -> None:
    samples = _array(call.samples, call.count, "samples")
    _transcript(call, np.frombuffer(ffi.buffer(samples) if call.count else b"", "f4"), options)


_OPERATIONS: dict[bytes, Callable[[Any, Options], None]] = {
    b"load": _load,
    b"free": _free,
    b"translate": _translate,
    b"generate": _generate,
    b"chat": _chat,
    b"score": _score,
    b"embed": _embed,
    b"transcribe": _transcribe,
    b"transcribe_file": lambda call, options: _transcript(call, _path(call), options),
}


def bridge_run(call: Any) -> None:
    try:
        _OPERATIONS[ffi.string(call.operation)](call, _options(call))
        call.status = lib.TOLKA_OK
    except BaseException as error:
        status = next((s for kind, s in _STATUSES if isinstance(error, kind)), lib.TOLKA_FAILED)
        message = str(error) or type(error).__name__
        call.status = lib.fail(status, message.encode(errors="backslashreplace"))


ffi.def_extern()(bridge_run)
