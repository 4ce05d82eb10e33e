"""A loader's dataset for one epoch, seen through Subset, ConcatDataset and wrappers."""

from __future__ import annotations

import bisect
import sys
from typing import Any, Callable, Iterable, Sequence, Tuple

from .dry_run import DryRun
from .mount import NO_SPAN, Mount, Place, Span
from .notes import Notes
from .part import Part
from .tables import attributes

Route = Callable[[int], Tuple[Part, int]]

_parts: Notes[Part] = Notes()


class Source:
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

    def dry_run(self, indices: Sequence[int], workers: int) -> DryRun:
        """Asks for those of them whose first file a part awaits."""
        def is_wanted(index: int) -> bool:
            part, inner = self.locate(index)
            return part.awaits_dry_run(inner)

        return DryRun(self.mount, self.datasets[0], indices, is_wanted, workers)

    def note_first_files(self, results: Iterable[tuple[int, Place]]) -> None:
        for index, place in results:
            part, inner = self.locate(index)
            if part.first_files:
                part.first_files.note(inner, place.node)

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
