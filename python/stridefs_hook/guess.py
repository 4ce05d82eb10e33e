"""Columns that can be told from a dataset's attributes, before anything has been read."""

from __future__ import annotations

import ast
import math
import os
import struct
import sys
from typing import Any, Iterator, Mapping

from .columns import Paths, Rows
from .mount import MAX_SPANS, Mount
from .tables import Table, attributes, is_from, named_paths

_HDF5_LEAST_READ = 65536  # the size of its sieve buffer
_MAX_HDF5_NAMES = 32


def _paths(mount: Mount, dataset: Any, tables: Mapping[str, Table], length: int) -> list[Paths]:
    """The tables that name files on the mount, alone or below a folder that the dataset knows."""
    probes = range(0, length, -(-length // 8))
    roots = ["", *(os.path.join(root, "") for root in [*named_paths(dataset), mount.folder])]
    found: dict[tuple[int, ...], Paths] = {}
    for name in tables:
        for root in roots:
            column = Paths(name, root)
            nodes = tuple(place.node for place in mount.places(column.paths(tables, probes)))
            if 2 * sum(map(bool, nodes)) > len(nodes):
                found.setdefault(nodes, column)
                break
    return list(found.values())


def _rows(mount: Mount, path: Any, base: int, stride: int, least: int = 0) -> Iterator[Rows]:
    node = mount.places([os.fsdecode(path)])[0].node
    if node and stride > 0:
        yield Rows(node, base, stride, max(stride, least))


def _mapped_rows(mount: Mount, rows: Any, length: int) -> Iterator[Rows]:
    if rows.filename and rows.ndim > 0 and len(rows) == length and rows.flags.c_contiguous:
        whole = rows  # a slice keeps the offset of the array that it was cut from
        while is_from(whole.base, "numpy", "memmap"):
            whole = whole.base
        base = whole.offset + rows.ctypes.data - whole.ctypes.data
        yield from _rows(mount, rows.filename, base, rows.strides[0])


def _npy_rows(mount: Mount, path: str, length: int) -> Iterator[Rows]:
    if not mount.places([path])[0].node:
        return
    with open(path, "rb") as file:
        start = file.read(12)
        size_field = struct.Struct("<H" if start[6:7] == b"\1" else "<I")
        try:
            file.seek(8 + size_field.size)
            text = file.read(min(size_field.unpack_from(start, 8)[0], 65536))
            header = ast.literal_eval(text.decode())
            shape, item = header["shape"], sys.modules["numpy"].dtype(header["descr"])
        except (struct.error, ValueError, SyntaxError, LookupError, TypeError):
            return
        if shape[:1] == (length,) and not header.get("fortran_order"):
            yield from _rows(mount, path, file.tell(), item.itemsize * math.prod(shape[1:]))


def _hdf5_rows(mount: Mount, item: Any, length: int) -> Iterator[Rows]:
    if is_from(item, "h5py", "Dataset"):
        if item.shape and item.shape[0] == length and item.id.get_offset() is not None:
            yield from _rows(mount, item.file.filename, item.id.get_offset(),
                             item.id.get_storage_size() // length, _HDF5_LEAST_READ)
    elif len(item) <= _MAX_HDF5_NAMES:
        for member in item.values():
            if is_from(member, "h5py", "Dataset"):
                yield from _hdf5_rows(mount, member, length)


def _all_rows(mount: Mount, dataset: Any, length: int) -> list[Rows]:
    found: list[Rows] = []
    for value in attributes(dataset).values():
        if is_from(value, "numpy", "memmap"):
            found += _mapped_rows(mount, value, length)
        elif is_from(value, "h5py", "Dataset", "Group", "File") and value.id.valid:
            found += _hdf5_rows(mount, value, length)
    for path in named_paths(dataset):
        if path.endswith(".npy"):
            found += _npy_rows(mount, path, length)
    # Labels beside the samples are few enough to stay in memory unasked.
    widest = max((rows.stride for rows in found), default=0)
    return [rows for rows in dict.fromkeys(found) if 100 * rows.stride >= widest]


def guess_columns(mount: Mount, dataset: Any, tables: Mapping[str, Table],
                  length: int) -> list[Paths | Rows]:
    if length == 0:
        return []
    columns: list[Paths | Rows] = list(_paths(mount, dataset, tables, length))
    columns += _all_rows(mount, dataset, length)
    return columns[:MAX_SPANS]
