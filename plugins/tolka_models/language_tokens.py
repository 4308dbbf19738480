"""How a translation model is told its languages. Its vocabulary shows, in any format."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

from tolka.checkpoint import Checkpoint, TranslationPrompt
from tolka.spec import BucketBias
from tolka.vocabulary import Vocabulary
from tolka_models._task_prefixes import task_prefix
from tolka_models.languages import choose_language, is_one_language

_SPELLING = re.compile(
    r"__(?P<m2m>[a-z]{2,3})__|(?P<nllb>[a-z]{3}_[A-Z][a-z]{3})|(?P<mbart>[a-z]{2}_[A-Z]{2})"
    r"|>>(?P<marian>\w+)<<|<2(?P<madlad>[\w-]+)>"
)
_FIRST_MBART_LANGUAGES = 25
_found: WeakKeyDictionary[Vocabulary, dict[str, dict[str, str]]] = WeakKeyDictionary()


def language_prompt(
    checkpoint: Checkpoint, source: str | None, target: str | None
) -> TranslationPrompt | None:
    """None for a model that shows no sign of its languages."""
    if not ((encoder := checkpoint.spec.encoder) and checkpoint.spec.decoder):
        return None
    tokens = _language_tokens(checkpoint.source_vocabularies[0])
    for kind, english in (("m2m", "en"), ("nllb", "eng_Latn"), ("mbart", "en_XX")):
        if english in tokens.get(kind, ()):
            return _both_languages(checkpoint, kind, tokens[kind], source, target)
    if "en" in tokens.get("madlad", ()):
        token = _token(checkpoint, tokens["madlad"], target, "target")
        return TranslationPrompt(source_prefix=["▁", token], source_suffix=_end(checkpoint))
    if any(isinstance(layer.attention.positions, BucketBias) for layer in encoder.layers):
        return TranslationPrompt(task_prefix(checkpoint, source, target))
    return _marian(checkpoint, tokens.get("marian", {}), source, target)


def _language_tokens(vocabulary: Vocabulary) -> dict[str, dict[str, str]]:
    """By the kind of spelling, then by language code."""
    if vocabulary not in _found:
        found: dict[str, dict[str, str]] = {}
        for match in filter(None, map(_SPELLING.fullmatch, vocabulary.tokens)):
            kind = str(match.lastgroup)
            found.setdefault(kind, {})[match[kind]] = match.string
        _found[vocabulary] = found
    return _found[vocabulary]


def _both_languages(
    checkpoint: Checkpoint,
    kind: str,
    tokens: Mapping[str, str],
    source: str | None,
    target: str | None,
) -> TranslationPrompt:
    settings = _settings(checkpoint, "tokenizer_config.json")
    # Only a model that was tuned for one pair has a target of its own, and a source to trust.
    if own_target := _own_target(checkpoint, tokens):
        source, target = source or settings.get("src_lang"), target or own_target
    origin = _token(checkpoint, tokens, source, "source")
    start = [_token(checkpoint, tokens, target, "target")]
    eos = str(checkpoint.vocabulary.eos)
    if kind == "mbart" and len(tokens) <= _FIRST_MBART_LANGUAGES:
        return TranslationPrompt("", [], [eos, origin], start)
    if checkpoint.decoder_start is None:
        start.insert(0, eos)
    if settings.get("legacy_behaviour"):
        return TranslationPrompt("", [], [eos, origin], start)
    return TranslationPrompt("", [origin], _end(checkpoint), start)


def _own_target(checkpoint: Checkpoint, tokens: Mapping[str, str]) -> str | None:
    generation = {**checkpoint.config, **_settings(checkpoint, "generation_config.json")}
    forced = [generation.get(key) for key in ("forced_bos_token_id", "decoder_start_token_id")]
    return next(
        (c for c, token in tokens.items() if checkpoint.vocabulary.find(token) in forced), None
    )


def _marian(
    checkpoint: Checkpoint, tags: Mapping[str, str], source: str | None, target: str | None
) -> TranslationPrompt | None:
    """The tokenizer names a language or a group on each side. A tag chooses among the targets."""
    settings, label = _settings(checkpoint, "tokenizer_config.json"), checkpoint.files.label
    own_source, own_target = (
        str(settings.get(key) or "") for key in ("source_lang", "target_lang")
    )
    if not (tags or own_source or own_target):
        return None
    if source and is_one_language(own_source):
        choose_language(source, [own_source], label, "source")
    if tags and (target or not is_one_language(own_target)):
        tag = _token(checkpoint, tags, target, "target")
        return TranslationPrompt(source_prefix=[tag], source_suffix=_end(checkpoint))
    if target and is_one_language(own_target):
        choose_language(target, [own_target], label, "target")
    return TranslationPrompt()


def _token(checkpoint: Checkpoint, tokens: Mapping[str, str], wanted: str | None, role: str) -> str:
    label = checkpoint.files.label
    if not wanted:
        option = "--from" if role == "source" else "--to"
        raise ValueError(
            f"The model '{label}' needs a {role} language ({option} on the command line). "
            f"It has {len(tokens)}, such as {', '.join(list(tokens)[:3])}."
        )
    return tokens[choose_language(wanted, tokens, label, role)]


def _end(checkpoint: Checkpoint) -> list[str]:
    return [str(checkpoint.source_vocabularies[0].eos)]


def _settings(checkpoint: Checkpoint, name: str) -> Mapping[str, Any]:
    return checkpoint.files.read_json(name) if checkpoint.files.has(name) else {}
