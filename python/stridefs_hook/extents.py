"""`--shuffle extents`: an order that is random enough to train on, and reads in long runs.

The samples, sorted by their place on disk, are dealt into lanes that each cover one stretch of
the image. A lane takes its extents in random order, and the samples of each in random order.
Every next sample comes from a random lane. So the window is one extent from each lane: it slides,
and it always spans the whole image.

That order takes the place of the result of torch.randperm() inside a sampler, and is seeded by it.
Whatever batches, shards, skips or restores the sampler therefore works as it does without us.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import sys
import threading
from array import array
from typing import TYPE_CHECKING, Any, Callable, ContextManager, Iterator

from . import Options, warn
from .feed import Order
from .harmless import harmless, loader_of
from .layout import Layout, layout_of
from .mount import Mount
from .preview import iterates_like
from .tables import attributes

if TYPE_CHECKING:
    from .preview import Indices

_EXTENT_BYTES = 16 << 20  # a hard disk spends under a tenth of its time seeking between these
_LEAST_LANES = 16
_RANK_PIECE_BYTES = 64 << 20
_MOST_WRAPPERS = 8
_SAMPLES_JUDGED = 16


class _Dice:
    """Random numbers of our own, so that the script's generators are left alone."""

    def __init__(self, *seed: Any) -> None:
        self._torch: Any = sys.modules["torch"]
        digest = hashlib.sha256(repr(seed).encode()).digest()
        self._generator = self._torch.Generator().manual_seed(int.from_bytes(digest[:7], "little"))

    def permutation(self, count: int) -> Any:
        return self._torch.randperm(count, generator=self._generator, device="cpu")

    def below(self, bound: int) -> int:
        return int(self._torch.randint(bound, (), generator=self._generator, device="cpu"))


