"""A tokenizer of `tokenizers` 1.0, with as much of the earlier interface as Tolka uses."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

from tolka.lazy import cached_property
from tolka_text._offsets import Aligner, Place

_NO_FRAMES: Any = {"single": [{"seq": "A"}], "pair": [{"seq": "A"}, {"seq": "B", "type_id": 1}]}


class CompiledPipeline:
    """It never truncates or pads, and special tokens in a text stay text."""

    def __init__(self, editable: Any) -> None:
        from tokenizers import models

        editable.truncation = editable.padding = None
        self._editable, self._compiled = editable, editable.compile()
        self.model = editable.model
        if isinstance(self.model, models.WordLevel | models.WordPiece):
            self.model = SimpleNamespace(unk_token=_described(self.model)["unk_token"])
        frames = editable.post_processor
        self._templates = _described(frames) if frames else _NO_FRAMES

    def add_special_tokens(self, tokens: Sequence[str]) -> None:
        if self._editable.add_special_tokens(tokens):
            self._compiled = self._editable.compile()

    def get_added_tokens_decoder(self) -> Any:
        return self._compiled.added_tokens

    def get_vocab_size(self, with_added_tokens: bool = True) -> Any:
        return self._compiled.get_vocab_size(with_added_tokens)

    def id_to_token(self, id_: int) -> Any:
        return self._compiled.id_to_token(id_)

    def token_to_id(self, token: str) -> Any:
        return self._compiled.token_to_id(token)

    def decode(self, ids: Sequence[int], skip_special_tokens: bool) -> Any:
        return self._compiled.decode(ids, skip_special_tokens)

    def encode(self, text: str, pair: str | None = None, *, add_special_tokens: bool) -> _Encoding:
        texts = [text] if pair is None else [text, pair]
        template = self._templates["single" if pair is None else "pair"]
        found = _Encoding(lambda text, ids: self._aligner.places(text, ids))
        for part in template:
            type_id = part.get("type_id", 0)
            if "seq" in part:
                sequence = "AB".index(part["seq"])
                own = self._compiled.encode(
                    texts[sequence], add_special_tokens=False, encode_special_tokens=True
                )
                found.append(own.ids, type_id, sequence, texts[sequence])
            elif add_special_tokens:
                found.append(part["ids"], type_id, None, None)
        return found

    @cached_property
    def _aligner(self) -> Aligner:
        return Aligner(self._editable, self._compiled, _described(self._editable.model))


class _Encoding:
    """Offsets and words are found only for a caller who reads them."""

    def __init__(self, place: Callable[[str, list[int]], list[Place]]) -> None:
        self.ids: list[int] = []
        self.type_ids: list[int] = []
        self.sequence_ids: list[int | None] = []
        self.special_tokens_mask: list[bool] = []
        self._place = place
        self._parts: list[tuple[str | None, list[int]]] = []

    def append(self, ids: list[int], type_id: int, sequence: int | None, text: str | None) -> None:
        self.ids += ids
        self.type_ids += [type_id] * len(ids)
        self.sequence_ids += [sequence] * len(ids)
        self.special_tokens_mask += [sequence is None] * len(ids)
        self._parts.append((text, ids))

    @property
    def offsets(self) -> list[tuple[int, int]]:
        return [(start, end) for start, end, _ in self._places]

    @property
    def word_ids(self) -> list[int | None]:
        return [word for _, _, word in self._places]

    @cached_property
    def _places(self) -> list[Place]:
        places: list[Place] = []
        for text, ids in self._parts:
            places += [(0, 0, None)] * len(ids) if text is None else self._place(text, ids)
        return places


def _described(component: Any) -> Any:
    """Its part of tokenizer.json, which holds settings that have no attribute."""
    return json.loads(component.__getstate__())
