"""Where a dataset's samples lie in the image."""

from __future__ import annotations

import math
import os
import sys
from array import array
from collections import Counter
from typing import Any, NamedTuple

from . import Options, Unforeseeable
from .columns import FirstFiles, Paths
from .guess import guess_columns
from .mount import Mount
from .notes import Notes
from .part import Part
from .source import Source
from .tables import attributes, named_paths, text_of

_CHUNK = 65536


class Layout(NamedTuple):
    folder: str  # of the mount
    on_disk: Any  # a tensor of the dataset's indices, by their place in the image
    sample_bytes: int
    sorted_by_class: bool


def _paths_of(source: Source, part: Part) -> Paths | None:
    """Guessed afresh, since what a rank has seen so far must not decide the layout."""
    columns = guess_columns(source.mount, source.parts[part], part.tables, part.length)
    return next((column for column in columns if isinstance(column, Paths)), None)


def _array_file(source: Source, part: Part) -> tuple[int, int] | None:
    """The offset in the image and the size of the largest file that could hold the part's rows."""
    dataset = source.parts[part]
    rows = guess_columns(source.mount, dataset, part.tables, part.length)
    paths = named_paths(dataset) + [source.mount.path(column.node) for column in rows
                                    if not isinstance(column, Paths)]
    place = max(source.mount.places(paths), key=lambda place: place.size, default=None)
    return (place.image_offset, place.size) if place and place.size >= part.length else None


def _class_of(source: Source, paths: dict[Part, Paths | None], index: int) -> str:
    part, inner = source.locate(index)
    known, column = attributes(source.parts[part]), paths[part]
    name = next((name for name in ("targets", "labels") if name in known and name in part.tables),
                None)
    if name:
        return text_of(part.tables[name](inner))
    return os.path.dirname(column.paths(part.tables, [inner])[0]) if column else ""


def _is_sorted_by_class(source: Source, paths: dict[Part, Paths | None], on_disk: Any) -> bool:
    """Whether neighbours on disk share a class far more often than chance has it."""
    pairs = [[_class_of(source, paths, index) for index in on_disk[at:at + 2].tolist()]
             for at in range(0, len(on_disk) - 1, len(on_disk) // 256 + 1)]
    counts = Counter(first for first, _ in pairs)
    chance = sum((count / len(pairs)) ** 2 for count in counts.values())
    return sum(first == second for first, second in pairs) > len(pairs) * (1 + chance) / 2


def _survey(source: Source, workers: int) -> Layout:
    torch: Any = sys.modules["torch"]
    paths = {part: _paths_of(source, part) for part in source.parts}
    files = {part: _array_file(source, part) for part in source.parts if not paths[part]}
    offsets, total_bytes = array("q", [0]) * source.length, 0
    for start in range(0, source.length, _CHUNK):
        chunk = range(start, min(start + _CHUNK, source.length))
        for part, (places, inner) in source.by_part(chunk).items():
            column, (base, size) = paths[part], files.get(part) or (0, 0)
            if column:
                found = source.mount.places(column.paths(part.tables, inner))
                values = [place.image_offset for place in found]
                total_bytes += sum(place.size for place in found)
            else:
                values = [base + index * size // part.length for index in inner]
                total_bytes += len(inner) * size // part.length
            for place, value in zip(places, values):
                offsets[start + place] = value

    if hidden := [part for part, file in files.items() if not file]:
        for part in hidden:
            part.ask_anew(source.mount)
            paths[part] = Paths(FirstFiles.TABLE)
        try:
            for result in source.dry_run(range(source.length), workers).results(
                    source.length, math.inf):
                source.note_first_files([result])
                offsets[result[0]] = result[1].image_offset
                total_bytes += result[1].size
        except Unforeseeable:
            if len(hidden) == len(source.parts):
                raise
    on_disk = torch.sort(torch.tensor(offsets, device="cpu"), stable=True).indices
    return Layout(source.mount.folder, on_disk, max(total_bytes // source.length, 1),
                  _is_sorted_by_class(source, paths, on_disk))


def _survey_mounts(dataset: Any, workers: int) -> Layout | str:
    reason = ""
    for mount in map(Mount, Options.folders):
        try:
            with mount.connected():
                return _survey(Source(mount, dataset), workers)
        except Unforeseeable as error:
            reason = f"its dataset shows no list of paths, and cannot be run ahead, since {error}"
    return reason


_layouts: Notes[Layout | str] = Notes()


def layout_of(dataset: Any, workers: int) -> Layout | str:
    """On the first mount that has it, or else the reason why it is not known."""
    return _layouts.get(dataset, (*Options.folders, len(dataset)),
                        lambda: _survey_mounts(dataset, workers))
