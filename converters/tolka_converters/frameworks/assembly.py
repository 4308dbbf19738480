"""Put a checkpoint's tensors together as a Transformer, reading the sizes off their shapes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from tolka.checkpoint import Checkpoint
from tolka.errors import MissingWeightError, ModelError
from tolka.files import ModelFiles
from tolka.plugin import registry
from tolka.program import Activation
from tolka.spec import (
    Alibi,
    Attention,
    FeedForward,
    Head,
    Layer,
    ModelSpec,
    Norm,
    Norms,
    RelativePositions,
    Rotary,
    Table,
)
from tolka.vocabulary import Vocabulary
from tolka.weights import Weight, WeightSet
from tolka_converters.sizes import check_vocabularies, commonest_encoding

__all__ = ["Assembly", "AttentionNames", "FeedForwardNames", "LayerNames", "Style"]


class AttentionNames(NamedTuple):
    norm: str
    query: str
    key: str
    value: str
    output: str
    relative_keys: str | None = None
    relative_values: str | None = None


class FeedForwardNames(NamedTuple):
    norm: str | None
    input: str
    output: str
    gate: str | None = None
    """Multiplies the activated input, where the checkpoint has it."""


class LayerNames(NamedTuple):
    """What a framework calls the modules of one layer."""

    attention: AttentionNames
    feed_forward: FeedForwardNames
    cross_attention: AttentionNames | None = None


@dataclass(frozen=True)
class Style:
    """What the shapes of a stack's tensors do not tell."""

    heads: int
    activation: Activation = Activation.RELU
    pre_norm: bool = True
    epsilon: float = 1e-5
    rms_norm: bool = False
    rotary: Rotary | None = None
    alibi: Alibi | None = None
    window: int = 0
    parallel: bool = False


