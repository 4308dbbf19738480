"""Plan one arena for a program's intermediate values."""

from __future__ import annotations

from collections import defaultdict

from tolka.program import Program, Value, ops


def last_uses(program: Program) -> dict[Value, int]:
    """The index of the last op that writes or reads each value."""
    return {value: i for i, op in enumerate(program.ops) for value in (*op.writes, *op.reads)}


def _overwritable(op: ops.Op) -> Value | None:
    """A residual is read only by the tile that then writes in its place."""
    residual = op.residual if isinstance(op, ops.Linear) else None
    is_whole = residual and not residual.parent and op.reads.count(residual) == 1
    return residual if is_whole else None


def plan_regions(program: Program, adds_in_place: bool = False) -> dict[Value, int]:
    """A region for each value that is no input or output. Its size is settled in each run.

    Only values of one shape share a region, and never an op's result with one of its operands,
    except that with `adds_in_place` a product may overwrite its residual.
    """
    bound = {*program.inputs.values(), *program.outputs.values()}
    last_use = last_uses(program)
    free: defaultdict[tuple[str, int], list[int]] = defaultdict(list)
    regions: dict[Value, int] = {}
    count = 0
    for index, op in enumerate(program.ops):
        spent = _overwritable(op) if adds_in_place else None
        for value in op.writes:
            if value in bound:
                continue
            if not value.width:
                raise ValueError("Invalid program: only an output may leave its width open")
            if spent and spent in regions and last_use[spent] == index:
                regions[value], last_use[spent] = regions[spent], -1
            elif spare := free[value.rows, value.width]:
                regions[value] = spare.pop()
            else:
                regions[value] = count
                count += 1
        for value in dict.fromkeys((*op.reads, *op.writes)):
            if value not in bound and last_use[value] == index:
                free[value.rows, value.width].append(regions[value])
    return regions
