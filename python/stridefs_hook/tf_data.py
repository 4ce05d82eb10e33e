"""Announcing the list of paths that a tf.data pipeline starts from, whenever it is iterated."""

from __future__ import annotations

import functools
import os
from array import array
from typing import Any, Iterator, NamedTuple

from . import Options, warn
from .announcement import Announcement
from .harmless import LAST_RESORT, explain, harmless
from .mount import MAX_SPANS, NO_SPAN, WHOLE_FILE, Mount, Span
from .notes import Notes

# A path stays in a shuffle buffer for this many of its lengths about once in 150.
_BUFFERS_OF_SPREAD = 5
_PARALLEL_READS = 256
_MOST_PASSES = 2**16 - 1
_CHUNK = 4096
_LOADER = "a tf.data pipeline"


class _Slices(NamedTuple):
    """A from_tensor_slices(), and what is done to its rows on their way."""

    source: Any
    rows: range
    buffer: int = 0
    passes: int = 1
    is_read: bool = False  # so that later steps no longer decide which files are opened


def _after(step: Any, slices: _Slices) -> _Slices:
    kind, rows = type(step).__name__.strip("_"), slices.rows
    if kind == "RepeatDataset":
        count = int(step._count)
        return slices._replace(passes=min(count % _MOST_PASSES * slices.passes, _MOST_PASSES))
    if slices.is_read or "Map" in kind or "Interleave" in kind or "Batch" in kind:
        return slices._replace(is_read=True)
    if kind == "ShuffleDataset":
        size = int(step._buffer_size)
        return slices._replace(buffer=slices.buffer + (size if size > 0 else len(rows)))
    if slices.buffer:
        return slices
    if kind == "ShardDataset":
        rows = rows[int(step._index)::int(step._num_shards)]
    elif kind in ("SkipDataset", "TakeDataset") and (count := int(step._count)) >= 0:
        rows = rows[count:] if kind == "SkipDataset" else rows[:count]
    return slices._replace(rows=rows)


def _slices_of(step: Any) -> Iterator[_Slices]:
    if type(step).__name__.strip("_") == "TensorSliceDataset":
        yield _Slices(step, range(step._tensors[0].shape[0]))
    for earlier in step._inputs():
        for slices in _slices_of(earlier):
            yield _after(step, slices)


def _nodes_of(mount: Mount, source: Any) -> list[array[int]]:
    """For each column that names files, absolutely or from the mount's root."""
    columns = []
    for tensor in source._tensors:
        if tensor.dtype.name == "string" and tensor.shape.rank == 1 and tensor.shape[0]:
            names = list(map(os.fsdecode, tensor.numpy()))
            for root in "", os.path.join(mount.folder, ""):
                if mount.files([root + names[0]]) != [NO_SPAN]:
                    columns.append(array("I", (
                        place.node for at in range(0, len(names), _CHUNK) for place in
                        mount.places([root + name for name in names[at:at + _CHUNK]]))))
                    break
    return columns[:MAX_SPANS]


_nodes: Notes[list[array[int]]] = Notes()


def _announce(mount: Mount, slices: _Slices) -> bool:
    """Whether the slices name files on the mount."""
    rows = slices.rows
    columns = _nodes.get(slices.source, mount.folder, lambda: _nodes_of(mount, slices.source))

    def spans_of(some_rows: Any) -> list[Span]:
        return [(column[row], WHOLE_FILE, 0) for row in some_rows for column in columns]

    if not columns or not rows:
        return False
    if Options.extents:
        warn("--shuffle extents leaves the order of tf.data as it is")
    if 2 * slices.buffer > len(rows):
        explain(_LOADER, "its shuffle buffer holds most of its paths; shuffle the list in Python, "
                "and keep the buffer to a few batches", [mount.folder])
        return True
    announcement = Announcement(mount, (os.getpid(), id(slices.source), rows), rows, spans_of,
                                spread=_BUFFERS_OF_SPREAD * slices.buffer + _PARALLEL_READS,
                                passes=slices.passes)
    announcement.send()
    if announcement.kept < len(rows):
        explain(_LOADER, f"the mount's memory holds only the first {announcement.kept} of its "
                "paths; give the mount more", [mount.folder])
    return True


def patch(module: Any) -> None:
    iterate = module.DatasetV2.__iter__
    if iterate.__code__.co_filename == __file__:
        return

    @functools.wraps(iterate)
    def announce_and_iterate(dataset: Any) -> Any:
        with harmless(_LOADER):
            for mount in map(Mount, Options.folders) if module.context.executing_eagerly() else ():
                with mount.connected():
                    if not (mount.status().data_fit
                            or sum(_announce(mount, slices) for slices in _slices_of(dataset))):
                        explain(_LOADER, "it does not start from a list of paths; give whole paths "
                                f"to from_tensor_slices(), or {LAST_RESORT}", [mount.folder])
        return iterate(dataset)

    module.DatasetV2.__iter__ = announce_and_iterate
