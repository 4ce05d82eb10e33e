"""The places where the hook enters PyTorch's DataLoader."""

from __future__ import annotations

import contextlib
import functools
import os
import signal
import weakref
from typing import Any, ContextManager

from . import Options, iterable
from .epoch import Epoch
from .extents import Reshuffler
from .harmless import harmless, loader_of

_EPOCH, _RESHUFFLER = "_stridefs_epoch", "_stridefs_reshuffler"
_MAP_STYLE = 0
_IS_TRAPPED = "STRIDEFS_TRAPPED" in os.environ


def _is_patched(method: Any) -> bool:
    return bool(getattr(getattr(method, "__code__", None), "co_filename", "") == __file__)


def _harmless(iterator: Any, epoch: Epoch) -> ContextManager[None]:
    return harmless(loader_of(iterator._dataset), epoch.close)


def _reshuffling(iterator: Any) -> ContextManager[None]:
    reshuffler: Reshuffler | None = getattr(iterator, _RESHUFFLER, None)
    return reshuffler.active() if reshuffler else contextlib.nullcontext()


def _current_epoch(iterator: Any) -> Epoch:
    epoch: Epoch | None = getattr(iterator, _EPOCH, None)
    if epoch is None or epoch.batches is not iterator._sampler_iter:
        if epoch:
            epoch.close()
        epoch = Epoch(iterator, getattr(iterator, _RESHUFFLER, None))
        setattr(iterator, _EPOCH, epoch)
        weakref.finalize(iterator, _close, weakref.ref(epoch))
        with _harmless(iterator, epoch):
            epoch.begin(iterator)
    return epoch


def _close(reference: weakref.ReferenceType[Epoch]) -> None:
    epoch = reference()
    if epoch:
        epoch.close()


def _follow_batches(iterator_class: Any) -> None:
    draw, take = iterator_class._next_index, iterator_class.__next__
    if "_sampler_iter" not in draw.__code__.co_names:
        raise TypeError("_next_index does not draw from _sampler_iter")

    @functools.wraps(draw)
    def next_index(iterator: Any) -> Any:
        if _IS_TRAPPED:
            # Under PyTorch's handler, a child's end could break off a trapped call in C code.
            signal.siginterrupt(signal.SIGCHLD, False)
        if iterator._dataset_kind != _MAP_STYLE:
            return draw(iterator)
        epoch = _current_epoch(iterator)
        with _harmless(iterator, epoch):
            epoch.before_batch()
        try:
            with _reshuffling(iterator):
                batch = draw(iterator)
        except StopIteration:
            with _harmless(iterator, epoch):
                epoch.after_last_batch()
            raise
        with _harmless(iterator, epoch):
            batch = epoch.after_batch(iterator, batch)
        return batch

    @functools.wraps(take)
    def next_batch(iterator: Any) -> Any:
        if epoch := getattr(iterator, _EPOCH, None):
            with _harmless(iterator, epoch):
                epoch.after_step()
        batch = take(iterator)
        if epoch := getattr(iterator, _EPOCH, None):
            epoch.before_step(iterator)
        return batch

    iterator_class._next_index, iterator_class.__next__ = next_index, next_batch


def _with_reshuffler(start: Any) -> Any:
    @functools.wraps(start)
    def start_reshuffled(iterator: Any, loader: Any, *arguments: Any, **options: Any) -> Any:
        if (Options.extents and not hasattr(iterator, _RESHUFFLER)
                and loader._dataset_kind == _MAP_STYLE):
            setattr(iterator, _RESHUFFLER,
                    Reshuffler(loader.dataset, loader._index_sampler, loader.num_workers))
        with _reshuffling(iterator):
            return start(iterator, loader, *arguments, **options)
    return start_reshuffled


def _reshuffle_starts(iterator_class: Any) -> None:
    """A sampler may shuffle as soon as an iterator starts it, or restores it from a checkpoint."""
    for name in "__init__", "_reset":
        if name in vars(iterator_class) and not _is_patched(vars(iterator_class)[name]):
            setattr(iterator_class, name, _with_reshuffler(vars(iterator_class)[name]))
    for subclass in iterator_class.__subclasses__():
        _reshuffle_starts(subclass)


def patch(module: Any) -> None:
    base = module._BaseDataLoaderIter
    if not _is_patched(base._next_index):
        _follow_batches(base)
        iterable.patch(module._utils.fetch._IterableDatasetFetcher)
    if Options.extents:
        _reshuffle_starts(base)
        base.__init_subclass__ = classmethod(_reshuffle_starts)
