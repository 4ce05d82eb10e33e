"""Publishes results in docs/performance.json, and makes the tables and pictures from that."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from . import results
from .results import FIGURE_HEADER, Figure, Outcome, Row, figure_cells, table
from .system import Failure, python_command, run

Groups = Mapping[str, Iterable[str]]

PUBLISHED = "docs/performance.json"
# The picture that a case has in docs/, and the details that pictures are drawn from.
PICTURES = {"cold": "headline.svg", "memory-share": "memory-share.svg"}
PICTURED_DETAILS = "data_bytes", "memory_share"
# The README's table: a description, the case and its figure, and the peer.
HEADLINES = [
    ("A trainer of 400 JPEGs a second on a hard disk that seeks 115, a quarter in memory",
     "fast-trainer", "`run`, busy", "busy"),
    ("10,000 JPEGs on a hard disk, which fit in memory",
     "cold", "against loose files", "loose files"),
    ("40,000 JPEGs on a hard disk, a quarter in memory",
     "shuffle-large", "against loose files", "loose files"),
    ("100,000 files of 10 KB on a hard disk, a quarter in memory",
     "shuffle-small", "against loose files", "loose files"),
    ("10,000 JPEGs in an object store", "s3-cold", "against s3fs", "s3fs"),
    ("10,000 JPEGs on network storage of 1 ms, a quarter in memory",
     "network", "117 KB files, a quarter in memory, against loose files", "loose files"),
    ("10,000 JPEGs on a fast local disk, decoded, a quarter in memory",
     "fast-storage", "against loose files", "loose files"),
    ("10,000 JPEGs that are in memory already", "warm", "against ext4", "loose files")]


def _fill(page: str, region: str, text: str) -> str:
    """Replaces what stands between <!-- REGION --> and <!-- end -->."""
    pattern = re.compile(rf"(<!-- {region} -->\n).*?(<!-- end -->)", re.DOTALL)
    filled, count = pattern.subn(lambda found: f"{found[1]}\n{text}\n{found[2]}", page)
    if count != 1:
        raise Failure(f"the page has {count} regions named {region}")
    return filled


def _headlines(outcomes: dict[str, Outcome]) -> str:
    rows = []
    for description, name, what, peer in HEADLINES:
        [figure] = [each for each in outcomes[name].figures if each.what == what]
        _, value, spread, *_ = figure_cells(figure, outcomes[name])
        rows.append([description, f"{value} {peer}" + ": **slower**" * (figure.value < 1), spread])
    return table(["A shuffled epoch under an unchanged `DataLoader`", "Median", "Spread"],
                 rows)


def _conditions(outcomes: dict[str, Outcome]) -> str:
    """Names the cases of all conditions but the most common."""
    cases: dict[str, list[str]] = {}
    for name, outcome in outcomes.items():
        cases.setdefault(outcome.conditions, []).append(f"`{name}`")
    *rare, common = sorted(cases, key=lambda conditions: len(cases[conditions]))
    lines = [f"- {', '.join(cases[each])}: {each}.\n" for each in rare]
    return "".join(lines) + f"- {'The other' if rare else 'All'} cases: {common}.\n"


def _figures(outcomes: dict[str, Outcome], names: Iterable[str]) -> str:
    return table(["Case", *FIGURE_HEADER], text_columns=2, rows=[
        [f"`{name}`: {outcomes[name].title}" * (number == 0), *figure_cells(figure, outcomes[name])]
        for name in names if name in outcomes
        for number, figure in enumerate(outcomes[name].figures)])


def pages(root: Path, groups: Groups) -> dict[Path, str]:
    """The text that each page should have, given the published results."""
    outcomes = results.load(root / PUBLISHED)
    readme, performance = root / "README.md", root / "docs/performance.md"
    text = _fill(performance.read_text(), "conditions", _conditions(outcomes))
    for group, names in groups.items():
        text = _fill(text, group, _figures(outcomes, names))
    return {performance: text, readme: _fill(readme.read_text(), "speed", _headlines(outcomes))}


def _brief(value: Any) -> Any:
    """Plain data, with five digits to a number, and without defaults or most details."""
    if isinstance(value, Row | Figure):
        items = ((each, _brief(getattr(value, each.name))) for each in fields(value))
        return {each.name: item for each, item in items
                if item not in ({}, _brief(each.default))}
    if isinstance(value, dict):
        return {name: value[name] for name in PICTURED_DETAILS if name in value}
    if isinstance(value, list):
        return list(map(_brief, value))
    if isinstance(value, float):
        return None if math.isnan(value) else float(f"{value:.5g}")
    return value


def _entry(name: str, outcome: Outcome) -> str:
    """A line for each row and figure, so that a change can be read."""
    rows, figures = (",".join(f"\n  {json.dumps(item)}" for item in _brief(items))
                     for items in (outcome.rows, outcome.figures))
    return (f'"{name}": {{\n "title": {json.dumps(outcome.title)},\n'
            f' "conditions": {json.dumps(outcome.conditions)},\n'
            f' "rows": [{rows}],\n "figures": [{figures}]}}')


def publish(fresh: dict[str, Outcome], root: Path, groups: Groups) -> None:
    """The cases that are not in `fresh` keep their figures."""
    outcomes = results.load(root / PUBLISHED) | fresh
    entries = [_entry(name, outcomes[name])
               for names in groups.values() for name in names if name in outcomes]
    (root / PUBLISHED).write_text("{\n" + ",\n".join(entries) + "\n}\n")
    for path, text in pages(root, groups).items():
        path.write_text(text)
    for name in fresh.keys() & PICTURES.keys():
        run(*python_command("plots", name, root / PUBLISHED, root / "docs" / PICTURES[name]))
