"""Files with one example on each line, for `translate_file` and `score_file`."""

from __future__ import annotations

import os
import reprlib
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from io import BufferedReader
from pathlib import Path
from typing import Any, BinaryIO

from tolka.checks import FilePath, is_list_of
from tolka.replacement import replaceable, replacing
from tolka_ct2.iterables import process_iterables
from tolka_ct2.lines import line_batches
from tolka_ct2.results import ExecutionStats, ScoringResult, TranslationResult

Tokenize = Callable[[str], list[str]]
Detokenize = Callable[[list[str]], str]
Lines = tuple[list[str], int]
"""A result as text, and how many tokens it counts for."""


class _WrongResultError(TypeError, RuntimeError):
    """Of a caller's function. CTranslate2 raises a `RuntimeError`."""


def translation_lines(detokenize: Detokenize, result: TranslationResult) -> Lines:
    lines = [detokenize(tokens) for tokens in result.hypotheses]
    if result.scores:
        lines = [f"{score:g} ||| {line}" for score, line in zip(result.scores, lines, strict=True)]
    return lines, len(result.hypotheses[0])


def scoring_lines(with_tokens_score: bool, detokenize: Detokenize, result: ScoringResult) -> Lines:
    log_probs = result.log_probs
    line = f"{sum(log_probs) / max(1, len(log_probs)):g} ||| {detokenize(result.tokens)}"
    if with_tokens_score:
        line += " |||" + "".join(f" {log_prob:g}" for log_prob in log_probs)
    return [line], len(log_probs)


@dataclass(frozen=True)
class FileJob:
    """The fields are the file methods' arguments."""

    source_path: FilePath
    target_path: FilePath | None
    output_path: FilePath
    max_batch_size: int
    read_batch_size: int
    batch_type: str
    source_tokenize_fn: Tokenize | None
    target_tokenize_fn: Tokenize | None
    target_detokenize_fn: Detokenize | None

    def run(self, method: Callable[..., Any], to_lines: Callable[..., Lines]) -> ExecutionStats:
        start, tokens, examples = time.perf_counter(), 0, 0
        # Bad options must fail before the output file is made.
        method([], [], batch_type=self.batch_type)
        if self.max_batch_size < 1:
            raise ValueError("max_batch_size must be > 0")
        to_lines = partial(to_lines, self._detokenize)
        with ExitStack() as stack:
            source = stack.enter_context(_open_input(self.source_path))
            inputs = [_read_tokens(source, self.source_tokenize_fn)]
            if self.target_path is not None:
                target = stack.enter_context(_open_input(self.target_path))
                inputs.append(_read_tokens(target, self.target_tokenize_fn))
            self._refuse_to_overwrite_inputs()
            output = _open_output(Path(self.output_path), stack)
            results = process_iterables(
                method,
                inputs,
                self.max_batch_size,
                self.batch_type,
                self.read_batch_size,
                unequal=RuntimeError("One input file has less examples than the others"),
            )
            for result in stack.enter_context(closing(results)):
                lines, count = to_lines(result)
                output.write("".join(f"{line}\n" for line in lines).encode())
                tokens, examples = tokens + count, examples + 1
        return ExecutionStats(tokens, examples, (time.perf_counter() - start) * 1000)

    def _detokenize(self, tokens: list[str]) -> str:
        text: object = (self.target_detokenize_fn or " ".join)(tokens)
        if not isinstance(text, str | bytes):
            raise _WrongResultError(
                f"target_detokenize_fn must return a str, not {reprlib.repr(text)}"
            )
        return text if isinstance(text, str) else text.decode()

    def _refuse_to_overwrite_inputs(self) -> None:
        output = self.output_path
        for path in filter(None, (self.source_path, self.target_path)):
            if os.path.isfile(output) and os.path.samefile(path, output):
                raise ValueError(f"The output file {output} is also an input. Choose another path.")


def _open_input(path: FilePath) -> BufferedReader:
    try:
        return open(path, "rb")
    except OSError as error:
        raise _failure(path, error) from None


def _open_output(path: Path, stack: ExitStack) -> BinaryIO:
    """An earlier output stays whole until all is done. With none, lines show as they come."""
    try:
        target = replaceable(path)
        if target and target.exists() and target.stat().st_size:
            return stack.enter_context(replacing(target))
        return stack.enter_context(path.open("ab"))
    except OSError as error:
        raise _failure(path, error) from None


def _failure(path: FilePath, error: OSError) -> RuntimeError:
    return RuntimeError(f"Failed to open file: {path}: {error.strerror or error}")


def _read_tokens(file: BufferedReader, tokenize: Tokenize | None) -> Iterator[list[str]]:
    for lines in line_batches(file, f"'{file.name}'", None, "Save the file as UTF-8."):
        for line in lines:
            tokens = tokenize(line) if tokenize else [token for token in line.split(" ") if token]
            if not is_list_of(str, tokens):
                raise _WrongResultError(
                    f"The tokenize function for '{file.name}' must return a list of tokens, not "
                    f"{reprlib.repr(tokens)}"
                )
            yield tokens
