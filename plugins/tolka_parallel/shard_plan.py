"""Prove which columns of a model's values can be split among ranks.

Columns are split from the `Linear` that makes them to the `Linear` that sums over them. Between
the two, every op must treat columns, or heads, independently. Anything else keeps whole all that
it touches, so an op that this file does not know is safe.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

from tolka.program import ops
from tolka.program.program import Program
from tolka.program.values import CacheLayer, Value
from tolka.weights import ROTATION_BLOCK


class Span(NamedTuple):
    """The columns that a value, or a view of one, stands for."""

    storage: Value
    column: int
    width: int


Node = Span | CacheLayer


def node_of(item: Value | CacheLayer) -> Node:
    return Span(item.storage, item.column, item.width) if isinstance(item, Value) else item


def cut_columns(width: int, size: int) -> list[range]:
    """Near-equal ranges, which end where rotation blocks do unless there are too few of those."""
    grain = ROTATION_BLOCK if width >= size * ROTATION_BLOCK else 1
    cuts = [width // grain * rank // size * grain for rank in range(size)]
    return [range(*bounds) for bounds in pairwise([*cuts, width])]


class _Partition:
    def __init__(self) -> None:
        self._parents: dict[Node, Node] = {}

    def find(self, node: Node) -> Node:
        root = node
        while root in self._parents:
            root = self._parents[root]
        while node != root:
            self._parents[node], node = root, self._parents[node]
        return root

    def join(self, nodes: Sequence[Node]) -> None:
        for node in nodes[1:]:
            if (root := self.find(node)) != (first := self.find(nodes[0])):
                self._parents[root] = first


class Plan:
    """`pieces` has each rank's columns of every node that is split."""

    def __init__(self, programs: Iterable[Program], size: int) -> None:
        self.spans: defaultdict[Value, set[Span]] = defaultdict(set)
        """The parts of each value that are in use."""
        self._size = size
        self._layers: set[CacheLayer] = set()
        self._alike = _Partition()
        """Nodes that are cut at the same columns."""
        self._regions = _Partition()
        """Nodes that are all split or all whole."""
        self._pinned: list[Node] = []
        self._runs: list[tuple[Node, int]] = []
        """Nodes that may be cut only at multiples of a width."""
        self._heads: list[tuple[Node, Node, int]] = []
        """Each attention's queries, keys and head width."""
        self._linears: list[ops.Linear] = []
        for program in programs:
            self._pin(*program.inputs.values(), *program.outputs.values())
            read = {value for op in program.ops for value in op.reads}
            for op in program.ops:
                self._note(op, is_read=not read.isdisjoint(op.writes))
        self.pieces = self._solve()

    def _nodes(self, *items: Value | CacheLayer | None) -> list[Node]:
        nodes = [node_of(item) for item in items if item is not None]
        for node in nodes:
            if isinstance(node, Span):
                self.spans[node.storage].add(node)
            else:
                self._layers.add(node)
        return nodes

    def _pin(self, *items: Value | CacheLayer | None) -> None:
        self._pinned += self._nodes(*items)

    def _tie(self, *items: Value | CacheLayer | None, run: int = 1) -> Node:
        nodes = self._nodes(*items)
        self._alike.join(nodes)
        self._regions.join(nodes)
        self._runs.append((nodes[0], run))
        return nodes[0]

    def _attend(self, queries: Node, keys: Node, head_width: int) -> None:
        self._regions.join([queries, keys])
        self._heads.append((queries, keys, head_width))

    def _note(self, op: ops.Op, is_read: bool) -> None:
        match op:
            case ops.Linear():
                self._nodes(op.x)
                self._linears.append(op)
                if op.residual:
                    self._pin(op.residual, op.output)
                needs_whole_sum = op.residual or op.gate or op.activation
                # A norm needs the whole row. A float matrix is small, and may give the logits.
                if needs_whole_sum or op.norm or not op.weight.quantize:
                    self._pin(op.x)
            case ops.Activate():
                self._tie(op.output, op.x)
            case ops.Add() | ops.Multiply():
                self._tie(op.output, op.a, op.b)
            case ops.Norm():
                self._tie(op.output, op.x, run=op.norm.width)
            case ops.Rotary():
                self._tie(op.output, op.x, run=op.head_width)
                self._pin(op.angles)
            case ops.Store():
                self._tie(op.cache, op.keys, op.values, run=op.cache.head_width)
            case ops.Attention():
                keys = self._tie(op.keys, op.values, op.cache, op.memory)
                self._attend(self._tie(op.output, op.queries), keys, op.head_width)
            case ops.Alignment() if not is_read:
                self._attend(self._tie(op.queries), self._tie(op.memory), op.memory.head_width)
            case _:
                fields = [*op.operands(), *op.writes, *vars(op).values()]
                self._pin(*[field for field in fields if isinstance(field, Value | CacheLayer)])

    def _solve(self) -> dict[Node, list[range]]:
        size, alike, region = self._size, self._alike.find, self._regions.find
        for spans in self.spans.values():
            ordered = sorted(spans, key=lambda span: span.column)
            if any(a.column + a.width > b.column for a, b in pairwise(ordered)):
                self._pinned += ordered
        whole = {region(node) for node in self._pinned}

        head_widths: dict[Node, int] = {}
        for *operands, head_width in self._heads:
            for node in operands:
                if head_widths.setdefault(alike(node), head_width) != head_width:
                    whole.add(region(node))
        nodes: list[Node] = [*self._layers, *chain.from_iterable(self.spans.values())]
        cuts = {n: self._cut(_width(n), head_widths.get(n)) for n in set(map(alike, nodes))}
        whole.update(region(node) for node, pieces in cuts.items() if not all(pieces))
        for node, run in self._runs:
            if any(piece.start % run for piece in cuts[alike(node)]):
                whole.add(region(node))

        for op in self._linears:
            # A head that several ranks hold would be summed several times.
            x = node_of(op.x)
            if sum(map(len, cuts[alike(x)])) != op.x.width:
                whole.add(region(x))
        for op in self._linears:
            if region(node_of(op.x)) not in whole:
                whole.update(region(span) for span in self.spans[op.output])

        for queries, keys, head_width in self._heads:
            _check_heads(_width(queries) // head_width, _width(keys) // head_width, size)
        return {node: cuts[alike(node)] for node in nodes if region(node) not in whole}

    def _cut(self, width: int, head_width: int | None) -> list[range]:
        if head_width is None:
            return cut_columns(width, self._size)
        heads = width // head_width
        each = max(1, heads // self._size) * head_width
        starts = [heads * rank // self._size * head_width for rank in range(self._size)]
        return [range(start, start + each) for start in starts]


def _width(node: Node) -> int:
    return node.width if isinstance(node, Span) else node.heads * node.head_width


def _check_heads(heads: int, key_heads: int, size: int) -> None:
    def divides(ranks: int) -> bool:
        return heads % ranks == 0 and (key_heads % ranks == 0 or ranks % key_heads == 0)

    if not divides(size):
        shared = f", which share {key_heads} key-value heads," * (key_heads != heads)
        choices = ", ".join(str(ranks) for ranks in range(1, heads + 1) if divides(ranks))
        raise ValueError(
            f"tensor_parallel cannot divide the model's {heads} attention heads{shared} among "
            f"{size} ranks. Start one of these numbers of ranks: {choices}"
        )
