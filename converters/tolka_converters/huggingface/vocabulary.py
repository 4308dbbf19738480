"""A tokenizer's tokens and special tokens, read without running it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from tolka.errors import ModelError
from tolka.files import ModelFiles
from tolka.vocabulary import Vocabulary
from tolka_converters.huggingface.legacy_tokens import content, legacy_tokens


def read_vocabulary(
    files: ModelFiles, size: int, token_ids: Mapping[str, int], model_type: str, *, target: bool
) -> Vocabulary:
    """Exactly `size` tokens, or none for a model without a tokenizer.

    Models often have more rows than their tokenizer has tokens. Those get placeholder names.
    """
    settings: dict[str, Any] = {}
    for name in ("special_tokens_map.json", "tokenizer_config.json"):
        settings |= files.read_json(name) if files.has(name) else {}
    try:
        if target and settings.get("separate_vocabs"):
            by_id = {i: token for token, i in files.read_json("target_vocab.json").items()}
            own_unk = None
        else:
            by_id, own_unk = _tokens_by_id(files, settings, model_type)
        special = {kind: content(settings.get(f"{kind}_token")) for kind in ("unk", "bos", "eos")}
        if not by_id:
            return Vocabulary([])
        known = max(by_id) + 1
        if not all(
            isinstance(token, str) for token in [*by_id.values(), *filter(None, special.values())]
        ):
            raise TypeError("a token is not a string")
    except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
        raise ModelError(
            f"Cannot load the vocabulary of '{files.label}': its tokenizer files are damaged "
            f"({type(error).__name__}: {error}). Fetch them again."
        ) from None
    tokens = [
        by_id[i] if i in by_id else f"<extra_id_{i - known}>" if i >= known else f"<unused_id_{i}>"
        for i in range(size)
    ]
    special["unk"] = special["unk"] or own_unk
    for kind, token_id in token_ids.items():
        if kind in special and special[kind] is None:
            special[kind] = by_id.get(token_id)
    return Vocabulary(tokens, **special)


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
    by_id = legacy_tokens(files, settings, kind)
    if files.has("added_tokens.json"):
        by_id |= {i: token for token, i in files.read_json("added_tokens.json").items()}
    added = settings.get("added_tokens_decoder", {})
    return by_id | {int(i): token["content"] for i, token in added.items()}, "[UNK]" if files.has(
        "vocab.txt"
    ) else None
