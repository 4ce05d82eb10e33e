"""Guessing a loader's next epoch, so that the mount need not start from nothing when it begins."""

from __future__ import annotations

import contextlib
import os
import weakref
from typing import TYPE_CHECKING, Any

from .feed import Feed, Order
from .preview import Twin
from .source import Notes

if TYPE_CHECKING:
    from .preview import Indices

# Each iterator over a DataLoader, such as a validation pass, draws a seed or two.
_MOST_DRAWS = 16


class Sequel:
    """What one epoch of a sampler leaves for the next. A wrong guess costs only the overlap."""

    def __init__(self, sampler: Any, draws: int) -> None:
        self._draws: int | None = draws  # from the sampler's generator, between two epochs
        self._epoch_step = 1  # of a DistributedSampler
        self._last: Twin | None = None  # as the last epoch left it
        self._guess: Indices | None = None
        self._parked: list[Feed] = []  # whose mounts are fetching for the guess
        self._process = os.getpid()
        with contextlib.suppress(TypeError):
            weakref.finalize(sampler, self.withdraw).atexit = False

    def foresee(self, twin: Twin, feeds: list[Feed]) -> tuple[Indices, Order]:
        """This epoch's indices, and its order, which may go on into the next."""
        if self._last:
            self._draws = self._last.draws_until(twin, _MOST_DRAWS)
            self._epoch_step = twin.epoch - self._last.epoch
        indices = twin.run()
        self._last, guess = twin, None
        if not all(feed.data_fit for feed in feeds) and (self._draws is not None or not twin.draws):
            guess = twin.later(self._draws or 0, self._epoch_step).run()
        order = Order(indices + guess, guessed=len(guess)) if guess else Order(indices)
        if indices == self._guess:
            for feed, parked in zip(feeds, self._parked):
                feed.take_over(parked, order)
        self.withdraw()
        self._guess = guess
        return indices, order

    def park(self, feeds: list[Feed]) -> None:
        """Takes over the feeds of an epoch that has been drawn to its end."""
        self.withdraw()
        self._parked, self._process = feeds, os.getpid()

    def withdraw(self) -> None:
        feeds, self._parked = self._parked, []
        for feed in feeds if os.getpid() == self._process else ():
            with contextlib.suppress(OSError):
                feed.withdraw()


_sequels: Notes[Sequel] = Notes()


def sequel_of(loader: Any) -> Sequel:
    """An iterator draws its workers' seed when it is made, and persistent workers keep theirs."""
    draws = 0 if loader._num_workers and loader._persistent_workers else 1
    return _sequels.get(loader._index_sampler, None, lambda: Sequel(loader._index_sampler, draws))
