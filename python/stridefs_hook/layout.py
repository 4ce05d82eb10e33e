"""Where a dataset's samples lie in the image."""

from __future__ import annotations

import math
import os
import sys
from array import array
from collections import Counter
from typing import Any, Iterator, NamedTuple

from . import Options, Unforeseeable
from .columns import FirstFiles, Paths, Rows
from .dry_run import hidden_paths
from .guess import guess_columns
from .mount import Mount, Place
from .notes import Notes
from .part import Part
from .sandbox import Stalled
from .source import Source
from .tables import find_tables, named_paths, text_of

_CHUNK = 65536


class Layout(NamedTuple):
    folder: str  # of the mount
    on_disk: Any  # a tensor of the dataset's indices, by their place in the image
    sample_bytes: int
    sorted_by_class: bool


class _Survey:
    """It guesses afresh, since what a rank has seen so far must not decide the layout."""

    def __init__(self, mount: Mount, dataset: Any) -> None:
        self._mount, self._source = mount, Source(mount, dataset)
        self._tables = {part: find_tables(inner, part.length)
                        for part, inner in self._source.parts.items()}
        self._guesses = {part: guess_columns(mount, inner, self._tables[part], part.length)
                         for part, inner in self._source.parts.items()}
        self._paths = {part: column for part, columns in self._guesses.items()
                       for column in reversed(columns) if isinstance(column, Paths)}

    def _path_of(self, index: int) -> str:
        part, inner = self._source.locate(index)
        column = self._paths.get(part)
        return column.paths(self._tables[part], [inner])[0] if column else ""

    def fingerprint(self) -> list[str]:
        """It changes when a dataset shuffles its own list."""
        length = self._source.length
        return [str(length), *map(self._path_of, range(0, length, length // 16 + 1))]

    def _array_file(self, part: Part) -> Place | None:
        """The largest file that could hold the part's rows."""
        paths = named_paths(self._source.parts[part]) + [
            self._mount.path(rows.node) for rows in self._guesses[part] if isinstance(rows, Rows)]
        place = max(self._mount.places(paths), key=lambda place: place.size, default=None)
        return place if place and place.size >= part.length else None

    def _class_of(self, index: int) -> str:
        part, inner = self._source.locate(index)
        for name in "targets", "labels":
            if name in self._tables[part]:
                return text_of(self._tables[part][name](inner))
        return os.path.dirname(self._path_of(index))

    def _is_sorted_by_class(self, on_disk: Any) -> bool:
        """Whether neighbours on disk share a class far more often than chance has it."""
        pairs = [list(map(self._class_of, on_disk[at:at + 2].tolist()))
                 for at in range(0, len(on_disk) - 1, len(on_disk) // 256 + 1)]
        counts = Counter(first for first, _ in pairs)
        chance = sum((count / len(pairs)) ** 2 for count in counts.values())
        return sum(first == second for first, second in pairs) > len(pairs) * (1 + chance) / 2

    def _listed_places(self, files: dict[Part, Place | None]) -> Iterator[tuple[int, Place]]:
        for start in range(0, self._source.length, _CHUNK):
            chunk = range(start, min(start + _CHUNK, self._source.length))
            for part, (places, inner) in self._source.by_part(chunk).items():
                found = []
                if column := self._paths.get(part):
                    found = self._mount.places(column.paths(self._tables[part], inner))
                elif file := files.get(part):
                    found = [Place(file.node, file.image_offset + index * file.size // part.length,
                                   file.size // part.length) for index in inner]
                yield from zip((start + place for place in places), found)

    def _hidden_places(self, parts: list[Part], workers: int) -> Iterator[tuple[int, Place]]:
        for part in self._source.parts:
            if part in parts or part.first_files:
                part.ask_anew(self._mount)
        length = self._source.length
        for result in self._source.dry_run(range(length), workers).results(length, math.inf):
            self._source.note_first_files([result])
            yield result
        for part in parts:
            self._tables[part][FirstFiles.TABLE] = part.tables[FirstFiles.TABLE]

    def layout(self, workers: int) -> Layout:
        torch: Any = sys.modules["torch"]
        hidden = [part for part in self._source.parts if part not in self._paths]
        offsets, sizes = (array("q", [0]) * self._source.length for _ in range(2))
        files: dict[Part, Place | None] = {}
        try:
            for index, place in self._hidden_places(hidden, workers) if hidden else ():
                _, offsets[index], sizes[index] = place
        except Unforeseeable as error:
            files = {part: self._array_file(part) for part in hidden}
            if isinstance(error, Stalled) or not (self._paths or any(files.values())):
                raise
        for index, place in self._listed_places(files):
            _, offsets[index], sizes[index] = place
        self._paths.update({part: Paths(FirstFiles.TABLE) for part in hidden if part not in files})
        on_disk = torch.sort(torch.tensor(offsets, device="cpu"), stable=True).indices
        return Layout(self._mount.folder, on_disk, max(sum(sizes) // len(sizes), 1),
                      self._is_sorted_by_class(on_disk))


_known: Notes[dict[str, Any]] = Notes()


def _layout_on(mount: Mount, dataset: Any, workers: int) -> Layout | str:
    survey, known = _Survey(mount, dataset), _known.get(dataset, mount.folder, dict)
    if known.get("fingerprint") != (fingerprint := survey.fingerprint()):
        try:
            known["layout"] = survey.layout(workers)
        except Stalled:
            raise
        except Unforeseeable as error:
            known["layout"] = hidden_paths(error)
        known["fingerprint"] = fingerprint
    layout: Layout | str = known["layout"]
    return layout


def layout_of(dataset: Any, workers: int) -> Layout | str:
    """On the first mount that has it, or else why it cannot be had. Raises if that may change."""
    layout: Layout | str = ""
    for mount in map(Mount, Options.folders):
        with mount.connected():
            if isinstance(layout := _layout_on(mount, dataset, workers), Layout):
                break
    return layout
