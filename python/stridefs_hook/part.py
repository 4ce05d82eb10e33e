"""What the samples of a dataset read on one mount: guessed or asked, checked, or else learned."""

from __future__ import annotations

from collections import Counter
from typing import Any

from .columns import Column, FirstFiles, Learned, Paths, Rows, overlap
from .fit import Evidence, fit_paths, fit_rows, widened
from .guess import guess_columns
from .mount import MAX_SPANS, NO_SPAN, Mount, Span
from .tables import Table, find_tables

_EVIDENCE_NEEDED = 16
_EVIDENCE_FITTED = 128


class Part:
    """A dataset that loads samples itself. It is remembered from one epoch to the next."""

    def __init__(self, length: int) -> None:
        self.length = length
        self.tables: dict[str, Table] = {}
        self.columns: list[Column] = []  # those that this epoch's order is made from
        self.first_files: FirstFiles | None = None  # for a dry run to fill in
        self.trouble = ""  # why its reads are not foreseen, for the user
        self.is_inferred = False  # the mount has been seen to work out its order unaided
        self._may_ask = True
        self._first_files_are_old = self._changes_by_epoch = False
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
        self._first_files_are_old = self.first_files is not None
        if self.first_files:
            self.tables[FirstFiles.TABLE] = self.first_files.table(mount)
        self._keep_rules()
        # An order with gaps would keep the mount from seeking the whole one.
        if not (self.is_inferred and self._seen and self._seen.count(0) > self.length // 20):
            self.columns = [*self.columns, *self._learned][:MAX_SPANS]
        if self._may_ask and (self._changes_by_epoch or not self._has_files()):
            self.ask_anew(mount)

    def _has_files(self) -> bool:
        """Rows may be only the labels."""
        return any(isinstance(column, (Paths, FirstFiles)) for column in self.columns)

    def _keep_rules(self) -> None:
        self.columns = [column for column in self.columns
                        if isinstance(column, Rows) or column is self.first_files
                        or isinstance(column, Paths) and column.table in self.tables]

    def ask_anew(self, mount: Mount) -> None:
        self.first_files, self._first_files_are_old = FirstFiles(self.length), False
        self.tables[FirstFiles.TABLE] = self.first_files.table(mount)
        self._keep_rules()
        self.columns = [self.first_files, *self.columns][:MAX_SPANS]

    def stop_asking(self, trouble: str) -> None:
        self.first_files, self._may_ask, self.trouble = None, False, trouble
        self.tables.pop(FirstFiles.TABLE, None)
        self._keep_rules()

    def awaits_dry_run(self, index: int) -> bool:
        return self.first_files is not None and not self.first_files.known[index]

    def is_curious(self) -> bool:
        return self._seen is not None or not self._reviews and self._idle_samples < 256

    def wants_to_watch(self, index: int) -> bool:
        return self.is_curious() and (self._seen is None or not self._seen[index])

    def note(self, index: int, spans: list[Span]) -> None:
        if self.awaits_dry_run(index):
            return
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
        if self.first_files and self.first_files not in self.columns:
            if self._first_files_are_old:
                self._changes_by_epoch = True
                self.ask_anew(mount)
                return True
            self.stop_asking("its workers read other files than the dataset does when run ahead")
        if conclusive and (self.columns != before or self._reviews & (self._reviews - 1) == 0):
            rest = self._fit(mount, rest)
        if conclusive and self._seen is None and _is_mostly_unexplained(rest):
            if self._may_ask and not self._has_files():
                self.ask_anew(mount)
            elif self._may_learn:
                self._seen = bytearray(self.length)
                self.trouble = self.trouble or "what its samples read follows from no rule"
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
