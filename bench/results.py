"""Measurements and targets, their medians over runs, their Markdown, and the file that keeps them.

A run is one pass over a case, in which each contender is measured once. Ratios are taken within a
run, and only then is the median taken.
"""

import json
import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal, TypeVar

# The arithmetic of a case carries this through to its table, so no case has to test for it.
UNKNOWN = math.nan

T = TypeVar("T")


@dataclass
class Row:
    """What one contender did."""

    label: str
    items: float = UNKNOWN
    seconds: float = UNKNOWN  # for all the items: projected if only `sampled_items` were read
    sampled_items: float = UNKNOWN
    first_batch_seconds: float = UNKNOWN
    seeks: float = UNKNOWN
    requests: float = UNKNOWN
    read_bytes: float = UNKNOWN
    resident_bytes: float = UNKNOWN
    details: dict[str, Any] = field(default_factory=dict)
    is_peer: bool = False
    machine_was_busy: bool = False
    rates: list[float] = field(default_factory=list)  # of each run, if this is the median one

    @property
    def rate(self) -> float:
        return self.items / self.seconds

    def detail(self, name: str) -> float:
        return float(self.details.get(name, UNKNOWN))


@dataclass
class Figure:
    """A figure that a case derives, with its target if it has one."""

    what: str
    value: float
    unit: str = "x"
    relation: Literal["at least", "at most", ""] = ""
    target: float = UNKNOWN
    excused: bool = False  # the target has an alternative, which was met
    values: list[float] = field(default_factory=list)  # of each run, if `value` is their median

    @property
    def verdict(self) -> str:
        if not self.relation or math.isnan(self.value):
            return ""
        if self.value >= self.target if self.relation == "at least" else self.value <= self.target:
            return "met"
        return "other target met" if self.excused else "**missed**"


def at_least(target: float, what: str, value: float, unit: str = "x") -> Figure:
    return Figure(what, value, unit, "at least", target)


def at_most(target: float, what: str, value: float, unit: str = "x") -> Figure:
    return Figure(what, value, unit, "at most", target)


@dataclass
class Outcome:
    rows: list[Row]
    figures: list[Figure]
    title: str = ""
    conditions: str = ""


def _middle(runs: Sequence[T], value: Callable[[T], float]) -> tuple[T, list[float]]:
    """The run with the median value, the lower of two, and all the values that are known."""
    known = [run for run in runs if not math.isnan(value(run))]
    return (sorted(known, key=value)[(len(known) - 1) // 2] if known else runs[0],
            [value(run) for run in known])


def median(runs: Sequence[Outcome]) -> Outcome:
    """Each row is that of the contender's median run, so its columns belong together."""
    outcome = Outcome([], [])
    for rows in zip(*(run.rows for run in runs), strict=True):
        row, rates = _middle(rows, attrgetter("rate"))
        outcome.rows.append(replace(row, rates=rates,
                                    machine_was_busy=any(each.machine_was_busy for each in rows)))
    for figures in zip(*(run.figures for run in runs), strict=True):
        figure, values = _middle(figures, attrgetter("value"))
        outcome.figures.append(replace(figure, value=statistics.median(values or [UNKNOWN]),
                                       values=values))
    return outcome


def against_baseline(ours: Outcome, baseline: Outcome) -> Outcome:
    """Takes one run of each build, and gives the other build's rows and figures, and our lead."""
    pairs = [pair for pair in zip(ours.rows, baseline.rows, strict=True) if not pair[0].is_peer]
    return Outcome([theirs for _, theirs in pairs], [
        *(Figure(f"{row.label}, against the baseline", row.rate / theirs.rate)
          for row, theirs in pairs),
        *(replace(figure, what=f"the baseline: {figure.what}") for figure in baseline.figures)])


def number(value: float) -> str:
    """Three digits that count, and no exponent."""
    if math.isnan(value):
        return ""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{round(value, 4):.3g}"


def table(header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int = 1) -> str:
    """Leaves out the columns that are empty."""
    shown = [column for column in range(len(header)) if any(row[column] for row in rows)]
    rule = ["---"] * text_columns + ["--:"] * (len(header) - text_columns)
    return "".join(f"| {' | '.join(row[column] for column in shown)} |\n"
                   for row in [header, rule, *rows])


def _spread(values: list[float]) -> str:
    if len(values) > 1:
        return f"{number(min(values))} to {number(max(values))} in {len(values)} runs"
    return "single run" if values else ""


def _row_cells(row: Row) -> list[str]:
    notes = [] if math.isnan(row.sampled_items) else [f"sampled: {row.sampled_items:,.0f} read"]
    notes += ["busy machine"] * row.machine_was_busy + ["not run"] * math.isnan(row.seconds)
    return [row.label + (f" ({'; '.join(notes)})" if notes else ""), number(row.rate),
            _spread(row.rates), *map(number, [row.seconds, row.first_batch_seconds, row.seeks,
                                              row.requests, row.read_bytes / 1e6,
                                              row.resident_bytes / 1e6])]


def _figure_cells(figure: Figure, outcome: Outcome) -> list[str]:
    value = "not measured" if math.isnan(figure.value) else number(figure.value) + figure.unit
    was_busy = bool(figure.values) and any(row.machine_was_busy for row in outcome.rows)
    target = figure.relation and f"{figure.relation} {number(figure.target)}{figure.unit}"
    return [figure.what, value, _spread(figure.values) + ", busy machine" * was_busy, target,
            figure.verdict]


def markdown(name: str, outcome: Outcome) -> str:
    parts = [f"### {name}\n", f"{outcome.title} {outcome.conditions}".rstrip() + "\n"]
    if outcome.rows:
        parts.append(table(["Contender", "Items/s", "Spread", "Seconds", "First batch, s", "Seeks",
                            "Requests", "MB read", "Peak RSS, MB"],
                           [_row_cells(row) for row in outcome.rows]))
    parts.append(table(["Figure", "Median", "Spread", "Target", "Verdict"],
                       [_figure_cells(each, outcome) for each in outcome.figures]))
    return "\n".join(parts)


def to_json(outcomes: dict[str, Outcome]) -> str:
    """Standard JSON, in which what is unknown is null."""
    plain = {name: asdict(outcome) for name, outcome in outcomes.items()}
    return json.dumps(json.loads(json.dumps(plain), parse_constant=lambda _: None), indent=1)


def load(path: Path) -> dict[str, Outcome]:
    def restore(fields: dict[str, Any]) -> dict[str, Any]:
        return {name: UNKNOWN if value is None else value for name, value in fields.items()}

    stored = json.loads(path.read_text(), object_hook=restore) if path.exists() else {}
    return {name: Outcome([Row(**row) for row in fields["rows"]],
                          [Figure(**figure) for figure in fields["figures"]],
                          fields["title"], fields["conditions"])
            for name, fields in stored.items()}


def merge(path: Path, name: str, outcome: Outcome) -> None:
    replacement = path.with_suffix(".new")
    replacement.write_text(to_json({**load(path), name: outcome}))
    replacement.replace(path)
