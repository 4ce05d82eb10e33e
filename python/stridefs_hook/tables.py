"""The lists and table columns on a dataset object that have one value for each sample.

Only containers of known types are indexed, so none of the user's code runs.
"""

from __future__ import annotations

import numbers
import os
from typing import Any, Callable, Iterator

Table = Callable[[int], Any]

_MAX_FIELDS = 64


def is_from(value: Any, package: str, *class_names: str) -> bool:
    """An exact type check that imports nothing."""
    kind = type(value)
    return kind.__name__ in class_names and kind.__module__.partition(".")[0] == package


def attributes(dataset: Any) -> dict[str, Any]:
    return dict(getattr(dataset, "__dict__", {}))


def _is_name(value: Any) -> bool:
    return isinstance(value, (str, bytes, os.PathLike, numbers.Integral))


def _fields(name: str, row_at: Table, depth: int = 2) -> Iterator[tuple[str, Table]]:
    """Splits a table of records into one table for each field that could name a file."""
    row = row_at(0)
    keys: Any = ()
    if _is_name(row):
        yield name, row_at
    elif isinstance(row, dict):
        keys = list(row)
    elif isinstance(row, (list, tuple)) or is_from(row, "numpy", "void"):
        keys = range(len(row))
    elif is_from(row, "numpy", "ndarray") and row.ndim == 1 and row.dtype.kind in "OUS":
        keys = range(len(row))
    elif depth > 0 and attributes(row):
        yield from _fields(name, lambda index: vars(row_at(index)), depth)
    for key in keys[:_MAX_FIELDS] if depth > 0 else ():
        yield from _fields(f"{name}[{key!r}]", _field_at(row_at, key), depth - 1)


def _field_at(row_at: Table, key: Any) -> Table:
    def field_at(index: int) -> Any:
        try:
            return row_at(index)[key]
        except (LookupError, TypeError):
            return ""
    return field_at


def tables_in(name: str, value: Any, length: int) -> Iterator[tuple[str, Table]]:
    if type(value) in (list, tuple) or is_from(value, "numpy", "ndarray") and value.ndim > 0:
        if len(value) == length:
            yield from _fields(name, value.__getitem__)
    elif is_from(value, "pandas", "Series") and len(value) == length:
        yield from _fields(name, value.array.__getitem__)
    elif type(value) is dict and len(value) == length and 0 in value and length - 1 in value:
        yield from _fields(name, value.get)
    elif type(value) is dict and len(value) <= _MAX_FIELDS or is_from(value, "pandas", "DataFrame"):
        for key, column in value.items():
            if type(column) is not dict:
                yield from tables_in(f"{name}[{key!r}]", column, length)


def find_tables(dataset: Any, length: int) -> dict[str, Table]:
    """By a description of where each was found. The index itself is one, named ""."""
    tables: dict[str, Table] = {"": int}
    for name, value in attributes(dataset).items() if length else ():
        tables.update(tables_in(name, value, length))
    return tables


def text_of(value: Any) -> str:
    if type(value) is str:
        return value
    return os.fsdecode(value) if isinstance(value, (bytes, os.PathLike)) else str(value)


def named_paths(dataset: Any) -> list[str]:
    """The dataset's own strings, any of which may be a root folder or the one big file."""
    return [text_of(value) for value in attributes(dataset).values()
            if isinstance(value, (str, os.PathLike))][:_MAX_FIELDS]
