"""Following a DataLoader through an epoch, as it draws its batches."""

from __future__ import annotations

import collections
import contextlib
import os
from array import array
from typing import TYPE_CHECKING, Any

from . import Options, Unforeseeable, preview
from .extents import Reshuffler
from .feed import Feed, Order
from .harmless import LAST_RESORT
from .sequel import Sequel, sequel_of
from .steps import Steps
from .watch import WatchedBatch

if TYPE_CHECKING:
    from .preview import Indices

# A sampler that strays sooner than this after a look ahead will always stray.
_LEAST_BATCHES_FORESEEN = 32
_MOST_STRAYS = 3  # in an epoch: each costs a fork, and what was fetched ahead

_steps = Steps()


class Epoch:
    def __init__(self, loader: Any, reshuffler: Reshuffler | None) -> None:
        self.batches = loader._sampler_iter
        self._reshuffler = reshuffler
        self._process = os.getpid()
        self._feeds: list[Feed] = []
        self._expected: Indices | None = None  # what the sampler will yield
        self._order = Order([])
        self._issued = self._batches_foreseen = 0
        self._exhausted = False
        self._strays = 0
        self._sequel: Sequel | None = None  # while this epoch's order goes on into the next
        self._batch_size = 0
        self._starts: collections.deque[int] = collections.deque()  # of the batches in flight

    def begin(self, loader: Any) -> None:
        if not hasattr(loader._dataset, "__len__"):
            raise Unforeseeable(f"its dataset has no length; give it one, or {LAST_RESORT}")
        number, workers = int.from_bytes(os.urandom(8), "little"), loader._num_workers
        self._feeds = [Feed(folder, loader._dataset, number, workers) for folder in Options.folders]
        self._limit = max(4 * len(loader._dataset), 1 << 16)
        self._starts = collections.deque(maxlen=workers * loader._prefetch_factor if workers else 1)
        if workers:
            _steps.restart([feed.mount for feed in self._feeds])

        if not self._reshuffler and (twin := preview.by_copy(loader._index_sampler, self._limit)):
            sequel = sequel_of(loader)
            self._expected, self._order = sequel.foresee(twin, self._feeds)
            self._sequel = sequel if self._order.guessed else None

    def before_batch(self) -> None:
        for feed in self._feeds:
            feed.review()

    def after_batch(self, loader: Any, batch: Any) -> Any:
        if not self._feeds:
            return batch
        if self._exhausted:  # a sampler that is its own iterator has begun another epoch
            self._exhausted, self._strays, self._expected = False, 0, None
        indices = preview.indices_of(batch)
        in_flight, self._batch_size = self._starts.maxlen or 1, len(indices)
        if self._reshuffler:
            self._reshuffler.note_drawn(indices)
        if not self._expects(indices):
            self._look_ahead(indices)
        if self._expected is not None:
            self._follow(self._expected, indices, in_flight)
        watchers = [(feed.mount.folder, feed.loader) for feed in self._feeds
                    if feed.wants_to_watch(indices, in_flight)]
        can_watch = loader._auto_collation and type(batch) is list
        return WatchedBatch(batch, watchers) if watchers and can_watch else batch

    def _expects(self, indices: Indices) -> bool:
        if self._expected is None:
            return False
        if self._expected[self._issued:self._issued + len(indices)] == indices:
            return True
        if self._issued < len(self._expected) or self._batches_foreseen < 2:
            self._strays += 1
            if self._batches_foreseen < _LEAST_BATCHES_FORESEEN or self._strays > _MOST_STRAYS:
                raise Unforeseeable("its sampler's order depends on what happens during the epoch; "
                                    "give the sampler a generator of its own")
        return False

    def _look_ahead(self, drawn: Indices) -> None:
        """Only after a first batch, since many a sampler talks to other ranks before that."""
        if self._expected is None:
            self._starts.clear()
        first = self._starts[0] if self._starts else self._issued
        in_flight = (self._expected or array("q"))[first:self._issued]
        self._starts.extend([self._starts.popleft() - first for _ in range(len(self._starts))])
        self._issued, self._batches_foreseen = len(in_flight), 0
        self._expected = self._sequel = None
        reshuffler = self._reshuffler
        if any(feed.source.width() and (reshuffler or not feed.data_fit) for feed in self._feeds):
            batches = reshuffler.rest_of_permutation(self.batches) if reshuffler else self.batches
            coming = preview.by_fork(batches, self._feeds[0].source.datasets, self._limit)
            self._expected = in_flight + drawn + coming
            self._order = (reshuffler.by_extent(self._expected, len(in_flight), len(drawn))
                           if reshuffler else Order(self._expected))

    def _follow(self, expected: Indices, indices: Indices, in_flight: int) -> None:
        self._starts.append(self._issued)
        self._issued += len(indices)
        self._batches_foreseen += 1
        # Fetching for an epoch that may never come would slow a job that is short of data.
        goes_on = bool(self._sequel and (self._sequel.epochs > 1 or _steps.is_mostly_busy))
        for feed in self._feeds:
            feed.push(self._order, self._starts[0], self._issued, in_flight * len(indices), goes_on)
        if self._sequel and self._issued == len(expected):
            self._sequel.park(self._feeds)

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
        feeds, self._feeds, self._expected, self._sequel = self._feeds, [], None, None
        for feed in feeds if os.getpid() == self._process else ():
            with contextlib.suppress(OSError):
                feed.withdraw()
