"""A tokenizer's tokens and special tokens, read without running it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from tolka.errors import ModelError
from tolka.files import TOKENIZER_FILES, ModelFiles
from tolka.memo import remembered
from tolka.vocabulary import Vocabulary
from tolka_converters.huggingface import legacy_tokens as legacy

_SMALLEST_WORTH_KEEPING = 4096


def read_vocabulary(
    files: ModelFiles, size: int, token_ids: Mapping[str, int], model_type: str, *, target: bool
) -> Vocabulary:
    """Exactly `size` tokens, or none for a model without a tokenizer.

    Models often have more rows than their tokenizer has tokens. Those get placeholder names.
    """

    def read() -> tuple[str | list[str], dict[str, str | None]]:
        tokens, special = _read(files, size, token_ids, model_type, target)
        # One long string comes back from the cache sooner than many short ones.
        joined = "\0".join(tokens)
        return joined if joined.count("\0") == len(tokens) - 1 else tokens, special

    present = set(files.names())
    sources = {name: files.fingerprint(name) for name in TOKENIZER_FILES if name in present}
    if size >= _SMALLEST_WORTH_KEEPING and all(sources.values()):
        facts = sources, size, token_ids, model_type, target
        tokens, special = remembered(read, facts=facts, code=[__file__, legacy.__file__])
    else:
        tokens, special = read()
    return Vocabulary(tokens.split("\0") if isinstance(tokens, str) else tokens, **special)


def _read(
    files: ModelFiles, size: int, token_ids: Mapping[str, int], model_type: str, target: bool
) -> tuple[list[str], dict[str, str | None]]:
    settings: dict[str, Any] = {}
    for name in ("special_tokens_map.json", "tokenizer_config.json"):
        settings |= files.read_json(name) if files.has(name) else {}
    try:
        if target and settings.get("separate_vocabs"):
            by_id = {i: token for token, i in files.read_json("target_vocab.json").items()}
            own_unk = None
        else:
            by_id, own_unk = _tokens_by_id(files, settings, model_type)
        special = {k: legacy.content(settings.get(f"{k}_token")) for k in ("unk", "bos", "eos")}
        special["unk"] = special["unk"] or own_unk
        if not by_id:
            return [], {}
        if set(map(type, by_id)) != {int} or min(by_id) < 0:
            raise TypeError("an id is not a count")
        if set(map(type, [*by_id.values(), *filter(None, special.values())])) != {str}:
            raise TypeError("a token is not a string")
    except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
        raise ModelError(
            f"Cannot load the vocabulary of '{files.label}': its tokenizer files are damaged "
            f"({type(error).__name__}: {error}). Fetch them again."
        ) from None
    known = max(by_id) + 1
    tokens = [
        by_id[i] if i in by_id else f"<extra_id_{i - known}>" if i >= known else f"<unused_id_{i}>"
        for i in range(size)
    ]
    for kind, token_id in token_ids.items():
        if kind in special and special[kind] is None:
            special[kind] = by_id.get(token_id)
    return tokens, special


def _tokens_by_id(
    files: ModelFiles, settings: Mapping[str, Any], model_type: str
) -> tuple[dict[int, str], Any]:
    """All tokens, and the unknown token where the tokenizer's model names one."""
    if files.has("tokenizer.json"):
        tokenizer = files.read_json("tokenizer.json")
        model = tokenizer["model"]
        if isinstance(model["vocab"], list):
            by_id = {i: entry[0] for i, entry in enumerate(model["vocab"])}
        else:
            by_id = {i: token for token, i in model["vocab"].items()}
        by_id |= {token["id"]: token["content"] for token in tokenizer.get("added_tokens", ())}
        return by_id, model.get("unk_token") or by_id.get(model.get("unk_id"))
    kind = re.sub("[-_]", "", settings.get("tokenizer_class") or model_type).lower()
    by_id = legacy.legacy_tokens(files, settings, kind)
    if files.has("added_tokens.json"):
        by_id |= {i: token for token, i in files.read_json("added_tokens.json").items()}
    added = settings.get("added_tokens_decoder", {})
    by_id |= {int(i): token["content"] for i, token in added.items()}
    return by_id, "[UNK]" if files.has("vocab.txt") else None
