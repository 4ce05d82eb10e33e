"""usage: plots cold|memory-share RESULTS PICTURE"""

import math
import sys
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from ..results import Row, load, number
from ..storage import STREAMING_BYTES_PER_SECOND

OURS, PEER, LOOSE, INK = "#0b6bcb", "#a9b1ba", "#c9772b", "#30363d"
# Text stays text and identifiers are fixed, so the files are small and their changes readable.
STYLE = {"svg.fonttype": "none", "svg.hashsalt": "stridefs", "font.size": 10, "text.color": INK,
         "axes.spines.top": False, "axes.spines.right": False, "axes.titlelocation": "left",
         "axes.titlesize": 11}


def streaming_rate(row: Row) -> float:
    return STREAMING_BYTES_PER_SECOND * row.items / row.detail("data_bytes")


def plain_name(row: Row) -> str:
    return row.label.split(",")[0].replace("`", "")


def rate_label(row: Row) -> str:
    runs = len(row.rates)
    return f"files a second ({f'median and spread of {runs} runs' if runs > 1 else 'single run'})"


def spread(rows: list[Row]) -> list[list[float]] | None:
    """How far the runs lie below and above each row."""
    if len(rows[0].rates) < 2:
        return None
    return [[abs(end(row.rates) - row.rate) for row in rows] for end in (min, max)]


def headline(axes: Any, rows: list[Row]) -> None:
    rows = sorted((row for row in rows if not math.isnan(row.rate)), key=lambda row: row.rate)
    bars = axes.barh([plain_name(row) for row in rows], [row.rate for row in rows], height=0.65,
                     xerr=spread(rows), ecolor=INK,
                     color=[OURS if plain_name(row) == "stridefs" else PEER for row in rows])
    axes.bar_label(bars, [number(row.rate) for row in rows], padding=4,
                   bbox={"color": "white", "pad": 0})
    limit = streaming_rate(rows[0])
    axes.axvline(limit, color=INK, linestyle=":", linewidth=1)
    axes.text(limit, 0, "the disk's streaming rate  ", ha="right", va="center")
    axes.set(xlim=(0, limit * 1.1), xlabel=rate_label(rows[0]))
    axes.tick_params(axis="y", length=0)
    axes.figure.suptitle("A cold shuffled PyTorch epoch of 117 KB JPEGs, on a modelled hard disk")


def memory_share(axes: Any, rows: list[Row]) -> None:
    loose, *others = rows
    for name in dict.fromkeys(map(plain_name, others)):
        line = [row for row in others if plain_name(row) == name]
        axes.errorbar([100 * row.detail("memory_share") for row in line],
                      [row.rate for row in line], spread(line), marker="o", label=name,
                      color=OURS if name == "stridefs" else PEER)
    axes.axhline(loose.rate, color=LOOSE, label=plain_name(loose))
    axes.axhline(streaming_rate(others[0]), color=INK, linestyle=":", linewidth=1,
                 label="the disk's streaming rate")
    axes.set(yscale="log", xlabel="memory, % of the data", ylabel=rate_label(loose), xlim=(0, None))
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    axes.figure.suptitle("A cold shuffled epoch of 100,000 files of 10 KB, on a modelled hard disk")


def main(case: str, results_file: str, picture: str) -> None:
    outcome = load(Path(results_file))[case]
    draw, height = {"cold": (headline, 2.9), "memory-share": (memory_share, 3.8)}[case]
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(8, height), layout="constrained")
        draw(figure.subplots(), outcome.rows)
        figure.savefig(picture, metadata={"Date": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
