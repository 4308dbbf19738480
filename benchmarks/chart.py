"""Draw the figures that `compare --json` wrote."""

from __future__ import annotations

import json
from pathlib import Path

import click

from benchmarks import options
from benchmarks.measurement import PEER, TOLKA

_COLOURS = {TOLKA: "#1b6ca8", PEER: "#9aa0a6"}
_OTHER_COLOURS = ["#e08e0b", "#c0504d", "#5b9a68", "#a2569c"]


@click.command()
@click.argument("figures", type=options.FILE)
@click.argument("output", type=click.Path(path_type=Path))
def chart(figures: Path, output: Path) -> None:
    """Draw each engine's speed over CTranslate2's, as an SVG or PNG file."""
    from matplotlib import pyplot

    report = json.loads(figures.read_bytes())
    engines = list(dict.fromkeys(engine for rows in report.values() for engine in rows))
    others = [engine for engine in engines if engine not in _COLOURS]
    colours = _COLOURS | dict(zip(others, _OTHER_COLOURS, strict=False))
    pyplot.rcParams["svg.fonttype"] = "none"
    figure, axes = pyplot.subplots(figsize=(7, 6), layout="constrained")
    position, centres, legend = 0, [], {}
    for rows in report.values():
        centres.append(position + (len(rows) - 1) / 2)
        for engine, row in rows.items():
            ratio = row["speed"] / rows[PEER]["speed"]
            legend[engine] = axes.barh(position, ratio, 0.9, color=colours[engine])
            axes.bar_label(legend[engine], fmt="%.2f", padding=3, fontsize=8)
            position += 1
        position += 1
    axes.set_yticks(centres, list(report))
    axes.invert_yaxis()
    axes.set_xlabel("Speed over CTranslate2")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(list(legend.values()), list(legend), frameon=False)
    figure.savefig(output)
