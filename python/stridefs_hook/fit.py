"""Finding a column that accounts for what some samples were seen to read."""

from __future__ import annotations

import itertools
import os
from collections import Counter
from mmap import PAGESIZE
from typing import Iterator, List, Mapping, Tuple

from .columns import Paths, Rows, overlap, stem_of
from .mount import WHOLE_FILE, Mount, Span
from .tables import Table, text_of

Evidence = List[Tuple[int, List[Span]]]  # an index, and what it read

_MAX_ATTEMPTS = 64


def templates(tables: Mapping[str, Table], index: int, path: str) -> Iterator[Paths]:
    """The ways in which one sample's path could have been built from one of its values."""
    for name, table in tables.items():
        value = text_of(table(index))
        for text in dict.fromkeys([value, stem_of(value)]):
            start = path.rfind(text) if text else -1
            while start >= 0:
                prefix, suffix = path[:start], path[start + len(text):]
                bare = prefix.rstrip("0") if text.isdigit() else prefix
                if bare != prefix or text.isdigit():
                    yield Paths(name, bare, suffix, text != value, len(prefix + text) - len(bare))
                if bare == prefix or text.isdigit():
                    yield Paths(name, prefix, suffix, text != value)
                start = path.rfind(text, 0, start + len(text) - 1)
                if start >= 0 and os.sep in path[start + len(text):]:
                    break


def fit_paths(mount: Mount, tables: Mapping[str, Table], evidence: Evidence) -> Paths | None:
    indices = [index for index, _ in evidence]
    candidates = dict.fromkeys(
        column for index, spans in evidence[-3:] for node, length, _ in spans
        if length == WHOLE_FILE for column in templates(tables, index, mount.path(node)))

    def score(column: Paths) -> int:
        expected = column.spans(mount, tables, indices)
        return len({span for span, (_, spans) in zip(expected, evidence) if span in spans})

    best = max(itertools.islice(candidates, _MAX_ATTEMPTS), key=score, default=None)
    return best if best and 2 * score(best) > len(evidence) else None


def _bounds(node: int, stride: int, points: list[tuple[int, Span]]) -> Rows:
    """Reads are rounded out to pages, and cut short where a neighbour left a page cached."""
    starts = sorted(offset - stride * index for index, (_, _, offset) in points)
    ends = sorted(offset + length - stride * index for index, (_, length, offset) in points)
    start, end = starts[len(points) * 7 // 10], ends[len(points) * 3 // 10]
    return Rows(node, start, stride, max(end - start, stride if stride < PAGESIZE else 1))


def widened(rows: Rows, evidence: Evidence) -> Rows:
    """The same rows, with what the reader or the kernel habitually reads around each."""
    points = [(index, span) for index, spans in evidence for span in spans if span[1] != WHOLE_FILE
              and overlap(span, (rows.node, rows.length, rows.base + rows.stride * index))]
    seen = _bounds(rows.node, rows.stride, points) if points else rows
    return seen if seen.length > rows.length + 2 * PAGESIZE else rows


def _slope(points: list[tuple[int, Span]]) -> float:
    mean = sum(index for index, _ in points) / len(points)
    return (sum((index - mean) * span[2] for index, span in points)
            / sum((index - mean) ** 2 for index, _ in points))


def fit_rows(evidence: Evidence) -> Rows | None:
    """Tries lines through a low and a high index, since labels and metadata are read too."""
    parts = sorted((index, span) for index, spans in evidence for span in spans
                   if span[1] != WHOLE_FILE)
    if not parts:
        return None
    node = Counter(span[0] for _, span in parts).most_common(1)[0][0]
    points = [point for point in parts if point[1][0] == node]
    best: list[tuple[int, Span]] = []
    for (low, first), (high, last) in itertools.product(points[:12], points[-12:]):
        if low < high and last[2] - first[2] >= high - low:
            stride = (last[2] - first[2]) / (high - low)
            near = [(index, span) for index, span in points
                    if abs(span[2] - first[2] - stride * (index - low)) <= 2 * PAGESIZE]
            best = max(best, near, key=len)
    if 2 * len({index for index, _ in best}) <= len(evidence):
        return None
    return _bounds(node, round(_slope(best)), best)
