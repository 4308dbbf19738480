"""Whisper's special tokens, its settings for decoding, and the grammar of its prompts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from numbers import Integral
from typing import Any

from tolka.checkpoint import Checkpoint
from tolka.errors import ModelError
from tolka.vocabulary import Vocabulary

TIMESTAMP_SECONDS = 0.02
_END = "<|endoftext|>"
_GENERATION_CONFIG = "generation_config.json"


class WhisperTokens:
    def __init__(self, checkpoint: Checkpoint) -> None:
        stored, self._files = checkpoint.vocabulary, checkpoint.files

        def special(*names: str) -> int:
            for name in names:
                with suppress(ValueError):  # `find` would index every token, for these few.
                    return stored.tokens.index(name)
            raise ModelError(
                f"Cannot load the vocabulary of '{self._files.label}': it lacks Whisper's token "
                f"{names[0]}. Copy the same model's tokenizer.json into its folder."
            )

        self.end = special(_END)
        self.start = special("<|startoftranscript|>")
        self.no_speech = special("<|nospeech|>", "<|nocaptions|>")
        self.no_timestamps = special("<|notimestamps|>")
        self.timestamps = range(self.no_timestamps + 1, len(stored))
        # Older tokenizers do not list the timestamps.
        times = [f"<|{i * TIMESTAMP_SECONDS:.2f}|>" for i in range(len(self.timestamps))]
        self.vocabulary = Vocabulary([*stored.tokens[: self.timestamps.start], *times], unk=_END)
        self.is_multilingual = "" in stored.tokens
        # Four tokens for tasks lie between the languages and the one for no speech.
        self.language_slots = range(self.start + 1, self.no_speech - 4)

        settings = dict(checkpoint.config)
        if "model_type" in settings and self._files.has(_GENERATION_CONFIG):
            settings |= self._files.read_json(_GENERATION_CONFIG)
        self.suppressed = self._ids(settings, "suppress_ids", "suppress_tokens")
        self.suppressed_first = self._ids(settings, "suppress_ids_begin", "begin_suppress_tokens")
        self.languages = sorted(
            self._ids(settings, "lang_ids", "lang_to_id") or self.language_slots
        )
        self._heads = settings.get("alignment_heads")
        assert checkpoint.spec.decoder
        self._head_counts = [layer.attention.heads for layer in checkpoint.spec.decoder.layers]

    def _ids(self, settings: Mapping[str, Any], *keys: str) -> list[int]:
        """A list of ids, under CTranslate2's key or Transformers'."""
        key = next((key for key in keys if key in settings), keys[0])
        ids = settings.get(key) or []
        ids = list(ids.values()) if isinstance(ids, dict) else ids
        if not isinstance(ids, list) or not all(type(i) is int for i in ids):
            raise ModelError(f"The model '{self._files.label}' has no list of ids for its {key}")
        # A smaller model often inherits a list with ids that it cannot produce anyway.
        return [i for i in ids if 0 <= i < len(self.vocabulary)]

    @property
    def language_codes(self) -> list[str]:
        return [token.strip("<|>") for token in self.vocabulary.to_tokens(self.languages)]

    def alignment_heads(self) -> list[tuple[int, int]]:
        """The (layer, head) pairs that follow the sound; by default, the upper half's heads."""
        existing = [[i, head] for i, count in enumerate(self._head_counts) for head in range(count)]
        heads = self._heads
        if heads is None:
            heads = [pair for pair in existing if pair[0] >= len(self._head_counts) // 2]
        if not isinstance(heads, list) or not heads or any(h not in existing for h in heads):
            raise ModelError(
                f"The alignment_heads of '{self._files.label}' are {heads}, but must be pairs of a "
                f"layer below {len(self._head_counts)} and a head below {max(self._head_counts)}. "
                "Correct them in its configuration, or remove them to use the upper layers."
            )
        return [(int(layer), int(head)) for layer, head in heads]

    def checked_ids(self, ids: Any, name: str) -> list[int]:
        if not is_list(ids) or not all(isinstance(i, Integral) for i in ids):
            raise TypeError(f"{name} must be a list of token ids")
        for i in ids:
            if not 0 <= i < len(self.vocabulary):
                raise ValueError(
                    f"Token id {i} in {name} is out of range: the model has {len(self.vocabulary)}"
                )
        return [int(i) for i in ids]

    def split_prompt(self, prompt: Sequence[str] | Sequence[int]) -> tuple[list[int], list[int]]:
        """The part that ends with the task's tokens, and the text that the output starts with."""
        if is_list(prompt) and all(isinstance(token, str) for token in prompt):
            ids = self.vocabulary.to_ids(map(str, prompt))
        else:
            ids = self.checked_ids(prompt, "each prompt that is not a list of tokens")
        if self.start not in ids:
            raise ValueError("<|startoftranscript|> token was not found in the prompt")
        stop = ids.index(self.start)
        while stop < len(ids) and self.start <= ids[stop] <= self.no_timestamps:
            stop += 1
        return ids[:stop], ids[stop:]


def is_list(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes | Mapping)
