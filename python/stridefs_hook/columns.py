"""A column is a rule that gives one of the things that each sample reads."""

from __future__ import annotations

import os
from array import array
from dataclasses import dataclass
from typing import Mapping, Sequence, Union

from .mount import NO_SPAN, WHOLE_FILE, Mount, Span
from .tables import Table, text_of


def overlap(one: Span, other: Span) -> bool:
    return one[0] == other[0] and one[2] < other[2] + other[1] and other[2] < one[2] + one[1]


def stem_of(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


@dataclass(frozen=True)
class Paths:
    """A whole file, whose name is built from a table's value."""

    table: str
    prefix: str = ""
    suffix: str = ""
    stem_only: bool = False
    digits: int = 0

    def paths(self, tables: Mapping[str, Table], indices: Sequence[int]) -> list[str]:
        texts = map(text_of, map(tables[self.table], indices))
        if self.stem_only:
            texts = map(stem_of, texts)
        return [self.prefix + text.zfill(self.digits) + self.suffix for text in texts]

    def spans(self, mount: Mount, tables: Mapping[str, Table],
              indices: Sequence[int]) -> list[Span]:
        return mount.files(self.paths(tables, indices))


@dataclass(frozen=True)
class Rows:
    """`length` bytes of one file, at `base` + `stride` * index."""

    node: int
    base: int
    stride: int
    length: int

    def spans(self, mount: Mount, tables: Mapping[str, Table],
              indices: Sequence[int]) -> list[Span]:
        length = min(self.length, WHOLE_FILE - 1)
        return [(self.node, length, max(self.base + self.stride * index, 0)) for index in indices]


class Learned:
    """Whatever each index was seen to read."""

    def __init__(self, length: int) -> None:
        self._nodes = array("I", [0]) * length
        self._lengths = array("I", [0]) * length
        self._offsets = array("Q", [0]) * length

    def note(self, index: int, span: Span) -> None:
        self._nodes[index], self._lengths[index], self._offsets[index] = span

    def spans(self, mount: Mount, tables: Mapping[str, Table],
              indices: Sequence[int]) -> list[Span]:
        return [(self._nodes[at], self._lengths[at], self._offsets[at]) for at in indices]


class FirstFiles:
    """What each index opened first in a dry run. Its paths are a table, for further files."""

    TABLE = "first file"

    def __init__(self, length: int) -> None:
        self._nodes = array("I", [0]) * length
        self.known = bytearray(length)

    def note(self, index: int, node: int) -> None:
        self._nodes[index], self.known[index] = node, 1

    def table(self, mount: Mount) -> Table:
        return lambda index: mount.path(self._nodes[index]) if self._nodes[index] else ""

    def spans(self, mount: Mount, tables: Mapping[str, Table],
              indices: Sequence[int]) -> list[Span]:
        return [(self._nodes[at], WHOLE_FILE, 0) if self._nodes[at] else NO_SPAN for at in indices]


Column = Union[Paths, Rows, Learned, FirstFiles]
