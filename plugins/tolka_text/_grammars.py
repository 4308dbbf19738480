"""Hold a model's output to a grammar while it decodes. llguidance does the parsing."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from tolka.decoding import Editor
from tolka.engine import Query
from tolka_text._tokenizer import Tokenizer

if TYPE_CHECKING:
    from llguidance import LLMatcher

Schema = Mapping[str, Any]

# With free whitespace, a small model may write nothing else until its tokens run out.
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_MAX_VALUES = 2000
"""The compiler recurses along references, and a chain of many thousands overflows its stack."""
_SPECIAL = b"\xff"
"""How llguidance marks a token that is not text."""


def json_rule(schema: Schema, *, strict: bool = True) -> str:
    """The body of a Lark rule. Unless `strict`, keywords that cannot be enforced are passed by."""
    # llguidance takes its options from this key.
    if "x-guidance" in schema:
        raise ValueError("The JSON schema's keyword 'x-guidance' is not supported")
    if _size(schema) > _MAX_VALUES:
        raise ValueError(f"The JSON schema has over {_MAX_VALUES} values. Simplify it.")
    return "%json " + json.dumps({**schema, "x-guidance": _LAYOUT | {"lenient": not strict}})


class Grammars:
    """Compiles Lark grammars for one model's vocabulary."""

    def __init__(self, tokenizer: Tokenizer, end_tokens: Sequence[str]) -> None:
        try:
            from llguidance import LLTokenizer, TokenizerWrapper
        except ImportError:
            raise ImportError(
                "Tools and JSON schemas need llguidance: pip install 'tolka[tools]'"
            ) from None
        if not (ends := tokenizer.vocabulary.to_ids(end_tokens)):
            raise ValueError("This model has no end token, so it cannot finish a JSON document")
        wrapper = TokenizerWrapper(_Vocabulary(tokenizer, ends))
        self._tokenizer = LLTokenizer(wrapper, eos_token=ends, slices=LLTokenizer.json_slices())
        # An agent sends the same tools with every turn.
        self._matcher = lru_cache(maxsize=8)(self._compile)

    def constraint(self, grammar: str, size: int) -> Editor:
        """A logits processor for rows of `size` logits."""
        return Editor(_Constraint(self._matcher(grammar).deep_copy(), size).apply)

    def _compile(self, grammar: str) -> LLMatcher:
        from llguidance import LLMatcher, LLParserLimits

        limits = LLParserLimits(verbose_errors=False)
        matcher = LLMatcher(self._tokenizer, grammar, log_level=0, limits=limits)
        _check(matcher)
        return matcher


class _Constraint:
    """For one output. It bans the tokens that no valid output goes on with."""

    def __init__(self, matcher: LLMatcher, size: int) -> None:
        self._matcher, self._seen, self._size = matcher, 0, size

    def apply(self, query: Query, row: int, tokens: Sequence[int]) -> None:
        self._matcher.consume_tokens(list(tokens[self._seen :]))
        self._seen = len(tokens)
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        _check(self._matcher)
        allowed = np.unpackbits(bits, count=self._size, bitorder="little").view(bool)
        edges = np.flatnonzero(np.diff(allowed, prepend=True, append=True))
        query.ban_ranges(row, edges.astype(np.int32).reshape(-1, 2))


def _size(schema: Schema) -> int:
    """How many JSON values it holds. The strings and numbers of an `enum` cost little."""
    count, unseen = 0, list(schema.items())
    while unseen:
        key, value = unseen.pop()
        count += 1
        if isinstance(value, dict):
            unseen += value.items()
        elif isinstance(value, list):
            unseen += [("", v) for v in value if key != "enum" or isinstance(v, dict | list)]
    return count


def _check(matcher: LLMatcher) -> None:
    if matcher.is_error():
        raise ValueError(f"The JSON schema cannot be enforced: {matcher.get_error()[:500]}")


class _Vocabulary:
    """A tokenizer in the form that llguidance reads."""

    bos_token_id = None

    def __init__(self, tokenizer: Tokenizer, ends: list[int]) -> None:
        self.eos_token_id = ends[0]
        self.tokens = [
            (id_ not in ends and tokenizer.token_bytes(token)) or b"%b<%d>" % (_SPECIAL, id_)
            for id_, token in enumerate(tokenizer.vocabulary.tokens)
        ]
        self._ids = {token: id_ for id_, token in enumerate(self.tokens)}
        self._longest = max(map(len, self.tokens))

    def __call__(self, text: bytes) -> list[int]:
        """Longest match first. The model's own tokenizer may add a space, or normalize."""
        ids = []
        while text:
            sizes = range(min(len(text), self._longest), 0, -1)
            if not (size := next((size for size in sizes if text[:size] in self._ids), 0)):
                break
            ids.append(self._ids[text[:size]])
            text = text[size:]
        return ids
