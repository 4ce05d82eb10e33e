"""Following a DataLoader through an epoch, from the methods that draw and deliver its batches."""

from __future__ import annotations

import collections
import contextlib
import functools
import os
import signal
import traceback
import weakref
from typing import Any, Iterator

from . import Options, extents, preview, warn
from .feed import Feed, Order
from .preview import Unforeseeable
from .sequel import Sequel, sequel_of
from .steps import Steps
from .watch import WatchedBatch

_EPOCH = "_stridefs_epoch"
# A sampler that strays sooner than this after a look ahead will always stray.
_LEAST_BATCHES_FORESEEN = 32
_MOST_STRAYS = 3  # in an epoch: each costs a fork, and what was fetched ahead

_steps = Steps()


class Epoch:
    def __init__(self, loader: Any) -> None:
        self.batches = loader._sampler_iter
        self._process = os.getpid()
        self._feeds: list[Feed] = []
        self._expected: Any = None  # the indices that the sampler will yield
        self._order = Order([])
        self._issued = self._batches_foreseen = 0
        self._exhausted = False
        self._strays = 0
        self._sequel: Sequel | None = None  # while this epoch's order goes on into the next
        self._batch_size = 0
        self._starts: collections.deque[int] = collections.deque()  # of the batches in flight

    def begin(self, loader: Any) -> None:
        if loader._dataset_kind != 0 or not hasattr(loader._dataset, "__len__"):
            raise Unforeseeable("an iterable dataset has no sampler to tell its order")
        number = int.from_bytes(os.urandom(8), "little")
        self._feeds = [Feed(folder, loader._dataset, number) for folder in Options.folders]
        self._limit = max(4 * len(loader._dataset), 1 << 16)
        workers = loader._num_workers
        self._starts = collections.deque(maxlen=workers * loader._prefetch_factor if workers else 1)
        if workers:
            _steps.restart([feed.mount for feed in self._feeds])

        shuffled = Options.extents and extents.reshuffle(loader, self._feeds)
        if shuffled:
            loader._sampler_iter = self.batches = shuffled.batches
            self._expect(shuffled.indices, shuffled.order)
        elif twin := preview.by_copy(loader._index_sampler, self._limit):
            sequel = sequel_of(loader)
            self._expect(*sequel.foresee(twin, self._feeds))
            self._sequel = sequel if self._order.guessed else None

    def _expect(self, indices: Any, order: Order | None = None) -> None:
        self._expected, self._order = indices, order or Order(indices or [])
        self._issued = self._batches_foreseen = 0
        self._sequel = None
        self._starts.clear()

    def before_batch(self, loader: Any) -> None:
        for feed in self._feeds:
            feed.review()
        if self._expected is None and not self._exhausted:
            if any(feed.source.width() and not feed.data_fit for feed in self._feeds):
                self._expect(preview.by_fork(loader, self._feeds[0].source.datasets, self._limit))

    def after_batch(self, loader: Any, batch: Any) -> Any:
        if not self._feeds:
            return batch
        if self._exhausted:  # a sampler that is its own iterator has begun another epoch
            self._exhausted, self._strays = False, 0
        indices = preview.indices_of(batch)
        in_flight, self._batch_size = self._starts.maxlen or 1, len(indices)
        if self._expected is not None:
            self._follow(indices, in_flight)
        watchers = [(feed.mount.folder, feed.loader) for feed in self._feeds
                    if feed.wants_to_watch(indices, in_flight)]
        can_watch = loader._auto_collation and type(batch) is list
        return WatchedBatch(batch, watchers) if watchers and can_watch else batch

    def _follow(self, indices: Any, in_flight: int) -> None:
        self._starts.append(self._issued)
        self._issued += len(indices)
        if self._expected[self._starts[-1]:self._issued] == indices:
            self._batches_foreseen += 1
            # Fetching for an epoch that may never come would slow a job that is short of data.
            goes_on = bool(self._sequel and (self._sequel.epochs > 1 or _steps.is_mostly_busy))
            for feed in self._feeds:
                feed.push(self._order, self._starts[0], self._issued, in_flight * len(indices),
                          goes_on)
            if self._sequel and self._issued == len(self._expected):
                self._sequel.park(self._feeds)
        elif self._batches_foreseen and self._issued > len(self._expected):
            self._expect(None)
        elif self._batches_foreseen >= _LEAST_BATCHES_FORESEEN and self._strays < _MOST_STRAYS:
            self._strays += 1
            self._expect(None)
        else:
            raise Unforeseeable("the sampler's order depends on what happens during the epoch")

    def after_last_batch(self) -> None:
        """Called again as each batch in flight comes in."""
        self._exhausted = True
        for feed in self._feeds:
            feed.review(last=True)

    def before_step(self, loader: Any) -> None:
        """Without workers there is no queue, and every wait is lost whatever the pace."""
        if loader._num_workers:
            _steps.begin(self._batch_size)

    def after_step(self) -> None:
        _steps.end([feed.mount for feed in self._feeds])

    def close(self) -> None:
        feeds, self._feeds = self._feeds, []
        self._expect(None)
        for feed in feeds if os.getpid() == self._process else ():
            with contextlib.suppress(OSError):
                feed.withdraw()

    @contextlib.contextmanager
    def harmless(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.close()
            if _comes_from_signal_handler(error):
                raise
            cause = error if isinstance(error, Unforeseeable) else repr(error)
            warn(f"the Python hook steps aside, so reads may be slower: {cause}")


def _comes_from_signal_handler(error: Exception) -> bool:
    """Then it is the script's own, and may be what makes it write a checkpoint."""
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    codes = {getattr(getattr(handler, "func", handler), "__code__", None) for handler in handlers}
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))


def _current_epoch(loader: Any) -> Epoch:
    epoch: Epoch | None = getattr(loader, _EPOCH, None)
    if epoch is None or epoch.batches is not loader._sampler_iter:
        if epoch:
            epoch.close()
        epoch = Epoch(loader)
        setattr(loader, _EPOCH, epoch)
        weakref.finalize(loader, _close, weakref.ref(epoch))
        with epoch.harmless():
            epoch.begin(loader)
    return epoch


def _close(reference: weakref.ReferenceType[Epoch]) -> None:
    epoch = reference()
    if epoch:
        epoch.close()


def patch(iterator_class: Any) -> None:
    draw, take = iterator_class._next_index, iterator_class.__next__
    if "_sampler_iter" not in draw.__code__.co_names:
        if draw.__code__.co_filename == __file__:
            return
        raise TypeError("_next_index does not draw from _sampler_iter")

    @functools.wraps(draw)
    def next_index(loader: Any) -> Any:
        epoch = _current_epoch(loader)
        with epoch.harmless():
            epoch.before_batch(loader)
        try:
            batch = draw(loader)
        except StopIteration:
            with epoch.harmless():
                epoch.after_last_batch()
            raise
        with epoch.harmless():
            batch = epoch.after_batch(loader, batch)
        return batch

    @functools.wraps(take)
    def next_batch(loader: Any) -> Any:
        if epoch := getattr(loader, _EPOCH, None):
            with epoch.harmless():
                epoch.after_step()
        batch = take(loader)
        if epoch := getattr(loader, _EPOCH, None):
            epoch.before_step(loader)
        return batch

    iterator_class._next_index, iterator_class.__next__ = next_index, next_batch
