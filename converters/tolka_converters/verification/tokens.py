"""Whether a model's tokenizer belongs to its vocabulary, and both to its source."""

from __future__ import annotations

from collections.abc import Sequence

from tolka.checkpoint import Checkpoint
from tolka.errors import ModelError
from tolka.text import Tokenizer, load_tokenizer
from tolka_converters.verification.report import Report

_CERTAIN_FILES = ("tokenizer.json", "tokenizer.model", "source.spm", "spiece.model")


def check_tokens(
    model: Checkpoint, source: Checkpoint, lines: Sequence[str], report: Report
) -> Tokenizer | None:
    """Gives the source's tokenizer, or else the model's, if there is one."""
    _check_vocabularies(model, source, report)
    if model.spec.audio:
        return None
    (ours, error), (theirs, _) = _load(model), _load(source)
    if ours is None:
        if any(map(model.files.has, _CERTAIN_FILES)):
            report.problems.append(f"its tokenizer cannot be used ({error.rstrip('.')})")
        else:
            report.notes.append("The model has no tokenizer that Tolka can check.")
        return theirs
    tokenized = [ours.tokenize(line, add_special_tokens=False) for line in lines]
    tokens = [token for line in tokenized for token in line]
    missing = sum(token not in ours.vocabulary for token in tokens)
    if 2 * missing > len(tokens):
        report.problems.append(
            f"its vocabulary lacks {missing} of the {len(tokens)} tokens that its tokenizer gives"
        )
    elif theirs and any(
        theirs.tokenize(line, add_special_tokens=False) != own
        for line, own in zip(lines, tokenized, strict=True)
    ):
        report.problems.append("its tokenizer splits text in another way than the source's")
    else:
        found = len(tokens) - missing
        report.notes.append(f"The vocabulary has {found} of the tokenizer's {len(tokens)} tokens.")
    return theirs or ours


def _load(checkpoint: Checkpoint) -> tuple[Tokenizer | None, str]:
    try:
        return load_tokenizer(checkpoint), ""
    except ModelError as error:
        return None, str(error)


def _check_vocabularies(model: Checkpoint, source: Checkpoint, report: Report) -> None:
    sides = (
        [checkpoint.vocabulary, *checkpoint.source_vocabularies] for checkpoint in (model, source)
    )
    for ours, theirs in zip(*sides, strict=False):
        pairs = list(zip(ours.tokens, theirs.tokens, strict=False))
        differing = sum(a != b for a, b in pairs)
        # Converters name padding and spare rows each in their own way.
        if differing > (
            0 if model.spec == source.spec and model.config == source.config else len(pairs) / 20
        ):
            report.problems.append(
                f"{differing} of the {len(pairs)} tokens of its vocabulary are not the source's"
            )
            return
