"""usage: plots headline|memory-share RESULTS PICTURE"""

import math
import sys
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from ..results import Run, load, number
from ..storage import STREAMING_BYTES_PER_SECOND

OURS, PEER, LOOSE, INK = "#0b6bcb", "#a9b1ba", "#c9772b", "#30363d"
# Text stays text and identifiers are fixed, so the files are small and their changes readable.
STYLE = {"svg.fonttype": "none", "svg.hashsalt": "stridefs", "font.size": 10, "text.color": INK,
         "axes.spines.top": False, "axes.spines.right": False, "axes.titlelocation": "left",
         "axes.titlesize": 11}


def streaming_rate(run: Run) -> float:
    return STREAMING_BYTES_PER_SECOND * run.items / run.detail("data_bytes")


def plain_name(run: Run) -> str:
    return run.label.split(",")[0].replace("`", "")


def headline(axes: Any, runs: list[Run]) -> None:
    runs = sorted((run for run in runs if not math.isnan(run.rate)), key=lambda run: run.rate)
    bars = axes.barh([plain_name(run) for run in runs], [run.rate for run in runs], height=0.65,
                     color=[OURS if plain_name(run) == "stridefs" else PEER for run in runs])
    axes.bar_label(bars, [number(run.rate) for run in runs], padding=4,
                   bbox={"color": "white", "pad": 0})
    limit = streaming_rate(runs[0])
    axes.axvline(limit, color=INK, linestyle=":", linewidth=1)
    axes.text(limit, 0, "the disk's streaming rate  ", ha="right", va="center")
    axes.set(xlim=(0, limit * 1.1), xlabel="files a second")
    axes.tick_params(axis="y", length=0)
    axes.figure.suptitle("A cold shuffled PyTorch epoch of 117 KB JPEGs, on a modelled hard disk")


def memory_share(axes: Any, runs: list[Run]) -> None:
    loose, *others = runs
    for name in dict.fromkeys(map(plain_name, others)):
        line = [run for run in others if plain_name(run) == name]
        axes.plot([100 * run.detail("memory_share") for run in line], [run.rate for run in line],
                  marker="o", label=name, color=OURS if name == "stridefs" else PEER)
    axes.axhline(loose.rate, color=LOOSE, label=plain_name(loose))
    axes.axhline(streaming_rate(others[0]), color=INK, linestyle=":", linewidth=1,
                 label="the disk's streaming rate")
    axes.set(yscale="log", xlabel="memory, % of the data", ylabel="files a second", xlim=(0, None))
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    axes.figure.suptitle("A cold shuffled epoch of 100,000 files of 10 KB, on a modelled hard disk")


def main(kind: str, results_file: str, picture: str) -> None:
    (outcome,) = load(Path(results_file)).values()
    draw, height = {"headline": (headline, 2.9), "memory-share": (memory_share, 3.8)}[kind]
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(8, height), layout="constrained")
        draw(figure.subplots(), outcome.runs)
        figure.savefig(picture, metadata={"Date": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
