"""Announcing the list of paths that a tf.data pipeline starts from, whenever it is iterated."""

from __future__ import annotations

import functools
import os
from typing import Any, Iterator, NamedTuple

from . import Options, warn
from .announcement import Announcement
from .harmless import harmless
from .mount import MAX_SPANS, Mount, Span

# A path stays in a shuffle buffer for this many of its lengths about once in 150.
_BUFFERS_OF_SPREAD = 5
_PARALLEL_READS = 256
_MOST_PASSES = 2**16 - 1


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


def _announce(mount: Mount, slices: _Slices) -> None:
    rows = slices.rows
    texts = [tensor.numpy() for tensor in slices.source._tensors
             if tensor.dtype.name == "string" and tensor.shape.rank == 1 and rows]
    columns = [column for column in texts
               if mount.files([os.fsdecode(column[rows[0]])])[0][0]][:MAX_SPANS]

    def spans_of(some_rows: Any) -> list[Span]:
        return mount.files([os.fsdecode(column[row]) for row in some_rows for column in columns])

    if not columns:
        return
    if Options.extents:
        warn("--shuffle extents leaves the order of tf.data as it is")
    if 2 * slices.buffer > len(rows):
        mount.explain(f"the order of a tf.data pipeline over {len(rows):,} files is not known: its "
                      f"shuffle buffer holds {slices.buffer:,} paths; shuffle the list in Python "
                      "for each epoch, or once, and keep the buffer to a few batches")
        return
    Announcement(mount, (os.getpid(), id(slices.source), rows), rows, spans_of,
                 spread=_BUFFERS_OF_SPREAD * slices.buffer + _PARALLEL_READS,
                 passes=slices.passes).send()


def patch(module: Any) -> None:
    iterate = module.DatasetV2.__iter__
    if iterate.__code__.co_filename == __file__:
        return

    @functools.wraps(iterate)
    def announce_and_iterate(dataset: Any) -> Any:
        with harmless("a tf.data pipeline"):
            for mount in map(Mount, Options.folders):
                if module.context.executing_eagerly() and not mount.status().data_fit:
                    for slices in _slices_of(dataset):
                        _announce(mount, slices)
        return iterate(dataset)

    module.DatasetV2.__iter__ = announce_and_iterate
