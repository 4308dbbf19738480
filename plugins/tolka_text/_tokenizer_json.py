"""Make a `tokenizers.Tokenizer` from tokenizer.json, or from the files that came before it."""

from __future__ import annotations

import json
import re
import secrets
from collections.abc import Iterable, Mapping
from typing import Any

from tolka.errors import ModelError
from tolka.files import ModelFiles
from tolka_text._tokenizer import _BYTE_OF

Settings = Mapping[str, Any]

BOUNDARY = f"\ufdd1{secrets.randbits(96)}"
"""Stands for each special token of some markup, so that the library sees the true boundaries."""
# The usual byte-level rule for a word, as far as ASCII goes.
_WORD = re.compile(rb"'(?:[stmd]|re|ve|ll)| ?(?:[A-Za-z]+|\d+|[^\sA-Za-z\d]+)|\s+")


def read_pipeline(files: ModelFiles, settings: Settings, *, has_encoder: bool) -> Any:
    from tokenizers import Tokenizer

    name = next(filter(files.has, ("tokenizer.json", "merges.txt", "vocab.txt")), None)
    try:
        if name == "tokenizer.json":
            return _prepared(Tokenizer.from_str(files.read(name).decode("utf-8-sig")))
        if name == "merges.txt":
            pipeline = _byte_pairs(files, settings, has_encoder)
        else:
            pipeline = name and _word_pieces(files, settings)
        if pipeline:
            _add_tokens(pipeline, files, settings)
            return _prepared(pipeline)
    except ModelError:
        raise
    except Exception as error:  # The library raises plain `Exception`.
        raise files.damaged(str(name), f"it does not describe a tokenizer ({error})") from None
    return _prepared(_through_transformers(files, settings))


def _prepared(pipeline: Any) -> Any:
    """It knows `BOUNDARY`, never truncates or pads, and leaves special tokens in a text as text."""
    from tokenizers import AddedToken

    pipeline.add_tokens([AddedToken(BOUNDARY, normalized=False)])
    if hasattr(pipeline, "compile"):
        from tolka_text._compiled import CompiledPipeline

        return CompiledPipeline(pipeline)
    pipeline.encode_special_tokens = True
    pipeline.no_truncation()
    pipeline.no_padding()
    return pipeline


def _assembled(specials: Iterable[str], **parts: Any) -> Any:
    """From the parts of a tokenizer.json, which all versions read. Their classes differ."""
    from tokenizers import Tokenizer

    pipeline = Tokenizer.from_str(json.dumps({"version": "1.0", "added_tokens": [], **parts}))
    pipeline.add_special_tokens([token for token in specials if token in parts["model"]["vocab"]])
    return pipeline


def _byte_pairs(files: ModelFiles, settings: Settings, has_encoder: bool) -> Any:
    """None unless the vocabulary was made with the usual byte-level rule for splitting words."""
    ids = files.read_json("vocab.json")
    lines = [line for line in files.read_lines("merges.txt") if not line.startswith("#version")]
    merges = [(line.split(" ")[0], line.split(" ")[1]) for line in lines if line]
    joined = map("".join, merges[:: 1 + len(merges) // 1000])
    sample = [bytes(_BYTE_OF.get(letter, 255) for letter in word) for word in joined]
    split = [word for word in sample if word.isascii() and not _WORD.fullmatch(word)]
    if "Ġ" not in ids or len(split) > len(sample) / 100:
        return None
    start, end = settings.get("bos_token", "<s>"), settings.get("eos_token", "</s>")
    spaces = {"add_prefix_space": True, "trim_offsets": True}
    frame: dict[str, Any] | None = None
    if has_encoder:
        frame = {"type": "RobertaProcessing", "sep": (end, ids[end]), "cls": (start, ids[start])}
        frame |= spaces
    elif settings.get("add_bos_token"):
        first, second = ({"Sequence": {"id": id_, "type_id": i}} for i, id_ in enumerate("AB"))
        frame = {
            "type": "TemplateProcessing",
            "single": [{"SpecialToken": {"id": start, "type_id": 0}}, first],
            "pair": [first, second],
            "special_tokens": {start: {"id": start, "ids": [ids[start]], "tokens": [start]}},
        }
    byte_level = {"type": "ByteLevel", **spaces}
    return _assembled(
        (start, end, "<pad>", "<mask>"),
        model={"type": "BPE", "vocab": ids, "merges": merges},
        pre_tokenizer=byte_level | {"add_prefix_space": bool(settings.get("add_prefix_space"))},
        post_processor=frame,
        decoder=byte_level,
    )


def _word_pieces(files: ModelFiles, settings: Settings) -> Any:
    ids = {token: index for index, token in enumerate(files.read_lines("vocab.txt"))}
    kinds = ("unk", "sep", "cls", "pad", "mask")
    specials = [settings.get(f"{kind}_token", f"[{kind.upper()}]") for kind in kinds]
    unknown, separator, start = specials[:3]
    if separator not in ids or start not in ids or "word_tokenizer_type" in settings:
        return None
    return _assembled(
        specials,
        model={
            "type": "WordPiece",
            "vocab": ids,
            "unk_token": unknown,
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
        },
        normalizer={
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": settings.get("tokenize_chinese_chars", True),
            "strip_accents": settings.get("strip_accents"),
            "lowercase": settings.get("do_lower_case", True),
        },
        pre_tokenizer={"type": "BertPreTokenizer"},
        post_processor={
            "type": "BertProcessing",
            "sep": (separator, ids[separator]),
            "cls": (start, ids[start]),
        },
        decoder={"type": "WordPiece", "prefix": "##", "cleanup": True},
    )


def _add_tokens(pipeline: Any, files: ModelFiles, settings: Settings) -> None:
    from tokenizers import AddedToken

    if files.has("added_tokens.json"):
        pipeline.add_tokens(list(files.read_json("added_tokens.json")))
    for fields in settings.get("added_tokens_decoder", {}).values():
        flags = {key: bool(fields.get(key)) for key in ("lstrip", "rstrip", "special")}
        pipeline.add_tokens([AddedToken(fields["content"], **flags)])


def _through_transformers(files: ModelFiles, settings: Settings) -> Any:
    problem = (
        "it has no tokenizer.json, SentencePiece model, merges.txt or vocab.txt in a usual form"
    )
    if files.folder and ("tokenizer_class" in settings or files.has("merges.txt")):
        try:
            from transformers import AutoTokenizer

            found = AutoTokenizer.from_pretrained(files.folder, trust_remote_code=False)
            return found.backend_tokenizer
        except ImportError:
            problem += ", and the extra `tolka[transformers]`, which reads others, is not installed"
        except Exception as error:  # Whatever that tokenizer's class may raise.
            problem += f", and Transformers cannot convert it ({type(error).__name__}: {error})"
    raise ModelError(
        f"Cannot load the tokenizer of '{files.label}': {problem}. Copy the original model's "
        "tokenizer files there, or name their folder or `owner/name` with tokenizer= (--tokenizer)."
    )
