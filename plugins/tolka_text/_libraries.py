"""`Tokenizer` on the two libraries that do the work: `tokenizers` and `sentencepiece`."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from tolka.files import ModelFiles
from tolka.vocabulary import Vocabulary
from tolka_text._tokenizer import FramingTokenizer, Piece, Special, Tokenizer, _check_text
from tolka_text._tokenizer_json import BOUNDARY

_NOT_SPACE = re.compile(r"\S")
_SLACK = 16
"""Characters that normalization may have dropped before a piece."""


class PipelineTokenizer(Tokenizer):
    """Takes over what `read_pipeline` gives."""

    def __init__(
        self,
        pipeline: Any,
        files: ModelFiles,
        vocabulary: Vocabulary,
        settings: Mapping[str, Any],
        named: Collection[str],
    ) -> None:
        by_id = pipeline.get_added_tokens_decoder()
        added = {token.content: token for token in by_id.values()}
        self._pipeline = pipeline
        # The vocabulary has an added token as it was written, and later versions as normalized.
        self._added_tokens = {id_: token.content for id_, token in by_id.items()}
        self._added_ids = {token.content: id_ for id_, token in by_id.items()}
        specials = {token: Special() for token in named if self._id(token) is not None}
        template = str(settings.get("chat_template", ""))
        for content, token in added.items():
            hidden = token.special or content in specials
            # Some models leave their role markers unmarked, but their template gives them away.
            if hidden or (len(content.strip()) > 2 and content in template):
                specials[content] = Special(token.lstrip, token.rstrip, hidden)
        pipeline.add_special_tokens([t for t in specials if t in added and not added[t].special])
        # Byte-level models have no unknown token, whatever their settings call one.
        unknown = getattr(pipeline.model, "unk_token", vocabulary.unk)
        super().__init__(files, vocabulary, settings, specials, unknown)

    def tokenize(self, text: str, *, add_special_tokens: bool = True) -> list[str]:
        # Without the offsets, which take longer than the tokens.
        _check_text(text)
        found = self._pipeline.encode(text, add_special_tokens=add_special_tokens)
        tokens = map(self._token, found.ids)
        return [
            spelled
            for token, frames in zip(tokens, found.special_tokens_mask, strict=True)
            for spelled in ([token] if frames else self._spell(token))
        ]

    def _pieces(self, text: str, pair: str | None, framed: bool) -> list[Piece]:
        found = self._pipeline.encode(text, pair, add_special_tokens=framed)
        columns = found.ids, found.offsets, found.word_ids, found.type_ids, found.sequence_ids
        return [
            Piece(self._token(id_), start, end, word, type_id, None if word is None else sequence)
            for id_, (start, end), word, type_id, sequence in zip(*columns, strict=True)
        ]

    def _runs(self, texts: Sequence[str]) -> list[list[str]]:
        runs: list[list[str]] = [[]]
        for id_ in self._pipeline.encode(BOUNDARY.join(texts), add_special_tokens=False).ids:
            if (token := self._token(id_)) == BOUNDARY:
                runs.append([])
            else:
                runs[-1].append(token)
        return runs

    def _join(self, tokens: Sequence[str]) -> str:
        # The spare rows of a model's output layer have no text.
        ids = [id_ for id_ in map(self._id, tokens) if id_ is not None]
        return str(self._pipeline.decode(ids, skip_special_tokens=False))

    def _token(self, id_: int) -> Any:
        return self._added_tokens.get(id_) or self._pipeline.id_to_token(id_)

    def _id(self, token: str) -> Any:
        id_ = self._added_ids.get(token)
        return self._pipeline.token_to_id(token) if id_ is None else id_


class SentencePieceTokenizer(FramingTokenizer):
    """The model's vocabulary gives the ids, which are often not SentencePiece's own."""

    def __init__(self, processor: Any, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._processor = processor

    def _placed(self, text: str, sequence: int) -> list[Piece]:
        pieces, word, position, slack = [], -1, 0, _SLACK
        for token in self._processor.encode(text, out_type=str):
            word += word < 0 or token.startswith("▁")
            start = position
            if surface := token.replace("▁", " ").strip():
                # Normalization may have changed the piece, which then gets an empty place. The
                # next one lies further on.
                ahead = _NOT_SPACE.search(text, position)
                end = (ahead.start() if ahead else position) + len(surface) + slack
                if (found := text.find(surface, position, end)) < 0:
                    slack += len(token)
                else:
                    start, position, slack = found, found + len(surface), _SLACK
            pieces.append(Piece(token, start, position, word, 0, sequence))
        return pieces

    def _join(self, tokens: Sequence[str]) -> str:
        # Pieces of a shared vocabulary that this side's model lacks come back as they are.
        text = str(self._processor.decode_pieces(list(tokens)))
        return text.replace("▁", " ").removeprefix(" ") if "▁" in text else text
