"""Fills the performance page's tables and pictures from a results file."""

import re
import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from . import results
from .results import Outcome
from .system import Failure, python_command, run

# The case that each picture is drawn from, and the picture's caption.
PICTURES = {"cold": ("headline", "Files a second in a cold shuffled epoch"),
            "memory-share": ("memory-share", "Speed against the share of the data in memory")}


def fill(page: str, region: str, text: str) -> str:
    """Replaces what stands between <!-- REGION --> and <!-- end -->."""
    pattern = re.compile(rf"(<!-- {region} -->\n).*?(<!-- end -->)", re.DOTALL)
    filled, count = pattern.subn(lambda found: f"{found[1]}\n{text}\n{found[2]}", page)
    if count != 1:
        raise Failure(f"the page has {count} regions named {region}")
    return filled


def _publishable(stored: dict[str, Outcome], names: Iterable[str]) -> dict[str, Outcome]:
    outcomes = {}
    for name in names:
        if name not in stored:
            print(f"{name} is left out: it has not been run", file=sys.stderr)
        elif any(each.machine_was_busy for each in stored[name].runs):
            print(f"{name} is left out: the machine was busy", file=sys.stderr)
        else:
            outcomes[name] = stored[name]
    return outcomes


def _section(name: str, outcome: Outcome, docs: Path) -> str:
    text = results.markdown(name, outcome)
    if name not in PICTURES:
        return text
    picture, caption = PICTURES[name]
    with tempfile.TemporaryDirectory() as scratch:
        results.merge(Path(scratch, "results.json"), name, outcome)
        run(*python_command("plots", picture, f"{scratch}/results.json", docs / f"{picture}.svg"))
    return f"{text}\n![{caption}]({picture}.svg)\n"


def write_report(results_file: Path, groups: Mapping[str, Iterable[str]], docs: Path) -> None:
    outcomes = _publishable(results.load(results_file),
                            [name for names in groups.values() for name in names])
    if not outcomes:
        raise Failure(f"{results_file} holds no results from a quiet machine")
    page = (docs / "performance.md").read_text()
    conditions = "; ".join(sorted({outcome.conditions for outcome in outcomes.values()}))
    page = fill(page, "targets", f"Measured on {conditions}.\n\n{results.summary(outcomes)}")
    for group, names in groups.items():
        page = fill(page, group, "\n".join(_section(name, outcomes[name], docs)
                                           for name in names if name in outcomes))
    (docs / "performance.md").write_text(page)
