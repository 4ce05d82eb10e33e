"""Guessing a loader's next epoch, so that the mount need not start from nothing when it begins."""

from __future__ import annotations

import contextlib
import os
import weakref
from typing import TYPE_CHECKING, Any

from .feed import Feed, Order, Parked
from .notes import Notes
from .preview import Twin, draws_between

if TYPE_CHECKING:
    from .preview import Indices

# Each iterator over a DataLoader, such as a validation pass, draws a seed or two.
_MOST_DRAWS = 16


class Sequel:
    """What one epoch of a sampler leaves for the next. A wrong guess costs only the overlap.

    It lives as long as the sampler, and so must hold nothing that could lead back to that.
    """

    def __init__(self, sampler: Any, draws: int) -> None:
        self._draws: int | None = draws  # from the sampler's generator, between two epochs
        self._epoch_step = 1  # of a DistributedSampler
        self._last: tuple[Any, int] | None = None  # the generator and the epoch, as they were left
        self._guess: Indices | None = None
        self._parked: list[Parked] = []
        self._process = os.getpid()
        self.epochs = 0
        self._is_kept = False
        with contextlib.suppress(TypeError):
            weakref.finalize(sampler, self._withdraw).atexit = False
            self._is_kept = True

    def foresee(self, twin: Twin, feeds: list[Feed]) -> tuple[Indices, Order]:
        """This epoch's indices, and its order, which may go on into the next."""
        self.epochs += 1
        if self._last:
            self._draws = draws_between(self._last[0], twin.generator, _MOST_DRAWS)
            self._epoch_step = twin.epoch - self._last[1]
        indices, guess = twin.run(), None
        self._last = twin.generator, twin.epoch
        if (self._is_kept and not all(feed.data_fit for feed in feeds)
                and (self._draws is not None or not twin.draws)):
            guess = twin.later(self._draws or 0, self._epoch_step).run()
        order = Order(indices + guess, guessed=len(guess)) if guess else Order(indices)
        if indices == self._guess:
            self._parked = [parked for parked in self._parked
                            if not any(feed.take_over(parked, order) for feed in feeds)]
        self._withdraw()
        self._guess = guess
        return indices, order

    def park(self, feeds: list[Feed]) -> None:
        self._withdraw()
        self._parked = [parked for feed in feeds if (parked := feed.park())]
        self._process = os.getpid()

    def _withdraw(self) -> None:
        orders, self._parked = self._parked, []
        for parked in orders if os.getpid() == self._process else ():
            with contextlib.suppress(OSError):
                parked.mount.withdraw(parked.loader)


_sequels: Notes[Sequel] = Notes()


def sequel_of(loader: Any) -> Sequel:
    """An iterator draws its workers' seed when it is made, and persistent workers keep theirs."""
    draws = 0 if loader._num_workers and loader._persistent_workers else 1
    return _sequels.get(loader._index_sampler, None, lambda: Sequel(loader._index_sampler, draws))
