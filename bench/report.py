"""Publishes results in docs/performance.json, and makes the tables and pictures from that."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from . import results
from .results import Figure, Outcome, Row, number, table
from .system import Failure, python_command, run
from .tables import TABLES, Table

Groups = Mapping[str, Iterable[str]]

PUBLISHED = "docs/performance.json"
# The picture that a case has in docs/, and the details that pictures are drawn from.
PICTURES = {"cold": "headline.svg", "memory-share": "memory-share.svg"}
PICTURED_DETAILS = "data_bytes", "memory_share"


def _fill(page: str, region: str, text: str) -> str:
    """Replaces what stands between <!-- REGION --> and <!-- end -->."""
    pattern = re.compile(rf"(<!-- {region} -->\n).*?(<!-- end -->)", re.DOTALL)
    filled, count = pattern.subn(lambda found: f"{found[1]}\n{text}\n{found[2]}", page)
    if count != 1:
        raise Failure(f"the page has {count} regions named {region}")
    return filled


def _figure(outcome: Outcome, what: str) -> str:
    """The median, and the lowest and highest of the runs unless they are the same."""
    [figure] = [each for each in outcome.figures if each.what == what]
    low, high = (number(end(figure.values or [figure.value])) for end in (min, max))
    notes = [f"{low}–{high}"] * (low != high) + ["single run"] * (len(figure.values) == 1)
    notes += ["busy machine"] * any(row.machine_was_busy for row in outcome.rows)
    return number(figure.value) + figure.unit + f" ({', '.join(notes)})" * bool(notes)


def _table(template: Table, outcomes: dict[str, Outcome]) -> str:
    def look_up(found: re.Match[str]) -> str:
        return _figure(outcomes[found[1]], found[2])

    header, *rows = ([re.sub(r"{([\w-]+): (.*?)}", look_up, cell) for cell in row]
                     for row in template)
    return table(header, rows, text_columns=len(header))


def pages(root: Path) -> dict[Path, str]:
    """The text that each page should have, given the published results."""
    outcomes, texts = results.load(root / PUBLISHED), {}
    for page, tables in TABLES.items():
        text = (root / page).read_text()
        for region, template in tables.items():
            text = _fill(text, region, _table(template, outcomes))
        texts[root / page] = text
    return texts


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
    for path, text in pages(root).items():
        path.write_text(text)
    for name in fresh.keys() & PICTURES.keys():
        run(*python_command("plots", name, root / PUBLISHED, root / "docs" / PICTURES[name]))
