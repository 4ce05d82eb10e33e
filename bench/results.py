"""Measurements and targets, their Markdown, and the file that collects them across runs."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

# The arithmetic of a case carries this through to its table, so no case has to test for it.
UNKNOWN = math.nan


@dataclass
class Run:
    """One contender's figures."""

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
    machine_was_busy: bool = False
    from_earlier_run: bool = False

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
    runs: list[Run]
    figures: list[Figure]
    title: str = ""
    conditions: str = ""


def number(value: float) -> str:
    """Three digits that count, and no exponent."""
    if math.isnan(value):
        return ""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{round(value, 4):.3g}"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Leaves out the columns that are empty."""
    shown = [column for column in range(len(header)) if any(row[column] for row in rows)]
    rule = ["---"] + ["--:"] * (len(header) - 1)
    return "".join(f"| {' | '.join(row[column] for column in shown)} |\n"
                   for row in [header, rule, *rows])


def _run_row(run: Run) -> list[str]:
    notes = [] if math.isnan(run.sampled_items) else [f"sampled: {run.sampled_items:,.0f} read"]
    notes += ["earlier run"] * run.from_earlier_run + ["busy machine"] * run.machine_was_busy
    notes += ["not run"] * math.isnan(run.seconds)
    return [run.label + (f" ({'; '.join(notes)})" if notes else ""),
            *map(number, [run.rate, run.seconds, run.first_batch_seconds, run.seeks, run.requests,
                          run.read_bytes / 1e6, run.resident_bytes / 1e6])]


def _figure_row(figure: Figure) -> list[str]:
    value = "not measured" if math.isnan(figure.value) else number(figure.value) + figure.unit
    target = figure.relation and f"{figure.relation} {number(figure.target)}{figure.unit}"
    return [figure.what, value, target, figure.verdict]


def markdown(name: str, outcome: Outcome) -> str:
    parts = [f"### {name}\n", f"{outcome.title}\n"]
    if outcome.runs:
        parts.append(table(["Contender", "Items/s", "Seconds", "First batch, s", "Seeks",
                            "Requests", "MB read", "Peak RSS, MB"],
                           [_run_row(run) for run in outcome.runs]))
    parts.append(table(["Figure", "Measured", "Target", "Verdict"],
                       [_figure_row(figure) for figure in outcome.figures]))
    return "\n".join(parts)


def summary(outcomes: dict[str, Outcome]) -> str:
    return table(["Case and figure", "Measured", "Target", "Verdict"],
                 [[f"`{name}`: {figure.what}", *_figure_row(figure)[1:]]
                  for name, outcome in outcomes.items()
                  for figure in outcome.figures if figure.relation])


def to_json(outcomes: dict[str, Outcome]) -> str:
    """Standard JSON, in which what is unknown is null."""
    plain = {name: asdict(outcome) for name, outcome in outcomes.items()}
    return json.dumps(json.loads(json.dumps(plain), parse_constant=lambda _: None), indent=1)


def load(path: Path) -> dict[str, Outcome]:
    def restore(fields: dict[str, Any]) -> dict[str, Any]:
        return {name: UNKNOWN if value is None else value for name, value in fields.items()}

    stored = json.loads(path.read_text(), object_hook=restore) if path.exists() else {}
    return {name: Outcome([Run(**run) for run in fields["runs"]],
                          [Figure(**figure) for figure in fields["figures"]],
                          fields["title"], fields["conditions"])
            for name, fields in stored.items()}


def merge(path: Path, name: str, outcome: Outcome) -> None:
    replacement = path.with_suffix(".new")
    replacement.write_text(to_json({**load(path), name: outcome}))
    replacement.replace(path)
