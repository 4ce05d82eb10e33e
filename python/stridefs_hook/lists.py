"""Finding the list that an iterator is going through, from the first files that it has opened."""

from __future__ import annotations

import collections
import gc
import itertools
import numbers
import os
import time
import types
from typing import Any, Callable, Iterable, Iterator, NamedTuple, Sequence

from .announcement import usual_spread
from .columns import Paths, stem_of
from .fit import fit_paths, templates
from .mount import MAX_SPANS, Mount, Span
from .tables import Table, is_from, tables_in, text_of

LEAST_FILES = 4
_LEAST_MATCHES = 3
_LEAST_LENGTH = 16
_HEAD = 4096  # where workers begin that take turns
_AFTER_START = 8
_MOST_OBJECTS = 20_000
_MOST_LISTS = 24
_MOST_TEMPLATES = 32
_SCAN_S = 1
_OPAQUE = type, types.ModuleType, types.CodeType, types.BuiltinFunctionType, str, bytes, int, float


class Found(NamedTuple):
    rows: Sequence[Any]  # of the tables, in the list's order
    tables: dict[str, Table]
    columns: list[Paths]
    places: list[int]  # in `rows`, of the files that were opened


def _is_long(value: Any) -> bool:
    is_array = (is_from(value, "numpy", "ndarray")
                or is_from(value, "pandas", "Series", "DataFrame")
                or is_from(value, "torch", "Tensor") and value.device.type == "cpu")
    return (type(value) in (list, tuple) or is_array and value.ndim > 0) and (
        len(value) >= _LEAST_LENGTH)


def _referents(value: Any) -> list[Any]:
    """The collector's view runs none of the user's code, and shows a paused generator's stack."""
    found = gc.get_referents(value)
    if isinstance(value, types.GeneratorType) and value.gi_frame:
        found += map(value.gi_frame.f_globals.get, value.gi_code.co_names)
    return [item for item in found if not issubclass(type(item), _OPAQUE)
            and not (type(item) is dict and "__builtins__" in item)]


def _long_sequences(roots: list[Any]) -> Iterator[Any]:
    """The nearest first."""
    queue, seen = collections.deque(roots), {id(root): root for root in roots}
    while queue:
        value = queue.popleft()
        if _is_long(value):
            yield value
        elif len(seen) < _MOST_OBJECTS and not (type(value) in (dict, set) and len(value) > 256):
            fresh = {id(item): item for item in _referents(value) if id(item) not in seen}
            seen.update(fresh)
            queue.extend(fresh.values())


def _as_indices(value: Any) -> Sequence[Any] | None:
    """Labels are whole numbers too, but repeat."""
    if is_from(value, "pandas", "Series", "DataFrame") or getattr(value, "ndim", 1) != 1:
        return None
    head = value[:_LEAST_LENGTH]
    head = head if type(head) in (list, tuple) else head.tolist()
    is_distinct = all(isinstance(item, numbers.Integral) for item in head) and (
        2 * len(set(head)) > _LEAST_LENGTH)
    return (value.tolist() if is_from(value, "torch", "Tensor") else value) if is_distinct else None


def _match(mount: Mount, opened: dict[Span, str], tables: dict[str, Table], rows: Sequence[Any],
           length: int, where: Callable[[int], Iterable[int]]) -> Found | None:
    """Where the files lie among the rows, if the tables name them."""
    paths = {stem_of(path): path for path in opened.values()}
    for name, table in tables.items():
        hits = {place: row for place in where(len(rows))
                if 0 <= (row := rows[place]) < length and stem_of(text_of(table(row))) in paths}
        rules = itertools.chain.from_iterable(
            templates({name: table}, row, paths[stem_of(text_of(table(row)))])
            for row in hits.values())

        def places_by(column: Paths) -> dict[Span, int]:
            spans = column.spans(mount, tables, list(hits.values()))
            first = dict(zip(reversed(spans), reversed(list(hits))))
            return {span: first[span] for span in opened if span in first}

        if len(hits) >= _LEAST_MATCHES:
            best = max(dict.fromkeys([Paths(name), *itertools.islice(rules, _MOST_TEMPLATES)]),
                       key=lambda column: len(places_by(column)))
            if len(places := places_by(best)) >= _LEAST_MATCHES:
                # A sample's further files may be other samples' first.
                choices = [[places[span] for span in list(opened)[::width] if span in places]
                           for width in (1, 2, 3)]
                return Found(rows, tables, [best], max(choices, key=is_evenly_spaced))
    return None


def is_evenly_spaced(places: list[int]) -> bool:
    steps = {later - earlier for earlier, later in zip(places, places[1:])}
    return len(places) >= _LEAST_MATCHES and len(steps) == 1 and min(steps) > 0


def _promise(found: Found) -> int:
    """A batch is evenly spaced too, but short. A buffer draws on the shortest list that fits."""
    if is_evenly_spaced(found.places):
        return len(found.rows) // (found.places[1] - found.places[0])
    return -len(found.rows)


def _with_further_files(mount: Mount, found: Found, opened: Sequence[Span]) -> Found:
    rows = [found.rows[place] for place in found.places]
    rest = set(opened)
    while len(found.columns) < MAX_SPANS:
        rest -= set(found.columns[-1].spans(mount, found.tables, rows))
        column = fit_paths(mount, found.tables, [(row, list(rest)) for row in rows])
        if column is None:
            break
        found.columns.append(column)
    return found


def _likely_places(length: int, workers: int) -> list[int]:
    """The head, and the starts of equal shares, however they are rounded."""
    ranks = int(os.environ.get("WORLD_SIZE", 1))
    starts = {share * size for shares in (workers, ranks, workers * ranks)
              for size in (length // shares, -(-length // shares), length / shares)
              for share in range(shares)}
    near = {int(start) + offset for start in starts for offset in range(_AFTER_START)}
    return sorted(place for place in near.union(range(_HEAD)) if place < length)


def find_list(mount: Mount, roots: list[Any], spans: Sequence[Span], workers: int,
              is_last_try: bool) -> Found | None:
    """A list of paths that `roots` lead to, or of indices into one."""
    opened = {span: mount.path(span[0]) for span in spans}
    sequences = list(itertools.islice(_long_sequences(roots), _MOST_LISTS))
    indexings = [_as_indices(value) for value in sequences]
    lists = [(dict(tables_in("", value, len(value))), len(value))
             for value, indices in zip(sequences, indexings) if indices is None]

    def is_followed(found: Found) -> bool:
        """A shuffle buffer mixes up the head of the list, but a shuffle all of it."""
        head = min(usual_spread(len(found.rows)), len(found.rows) // 2)
        return is_evenly_spaced(found.places) or is_last_try and max(found.places) < head

    def search(where: Callable[[int], Iterable[int]]) -> Found | None:
        matches = (_match(mount, opened, tables, rows, length, where) for tables, length in lists
                   for rows in [range(length), *(each for each in indexings if each is not None)])
        followed = [found for found in matches if found and is_followed(found)]
        return max(followed, key=_promise) if followed else None

    best = search(lambda length: _likely_places(length, workers))
    if is_last_try and not best:
        deadline = time.monotonic() + _SCAN_S
        best = search(lambda length: itertools.takewhile(lambda _: time.monotonic() < deadline,
                                                         range(length)))
    return best and _with_further_files(mount, best, spans)