def _shares(layout: Layout, counts: list[int], dice: _Dice) -> list[Any]:
    """A piece of each stripe of the disk for each rank. They agree even if windows differ."""
    turned, taken = layout.on_disk.roll(dice.below(len(layout.on_disk))), 0
    stripes = max(counts[0] * layout.sample_bytes // _RANK_PIECE_BYTES, _LEAST_LANES)
    pieces: list[list[Any]] = [[] for _ in counts]
    for stripe in range(stripes):
        for rank in dice.permutation(len(counts)).tolist():
            length = counts[rank] * (stripe + 1) // stripes - counts[rank] * stripe // stripes
            pieces[rank].append(turned[taken:taken + length])
            taken += length
    return list(map(sys.modules["torch"].cat, pieces))


def _shuffle(samples: Any, window: int, lane_count: int, dice: _Dice) -> tuple[Any, Any]:
    """Gives the order of reading, and the same samples extent by extent, as each is needed."""
    torch: Any = sys.modules["torch"]
    extent_length = max(window // lane_count, 1)
    turns = dice.permutation(len(samples)).tensor_split(lane_count)
    shuffled, extents = torch.empty_like(samples), []
    for lane, lane_turns in zip(samples.tensor_split(lane_count), turns):
        lane_turns, taken = lane_turns.sort().values, 0
        # The first extent is a short one, so that the lanes do not all move on at once.
        cut = 1 + dice.below(extent_length)
        head, *others = lane.tensor_split(list(range(cut, len(lane), extent_length)))
        for extent in [head, *(others[at] for at in dice.permutation(len(others)).tolist())]:
            shuffled[lane_turns[taken:taken + len(extent)]] = extent[dice.permutation(len(extent))]
            extents.append((int(lane_turns[taken]), extent))
            taken += len(extent)
    extents.sort(key=lambda item: item[0])
    return shuffled, torch.cat([extent for _, extent in extents])


def _nested(sampler: Any) -> Iterator[Any]:
    for _ in range(_MOST_WRAPPERS):
        yield sampler
        known = attributes(sampler)
        sampler = known.get("batch_sampler", known.get("sampler"))


def _sharding(sampler: Any) -> tuple[int, int]:
    """How many ranks divide the permutation, and how many samples each takes at a turn.

    A wrong answer costs only speed.
    """
    for known in map(attributes, _nested(sampler)):
        if isinstance(ranks := known.get("num_processes"), int):  # accelerate deals out batches
            turn = (known.get("batch_size") or 1) // (ranks if known.get("split_batches") else 1)
            return ranks, turn
        if isinstance(ranks := known.get("num_replicas", known.get("world_size")), int):
            return ranks, 1
    return 1, 1


def _takes_a_part(sampler: Any, length: int) -> bool:
    """The head of our order is no fair sample of the whole."""
    return any(iterates_like(inner, "SubsetRandomSampler")
               or iterates_like(inner, "RandomSampler") and len(inner) != length
               for inner in _nested(sampler))


class _Randperm:
    """Stands in for torch.randperm only while a sampler runs: TorchScript knows the real one."""

    def __init__(self) -> None:
        self._real: Any = None
        self._listeners: dict[tuple[int, int], Callable[[Any], None] | None] = {}

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        permutation = self._real(*arguments, **options)
        if listener := self._listeners.get((os.getpid(), threading.get_ident())):
            with self.heard_by(None):
                listener(permutation)
        return permutation

    @contextlib.contextmanager
    def heard_by(self, listener: Callable[[Any], None] | None) -> Iterator[None]:
        """In this thread alone, and so not in a worker that is forked meanwhile."""
        torch: Any = sys.modules["torch"]
        key = os.getpid(), threading.get_ident()
        is_nested, outer = key in self._listeners, self._listeners.get(key)
        self._listeners[key] = listener
        if (current := torch.randperm) is not self:
            self._real, torch.randperm = current, self
        try:
            yield
        finally:
            self._listeners[key] = outer
            if not is_nested:
                del self._listeners[key]
            if not self._listeners:
                torch.randperm = self._real


_randperm = _Randperm()


class Reshuffler:
    """For one iterator of a DataLoader."""

    def __init__(self, dataset: Any, sampler: Any, workers: int) -> None:
        self._dataset, self._sampler, self._workers = dataset, sampler, workers
        self._permutations = 0
        self._first_needs: Any = None  # of the latest: when each sample's extent is first read
        self._first_drawn = array("q")
        self._reason = "its sampler does not shuffle the whole dataset with torch.randperm"

    def active(self) -> ContextManager[None]:
        return _randperm.heard_by(self._rearrange)

    def _rearrange(self, permutation: Any) -> None:
        failures = []
        with harmless(loader_of(self._dataset), lambda: failures.append(sys.exc_info()[1])):
            length = len(self._dataset) if hasattr(self._dataset, "__len__") else 0
            if len(permutation) != length or length < 2 or _takes_a_part(self._sampler, length):
                return
            layout = layout_of(self._dataset, self._workers)
            if isinstance(layout, str):
                self._reason = layout
            else:
                permutation.copy_(self._order(layout, permutation[:64].tolist()))
                self._permutations += 1
        if failures and _sharding(self._sampler)[0] > 1:
            raise RuntimeError("stridefs: --shuffle extents failed on this rank, and samples would "
                               "be lost if it worked on another") from failures[0]

    def _order(self, layout: Layout, seed: list[int]) -> Any:
        torch: Any = sys.modules["torch"]
        ranks, turn = _sharding(self._sampler)
        window_bytes = Options.window_bytes or Mount(layout.folder).status().window_bytes
        if ranks > 1:
            window_bytes //= int(os.environ.get("LOCAL_WORLD_SIZE", min(ranks, 8)))
        window = max(window_bytes // layout.sample_bytes, _LEAST_LANES)
        lanes = min(max(window_bytes // _EXTENT_BYTES, _LEAST_LANES), window)

        takers = torch.arange(len(layout.on_disk), device="cpu").div(turn, rounding_mode="floor")
        takers %= ranks
        counts = takers.bincount(minlength=ranks).tolist()
        self._first_needs = torch.zeros_like(takers) if window < counts[0] else None
        orders = []
        for rank, share in enumerate(_shares(layout, counts, _Dice(seed))):
            dice = _Dice(seed, rank)
            if self._first_needs is None or len(share) < lanes:
                orders.append(share[dice.permutation(len(share))])
            else:
                shuffled, by_extent = _shuffle(share, window, lanes, dice)
                self._first_needs[by_extent] = torch.arange(len(share), device="cpu")
                orders.append(shuffled)
        if self._first_needs is not None and layout.sorted_by_class:
            warn(f"the image is sorted by class, so with --shuffle extents a batch draws on at "
                 f"most {lanes} stretches of it, each of few classes; repack with --order shuffled")
        order = torch.empty_like(takers)
        order[takers.sort(stable=True).indices] = torch.cat(orders)
        return order

    def note_drawn(self, indices: Indices) -> None:
        """Warns if the loader shuffles, and not by us."""
        if not self._permutations and len(self._first_drawn) < _SAMPLES_JUDGED:
            self._first_drawn += indices
            if list(self._first_drawn) != sorted(self._first_drawn):
                warn(f"--shuffle extents leaves the order of {loader_of(self._dataset)} as it is: "
                     + self._reason)

    def rest_of_permutation(self, batches: Iterator[Any]) -> Iterator[Any]:
        """Up to and including the batch for which an endless sampler draws its next one."""
        permutations = self._permutations
        with self.active():
            while self._permutations == permutations and (batch := next(batches, None)) is not None:
                yield batch

    def by_extent(self, indices: Indices, head: int, tail: int) -> Order:
        """The order in which to fetch them. So many at either end may be of other permutations."""
        end = len(indices) - tail
        if self._first_needs is None or head >= end:
            return Order(indices)
        torch: Any = sys.modules["torch"]
        middle = torch.tensor(indices[head:end], device="cpu")
        places = self._first_needs[middle].sort(stable=True).indices
        shifts = places - torch.arange(len(places), device="cpu")
        return Order(indices[:head] + array("q", middle[places].tolist()) + indices[end:],
                     slack=int(shifts.max() - shifts.min()), follows_disk=True)
