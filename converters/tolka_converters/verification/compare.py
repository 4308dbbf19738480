"""Compare a model with its source in float32."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tolka.checkpoint import Checkpoint
from tolka.engine import Placement
from tolka.weights import Weight
from tolka_converters.native.layout import WEIGHTS_FILE, is_native
from tolka_converters.native.manifest import changed_files, read_manifest
from tolka_converters.quantization.rounding import Floats
from tolka_converters.verification.oracle import can_ask_transformers, transformers_outputs
from tolka_converters.verification.report import (
    LIMITS,
    WEIGHT_LIMIT,
    Report,
    compare_hidden,
    compare_logits,
    relative_error,
)
from tolka_converters.verification.samples import TEXT, Sample, random_samples, text_samples
from tolka_converters.verification.stages import StagedRun
from tolka_converters.verification.tokens import check_tokens

TOKENS = 2048
_PROBE_ROWS = 64


def compare(
    model: Checkpoint,
    source: Checkpoint,
    placement: Placement,
    lines: Sequence[str] = TEXT,
    *,
    tokens: int = TOKENS,
    limit: float | None = None,
    quick: bool = False,
) -> Report:
    """`quick` leaves out the checksums, Transformers and, if the outputs agree, the layers."""
    report = Report()
    if not quick and is_native(model.files) and (changed := changed_files(model.files)):
        report.problems.append(f"these files do not have their checksums: {', '.join(changed)}")
        if WEIGHTS_FILE in changed:
            return report
    if _kind(model) != _kind(source):
        report.problems.append(f"it is another kind of model than '{source.files.label}'")
        return report
    tokenizer = check_tokens(model, source, lines, report)
    text = text_samples(source, tokenizer, lines, tokens) if tokenizer else []
    if text and not (_fits(text, model) and _fits(text, source)):
        report.notes.append("The text has tokens that one of the two models lacks.")
        text = []
    samples = text or random_samples(min(model, source, key=lambda c: c.spec.vocabulary_size))
    layers = _Layers(model, source)
    if samples:
        if not text:
            report.notes.append("The tokens were drawn at random.")
        exact = replace(placement, compute_type="float32")
        observer = None if quick else layers.observe
        references = {"float32": StagedRun(source, samples, exact, observer).outputs()}
        run = StagedRun(model, samples, placement)
        found, report.compute_type = run.outputs(), run.compute_type
        if not quick and can_ask_transformers(source):
            try:
                references["Transformers"] = transformers_outputs(source, samples)
            except Exception as error:  # It has no one kind for the models that it cannot run.
                cause = str(error).strip().partition("\n")[0]
                report.notes.append(f"Transformers could not run the source: {cause}")
        types = "_".join([model.saved_type, source.saved_type, run.compute_type]).split("_")
        most_divergence, most_error = max(LIMITS[name] for name in types)
        for name, expected in references.items():
            if model.spec.head:
                allowed = most_divergence if limit is None else limit
                report.add(compare_logits(found, expected, text or None, name, allowed))
            else:
                allowed = most_error if limit is None else limit
                report.add(compare_hidden(found, expected, name, allowed))
    if model.spec.audio:
        report.notes.append("The audio encoder was compared by its weights, without running it.")
    if not quick or report.problems or model.spec.audio:
        layers.finish(report)
    return report


def _kind(checkpoint: Checkpoint) -> list[bool]:
    spec = checkpoint.spec
    return [bool(part) for part in (spec.encoder, spec.decoder, spec.head, spec.audio)]


def _fits(samples: Sequence[Sample], checkpoint: Checkpoint) -> bool:
    spec = checkpoint.spec
    return all(
        max(ids, default=0) < stack.embedding.tokens.size
        for sample in samples
        for ids, stack in ((sample.source, spec.encoder), (sample.target, spec.decoder))
        if stack
    )


class _Layers:
    """Each weight's own share of the loss, without what it inherits from the layers before it."""

    def __init__(self, model: Checkpoint, source: Checkpoint) -> None:
        # Another converter may fold a factor into a weight, where the source has it in its spec.
        self._is_binding = model.spec == source.spec
        self._is_smoothed = _is_smoothed(model) != _is_smoothed(source)
        ours = {} if self._is_smoothed else dict(model.weights.items())
        self._pairs: dict[Weight, tuple[str, Weight]] = {}
        for name, weight in source.weights.items():
            if name in ours and ours[name].shape == weight.shape:
                self._pairs.setdefault(weight, (name, ours[name]))
        self._losses: dict[str, float] = {}

    def observe(self, weights: Sequence[Weight], inputs: Sequence[Floats]) -> None:
        """A matrix is judged by its products with the inputs that it really gets."""
        rows = np.concatenate(inputs)
        rows = rows[:: math.ceil(len(rows) / _PROBE_ROWS)].T
        for weight in weights:
            if pair := self._pairs.pop(weight, None):
                found, expected = (
                    np.concatenate([block.decode() @ rows for block in each.blocks()])
                    for each in (pair[1], weight)
                )
                self._losses[pair[0]] = relative_error(found, expected)

    def finish(self, report: Report) -> None:
        for weight, (name, ours) in self._pairs.items():
            self._losses[name] = relative_error(ours.array(), weight.array())
        report.losses = dict(sorted(self._losses.items(), key=lambda item: -item[1]))
        wrong = [name for name, loss in report.losses.items() if loss > WEIGHT_LIMIT]
        if wrong and self._is_binding:
            more = f" and {len(wrong) - 3} more" if len(wrong) > 3 else ""
            report.problems.append(
                f"these are not the source's weights: {', '.join(wrong[:3])}{more}"
            )
        if self._is_smoothed:
            report.notes.append("Smoothing rescaled the layers, so they were not compared singly.")


def _is_smoothed(checkpoint: Checkpoint) -> bool:
    files = checkpoint.files
    return is_native(files) and bool(read_manifest(files)["quantization"].get("smoothed"))
