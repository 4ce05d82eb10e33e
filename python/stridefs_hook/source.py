"""What the samples of a dataset read on one mount: guessed, checked, and failing that learned."""

from __future__ import annotations

import bisect
import sys
import weakref
from collections import Counter
from typing import Any, Callable, Generic, Sequence, Tuple, TypeVar

from .columns import Column, Learned, Paths, Rows, overlap
from .fit import Evidence, fit_paths, fit_rows, widened
from .guess import guess_columns
from .mount import MAX_SPANS, NO_SPAN, Mount, Span
from .tables import Table, attributes, find_tables

T = TypeVar("T")

_EVIDENCE_NEEDED = 16
_EVIDENCE_FITTED = 128


class Notes(Generic[T]):
    """Values kept for as long as an object lives, leaving no trace on it."""

    def __init__(self) -> None:
        self._values: dict[tuple[int, Any], T] = {}

    def get(self, owner: Any, topic: Any, make: Callable[[], T]) -> T:
        key = id(owner), topic
        if key not in self._values:
            value = make()
            try:
                weakref.finalize(owner, lambda: self._values.pop(key, None))
            except TypeError:
                return value
            self._values[key] = value
        return self._values[key]


class Part:
    """A dataset that loads samples itself. It is remembered from one epoch to the next."""

    def __init__(self, length: int) -> None:
        self.length = length
        self.tables: dict[str, Table] = {}
        self.columns: list[Column] = []  # those that this epoch's order is made from
        self._learned: list[Learned] = []
        self._seen: bytearray | None = None  # while learning: the indices that have been watched
        self._may_learn = True
        self._evidence: Evidence = []
        self._shared: set[Span] = set()
        self._idle_samples = 0
        self._reviews = 0

    def begin_epoch(self, mount: Mount, dataset: Any) -> None:
        self.tables = find_tables(dataset, self.length)
        if not self.columns and not self._reviews:
            self.columns += guess_columns(mount, dataset, self.tables, self.length)
        rules = [column for column in self.columns if isinstance(column, Rows)
                 or isinstance(column, Paths) and column.table in self.tables]
        self.columns = [*rules, *self._learned][:MAX_SPANS]

    def is_curious(self) -> bool:
        return self._seen is not None or not self._reviews and self._idle_samples < 256

    def wants_to_watch(self, index: int) -> bool:
        return self.is_curious() and (self._seen is None or not self._seen[index])

    def note(self, index: int, spans: list[Span]) -> None:
        if spans:
            self._evidence.append((index, spans))
        else:
            self._idle_samples += 1

    def review(self, mount: Mount, epoch_ends: bool) -> bool:
        """Holds the columns against what has been noted. Tells whether they changed."""
        if len(self._evidence) < (1 if epoch_ends and self._reviews else _EVIDENCE_NEEDED):
            return False
        before, evidence, self._evidence = self.columns, self._evidence, []
        conclusive = len(evidence) >= _EVIDENCE_NEEDED
        if conclusive:
            self._shared = _read_by_most(evidence)
        evidence = [(index, [span for span in spans if span not in self._shared])
                    for index, spans in evidence]
        self.columns, rest = [], evidence
        for column in before:
            if not conclusive or self._holds(mount, column, evidence):
                if conclusive and isinstance(column, Rows):
                    column = widened(column, evidence)
                self.columns.append(column)
                rest = self._unexplained(mount, column, rest)
            elif isinstance(column, Learned):  # the dataset picks files at random
                self._learned.remove(column)
                self._may_learn, self._seen = False, None

        self._reviews += 1
        if conclusive and (self.columns != before or self._reviews & (self._reviews - 1) == 0):
            rest = self._fit(mount, rest)
        if conclusive and self._may_learn and self._seen is None and _is_mostly_unexplained(rest):
            self._seen = bytearray(self.length)
        if self._seen is not None:
            self._learn(self._seen, rest)
        return self.columns != before

    def _holds(self, mount: Mount, column: Column, evidence: Evidence) -> bool:
        expected = column.spans(mount, self.tables, [index for index, _ in evidence])
        verdicts = [any(overlap(span, seen) for seen in spans)
                    for span, (_, spans) in zip(expected, evidence) if span != NO_SPAN]
        return 2 * sum(verdicts) >= len(verdicts)

    def _unexplained(self, mount: Mount, column: Column, evidence: Evidence) -> Evidence:
        expected = column.spans(mount, self.tables, [index for index, _ in evidence])
        return [(index, [seen for seen in spans if not overlap(span, seen)])
                for span, (index, spans) in zip(expected, evidence)]

    def _fit(self, mount: Mount, rest: Evidence) -> Evidence:
        while _is_mostly_unexplained(rest) and len(self.columns) < MAX_SPANS:
            recent = rest[-_EVIDENCE_FITTED:]
            column = fit_rows(recent) or fit_paths(mount, self.tables, recent)
            if column is None or column in self.columns:
                break
            self.columns.append(column)
            rest = self._unexplained(mount, column, rest)
        return rest

    def _learn(self, seen: bytearray, rest: Evidence) -> None:
        for index, spans in rest:
            if not seen[index]:
                seen[index] = 1
                self._learned += [Learned(self.length) for _ in spans[len(self._learned):]]
                for column, span in zip(self._learned, spans):
                    column.note(index, span)


