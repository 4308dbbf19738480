"""Find the tokenizer among a model's files."""

from __future__ import annotations

import copy
import os
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from tolka.checkpoint import Checkpoint
from tolka.errors import ModelError
from tolka.files import TOKENIZER_FILES, ModelFiles, locate
from tolka.vocabulary import Vocabulary
from tolka_text._bpe_codes import CodesTokenizer
from tolka_text._libraries import PipelineTokenizer, SentencePieceTokenizer
from tolka_text._tokenizer import Tokenizer
from tolka_text._tokenizer_json import read_pipeline

_FRAMED = ("source.spm", "spiece.model", "sentencepiece.bpe.model", "tokenizer.model")
# Toolkits that use these names give their models the bare pieces.
_BARE = ("sentencepiece.model", "spm.model")
_CODES = ("source.bpe", "target.bpe")


def load_tokenizer(
    checkpoint: Checkpoint, location: str | os.PathLike[str] | None = None
) -> Tokenizer:
    """The tokenizer beside a model, or the one in the folder or `owner/name` at `location`."""
    files = checkpoint.files if location is None else locate(location, TOKENIZER_FILES)
    source = (checkpoint.source_vocabularies or [checkpoint.vocabulary])[0]
    target = checkpoint.vocabulary
    settings = _settings(files)
    named = _named_specials(settings, source)
    model_file = next(filter(files.has, _FRAMED + _BARE), None)
    if model_file and not files.has("tokenizer.json"):
        frame = _frame(checkpoint, settings, source) if model_file in _FRAMED else ([], [])

        def side(name: str, vocabulary: Vocabulary) -> Tokenizer:
            processor = _sentencepiece(files, name)
            sample = processor.id_to_piece(list(range(min(len(processor), 2000))))
            # Where a file of its own lists the vocabulary, that may join two models' pieces.
            is_sole = checkpoint.config.get("model_type") and not files.has("vocab.json")
            too_small = is_sole and _is_too_small(len(processor), vocabulary)
            _check_fit(checkpoint, files, [] if too_small else sample, vocabulary, 0.5)
            return SentencePieceTokenizer(processor, files, vocabulary, settings, named, frame)

        tokenizer = side(model_file, source)
        if files.has("target.spm") or target is not source:
            tokenizer.target = side("target.spm" if files.has("target.spm") else model_file, target)
        return tokenizer
    if all(map(files.has, _CODES)) and not files.has("tokenizer.json"):
        frame = _frame(checkpoint, settings, source)
        tokenizer = CodesTokenizer(_CODES[0], files, source, settings, named, frame)
        tokenizer.target = CodesTokenizer(_CODES[1], files, target, settings, named, frame)
        return tokenizer
    pipeline = read_pipeline(files, settings, has_encoder=bool(checkpoint.spec.encoder))
    size = pipeline.get_vocab_size(with_added_tokens=False)
    sample = [pipeline.id_to_token(i) for i in range(0, size, 1 + size // 500)]
    too_small = _is_too_small(pipeline.get_vocab_size(), source)
    _check_fit(checkpoint, files, [] if too_small else sample, source, 0.98)
    tokenizer = PipelineTokenizer(pipeline, files, source, settings, named)
    if target is not source:
        tokenizer.target = copy.copy(tokenizer)
        tokenizer.target.vocabulary = target
    return tokenizer


def _settings(files: ModelFiles) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for name in ("special_tokens_map.json", "tokenizer_config.json", "chat_template.json"):
        found = files.read_json(name) if files.has(name) else {}
        settings |= {key: value for key, value in found.items() if value is not None}
    if files.has("chat_template.jinja"):
        try:
            settings["chat_template"] = files.read("chat_template.jinja").decode("utf-8-sig")
        except UnicodeDecodeError:
            raise files.damaged("chat_template.jinja", "it is not UTF-8 text") from None
    return {
        key: _content(value) if key.endswith("_token") else value for key, value in settings.items()
    }


def _content(token: Any) -> Any:
    return str(token.get("content")) if isinstance(token, Mapping) else token


def _items(value: Any) -> Iterable[Any]:
    return value.values() if isinstance(value, Mapping) else value if type(value) is list else ()


def _named_specials(settings: Mapping[str, Any], vocabulary: Vocabulary) -> set[str]:
    named = [vocabulary.bos, vocabulary.eos, vocabulary.unk]
    named += [value for key, value in settings.items() if key.endswith("_token")]
    for key in ("additional_special_tokens", "extra_special_tokens"):
        named += map(_content, _items(settings.get(key)))
    for token in _items(settings.get("added_tokens_decoder")):
        if isinstance(token, Mapping) and token.get("special"):
            named.append(token.get("content"))
    return {token for token in named if token and isinstance(token, str)}


def _frame(
    checkpoint: Checkpoint, settings: Mapping[str, Any], vocabulary: Vocabulary
) -> tuple[list[str], list[str]]:
    """A SentencePiece file does not say what surrounds a text, so the kind of model decides."""
    spec = checkpoint.spec
    starts = settings.get("add_bos_token", not (spec.encoder and spec.decoder))
    ends = settings.get("add_eos_token", bool(spec.encoder))
    return (
        [vocabulary.bos] if starts and vocabulary.bos and vocabulary.bos in vocabulary else [],
        [vocabulary.eos] if ends and vocabulary.eos else [],
    )


def _sentencepiece(files: ModelFiles, name: str) -> Any:
    import sentencepiece

    processor = sentencepiece.SentencePieceProcessor()
    try:
        processor.LoadFromSerializedProto(files.read(name))
    except (RuntimeError, ValueError, OSError):
        raise files.damaged(name, "it is not a SentencePiece model") from None
    return processor


def _is_too_small(size: int, vocabulary: Vocabulary) -> bool:
    """Models have some spare rows, but not as many as another model's tokenizer leaves."""
    return len(vocabulary) - size > min(len(vocabulary) // 2, max(4096, len(vocabulary) // 10))


def _check_fit(
    checkpoint: Checkpoint,
    files: ModelFiles,
    sample: Collection[str | None],
    vocabulary: Vocabulary,
    share: float,
) -> None:
    if not sample or sum(token in vocabulary for token in sample) < share * len(sample):
        raise ModelError(
            f"The tokenizer in '{files.label}' belongs to another model: its tokens are not the "
            f"{len(vocabulary)} of '{checkpoint.files.label}'. Use the model's own tokenizer files."
        )