def equal_part(fused: Weight, index: int, count: int) -> Weight:
    """One of the `count` layers that a tensor holds, one below the other."""
    rows = fused.shape[0]
    return fused.rows(rows * index // count, rows * (index + 1) // count)


class Assembly:
    """Methods take a canonical `name` and the checkpoint's `stored` one, and return a spec.

    The first three know PyTorch's conventions. Override them for a framework that has others.
    """

    def __init__(self, files: ModelFiles, tensors: Mapping[str, Weight]) -> None:
        self.files = files
        self.tensors = dict(tensors)
        self.weights: dict[str, Weight] = {}
        self._used: set[str] = set()

    def has_dense(self, stored: str) -> bool:
        return f"{stored}.weight" in self.tensors

    def dense_tensors(self, stored: str) -> tuple[Weight, Weight | None]:
        """The matrix as [outputs, inputs], and the bias."""
        return self.take(f"{stored}.weight", 2), self.optional(f"{stored}.bias")

    def norm_tensors(self, stored: str) -> tuple[Weight, Weight | None]:
        """The gain and the bias."""
        return self.take(f"{stored}.weight", 1), self.optional(f"{stored}.bias")

    def take(self, stored: str, rank: int) -> Weight:
        """A tensor that must exist. Axes of size 1 are dropped if it has too many."""
        if stored not in self.tensors:
            raise MissingWeightError(
                f"The model '{self.files.label}' is incomplete: it lacks the weight '{stored}'"
            )
        self._used.add(stored)
        tensor = self.tensors[stored]
        if len(tensor.shape) > rank:
            tensor = tensor.reshaped(*(size for size in tensor.shape if size != 1))
        if len(tensor.shape) != rank or 0 in tensor.shape:
            raise ModelError(f"{self.tensors[stored]} should have {rank} axes, none of them empty")
        return tensor

    def optional(self, stored: str, rank: int = 1) -> Weight | None:
        return self.take(stored, rank) if stored in self.tensors else None

    def ignore(self, *patterns: str) -> None:
        """Account for tensors that inference has no use for."""
        self._used.update(n for n in self.tensors if any(fnmatchcase(n, p) for p in patterns))

    def table(self, name: str, weight: Weight) -> Table:
        self.weights[f"{name}.weight"] = weight
        return Table(*weight.shape)

    def place(self, name: str, weight: Weight, bias: Weight | None) -> tuple[int, bool]:
        """Returns the number of rows, and whether there is a bias."""
        self.weights[f"{name}.weight"] = weight
        if bias:
            self.weights[f"{name}.bias"] = bias
        return weight.shape[0], bias is not None

    def dense(self, name: str, stored: str) -> tuple[int, bool]:
        return self.place(name, *self.dense_tensors(stored))

    def head(self, weight: Weight | None, bias: Weight | None = None) -> Head:
        """Without a weight, the head is tied to the decoder's embedding."""
        tied = self.weights["decoder.embedding.tokens.weight"]
        return Head(*self.place("head", weight or tied, bias))

    def norm(self, name: str, stored: str, style: Style) -> Norm:
        _, bias = self.place(name, *self.norm_tensors(stored))
        return Norm("rms" if style.rms_norm else "layer", style.epsilon, bias)

    def layers(self, stack: str, names: Sequence[LayerNames], style: Style) -> tuple[Layer, ...]:
        return tuple(self._layer(f"{stack}.layers.{i}", n, style) for i, n in enumerate(names))

    def depth(self, prefix: str, first: int = 0) -> range:
        """The numbers of the layers, whose tensors' names are `prefix`, a number and the rest."""
        numbers = {str(first)}
        for stored in self.tensors:
            rest = stored.removeprefix(prefix)
            if rest != stored and (digits := len(rest) - len(rest.lstrip("0123456789"))):
                numbers.add(rest[:digits])
        return range(first, first + len(numbers))

    def checkpoint(
        self,
        spec: ModelSpec,
        vocabulary: Vocabulary,
        sources: Sequence[Vocabulary] = (),
        **more: Any,
    ) -> Checkpoint:
        """Refuses tensors that found no place. `more` are the other fields of `Checkpoint`."""
        WeightSet({n: w for n, w in self.tensors.items() if n not in self._used}).check_all_taken()
        reported, layers = spec.reported_attention, spec.decoder.layers if spec.decoder else ()
        if any(not 0 <= reported.heads <= layer.attention.heads for layer in layers):
            raise ModelError(
                f"The model '{self.files.label}' has no {reported.heads} heads to align"
            )
        checkpoint = Checkpoint(
            self.files,
            registry().families["transformer"].get(),
            spec,
            WeightSet(self.weights),
            vocabulary,
            sources,
            saved_type=commonest_encoding(self.weights.values()),
            **more,
        )
        check_vocabularies(checkpoint, required=True)
        return checkpoint

    def _layer(self, name: str, names: LayerNames, style: Style) -> Layer:
        rotary = {"rotary": style.rotary, "window": style.window}
        cross = names.cross_attention
        return Layer(
            self._attention(f"{name}.attention", names.attention, style, style.alibi, **rotary),
            self._feed_forward(f"{name}.feed_forward", names.feed_forward, style),
            self._attention(f"{name}.cross_attention", cross, style, None) if cross else None,
            style.parallel,
        )

    def _norms(self, name: str, stored: str | None, style: Style) -> Norms:
        if stored is None:
            return Norms()
        if style.pre_norm:
            return Norms(input=self.norm(f"{name}.input_norm", stored, style))
        return Norms(residual=self.norm(f"{name}.residual_norm", stored, style))

    def _attention(
        self, name: str, names: AttentionNames, style: Style, alibi: Alibi | None, **more: Any
    ) -> Attention:
        width, bias = self.dense(f"{name}.query", names.query)
        kv_width, _ = self.dense(f"{name}.key", names.key)
        self.dense(f"{name}.value", names.value)
        if width % style.heads:
            raise ModelError(f"'{names.query}' cannot split {width} rows in {style.heads} heads")
        head_width = width // style.heads
        return Attention(
            style.heads,
            head_width,
            kv_width // head_width,
            self._norms(name, names.norm, style),
            bias,
            output_bias=self.dense(f"{name}.output", names.output)[1],
            positions=alibi or self._relative(name, names),
            **more,
        )

    def _relative(self, name: str, names: AttentionNames) -> RelativePositions | None:
        if not names.relative_keys:
            return None
        reach = self.table(f"{name}.relative_keys", self.take(names.relative_keys, 2)).size // 2
        if names.relative_values:
            self.table(f"{name}.relative_values", self.take(names.relative_values, 2))
        return RelativePositions(reach, reach, bool(names.relative_values))

    def _feed_forward(self, name: str, names: FeedForwardNames, style: Style) -> FeedForward:
        width, bias = self.dense(f"{name}.input", names.input)
        self.dense(f"{name}.output", names.output)
        gated = False
        if names.gate and self.has_dense(names.gate):
            gated = bool(self.dense(f"{name}.gate", names.gate))
        norms = self._norms(name, names.norm, style)
        return FeedForward(width, style.activation, norms, gated, bias)