def _read_by_most(evidence: Evidence) -> set[Span]:
    """A file of labels, say. It stays cached, and announced for each sample would fill the plan."""
    counts = Counter(span for spans in dict(evidence).values() for span in spans)
    return {span for span, count in counts.items() if 2 * count > len(evidence)}


def _is_mostly_unexplained(rest: Evidence) -> bool:
    return 2 * sum(bool(spans) for _, spans in rest) > len(rest)


Route = Callable[[int], Tuple[Part, int]]

_parts: Notes[Part] = Notes()


class Source:
    """A loader's dataset for one epoch, seen through Subset, ConcatDataset and wrappers."""

    def __init__(self, mount: Mount, dataset: Any) -> None:
        self.mount = mount
        self.datasets: list[Any] = []
        self.parts: dict[Part, Any] = {}  # each with its dataset
        self.length = len(dataset)
        self._route = self._route_into(dataset)

    def _route_into(self, dataset: Any) -> Route:
        data: Any = sys.modules["torch.utils.data"]
        outer = list(map(id, self.datasets))
        self.datasets.append(dataset)
        if isinstance(dataset, data.Subset):
            inner, indices = self._route_into(dataset.dataset), dataset.indices
            return lambda index: inner(int(indices[index]))
        if isinstance(dataset, data.ConcatDataset):
            routes = [self._route_into(member) for member in dataset.datasets]
            starts = [0, *dataset.cumulative_sizes[:-1]]

            def into_member(index: int) -> tuple[Part, int]:
                member = bisect.bisect_right(starts, index) - 1
                return routes[member](index - starts[member])
            return into_member

        length = len(dataset)
        wrapped = [value for value in attributes(dataset).values()
                   if isinstance(value, data.Dataset) and id(value) not in outer
                   and hasattr(value, "__len__") and len(value) == length]
        if len(wrapped) == 1:
            return self._route_into(wrapped[0])
        part = _parts.get(dataset, (self.mount.folder, length), lambda: Part(length))
        if part not in self.parts:
            part.begin_epoch(self.mount, dataset)
            self.parts[part] = dataset
        return lambda index: (part, index % length)

    def locate(self, index: int) -> tuple[Part, int]:
        return self._route(index % self.length)

    def by_part(self, indices: Sequence[int]) -> dict[Part, tuple[list[int], list[int]]]:
        """For each part, the places in `indices` that lead to it, and its own indices there."""
        groups: dict[Part, tuple[list[int], list[int]]] = {}
        for place, (part, index) in enumerate(map(self.locate, indices)):
            places, inner = groups.get(part) or groups.setdefault(part, ([], []))
            places.append(place)
            inner.append(index)
        return groups

    def width(self) -> int:
        return max(len(part.columns) for part in self.parts)

    def spans(self, indices: Sequence[int], width: int) -> list[Span]:
        """`width` spans for each index."""
        result = [NO_SPAN] * (len(indices) * width)
        for part, (places, inner) in self.by_part(indices).items():
            for slot, column in enumerate(part.columns[:width]):
                for place, span in zip(places, column.spans(self.mount, part.tables, inner)):
                    result[place * width + slot] = span
        return result
