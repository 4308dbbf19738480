"""What a verification found."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tolka_converters.quantization.rounding import Floats
from tolka_converters.verification.samples import Sample

LIMITS = {
    "float32": (0.001, 0.002),
    "int16": (0.01, 0.02),
    "float16": (0.01, 0.02),
    "bfloat16": (0.05, 0.1),
    "int8": (0.15, 0.25),
    "int4": (0.7, 0.6),
}
"""For each type, the most KL divergence, and the most relative error of hidden states."""
WEIGHT_LIMIT = 0.5
"""The most relative error of one layer. Unrelated weights give about 1.4, and int4 about 0.1."""


@dataclass(frozen=True)
class Comparison:
    """Of two models' outputs. The fields that need logits are None without them."""

    reference: str
    tokens: int
    limit: float
    divergence: float
    """The mean KL divergence in nats, or the relative error of hidden states."""
    agreement: float | None = None
    perplexities: tuple[float, float] | None = None
    """The reference's, then the model's."""

    @property
    def measure(self) -> str:
        return "relative error" if self.agreement is None else "KL divergence"

    def lines(self) -> list[str]:
        rows = {self.measure: f"{self.divergence:.3g} (limit {self.limit:g})"}
        if self.agreement is not None:
            rows["top-1 agreement"] = f"{self.agreement:.1%}"
        if self.perplexities:
            before, after = self.perplexities
            rows["perplexity"] = f"{before:.2f} -> {after:.2f} ({after / before - 1:+.2%})"
        title = f"Against {self.reference}, on {self.tokens} tokens:"
        return [title, *(f"  {name:<16} {value}" for name, value in rows.items())]


@dataclass
class Report:
    compute_type: str = ""
    comparisons: list[Comparison] = field(default_factory=list)
    losses: dict[str, float] = field(default_factory=dict)
    """Each weight's relative error, largest first."""
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """The model passes if there are none."""

    def add(self, comparison: Comparison) -> None:
        self.comparisons.append(comparison)
        if not comparison.divergence <= comparison.limit:
            self.problems.append(
                f"its {comparison.measure} from {comparison.reference} is "
                f"{comparison.divergence:.3g}, above the limit of {comparison.limit:g}"
            )

    def __str__(self) -> str:
        lines = [f"Ran as {self.compute_type}."] if self.compute_type else []
        lines += [line for comparison in self.comparisons for line in comparison.lines()]
        if worst := [(name, loss) for name, loss in self.losses.items() if loss][:5]:
            lines.append(f"The layers that lose most (relative error, limit {WEIGHT_LIMIT:g}):")
            lines += [f"  {loss:<9.3g} {name}" for name, loss in worst]
        return "\n".join([*lines, *self.notes])


def relative_error(found: Floats, expected: Floats) -> float:
    with np.errstate(all="ignore"):
        error = float(np.linalg.norm(found - expected) / (np.linalg.norm(expected) + 1e-30))
    return error if math.isfinite(error) else math.inf


def compare_hidden(
    found: Sequence[Floats], expected: Sequence[Floats], reference: str, limit: float
) -> Comparison:
    ours, theirs = np.concatenate(found), np.concatenate(expected)
    error = relative_error(ours, theirs) if ours.shape == theirs.shape else math.inf
    return Comparison(reference, len(ours), limit, error)


def compare_logits(
    found: Sequence[Floats],
    expected: Sequence[Floats],
    samples: Sequence[Sample] | None,
    reference: str,
    limit: float,
) -> Comparison:
    """`samples` are for the perplexities, which only real text has."""
    divergence, agreed, surprise, predicted = 0.0, 0, np.zeros(2), 0
    for index, pair in enumerate(zip(expected, found, strict=True)):
        # Converters add and drop padding tokens at the end of a vocabulary.
        width = min(logits.shape[1] for logits in pair)
        with np.errstate(all="ignore"):
            theirs, ours = (_log_softmax(logits[:, :width]) for logits in pair)
            divergence += float((np.exp(theirs) * (theirs - ours)).sum(dtype=np.float64))
        agreed += int((theirs.argmax(axis=1) == ours.argmax(axis=1)).sum())
        following = samples[index].target[1:] if samples else ()
        if following and max(following) < width:
            surprise -= [x[np.arange(len(following)), following].sum() for x in (theirs, ours)]
            predicted += len(following)
    tokens = sum(map(len, found))
    before, after = np.exp(np.minimum(surprise / max(1, predicted), 700)).tolist()
    mean = max(divergence, 0) / tokens if math.isfinite(divergence) else math.inf
    return Comparison(
        reference, tokens, limit, mean, agreed / tokens, (before, after) if predicted else None
    )


def _log_softmax(logits: Floats) -> Floats:
    shifted: Floats = logits - logits.max(axis=1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return shifted
