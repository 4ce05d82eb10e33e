"""Finding out what a sampler will yield, without changing what it does yield."""

from __future__ import annotations

import copy
import operator
import sys
import time
from array import array
from typing import TYPE_CHECKING, Any, Iterable, Iterator, NoReturn

from . import Unforeseeable
from .harmless import LAST_RESORT
from .sandbox import Sandbox

if TYPE_CHECKING:
    Indices = array[int]

_CHILD_DRAINS_S = 2


def indices_of(batch: Any) -> Indices:
    """What a sampler yielded, be it one index or many."""
    if hasattr(batch, "tolist"):
        batch = batch.tolist()
    try:
        return array("q", batch[:] if isinstance(batch, (list, tuple)) else [operator.index(batch)])
    except (TypeError, OverflowError):
        raise Unforeseeable("its sampler yields something other than whole numbers; "
                            + LAST_RESORT) from None


def iterates_like(sampler: Any, *class_names: str) -> bool:
    """Whether it is one of PyTorch's samplers, or a subclass that keeps its way of iterating."""
    classes = sys.modules["torch.utils.data"]
    return any(getattr(type(sampler), "__iter__", None) is getattr(classes, name).__iter__
               for name in class_names)


def _copy_of(generator: Any, draws: int = 0) -> Any:
    """As it would be once that many seeds had been drawn from it."""
    torch: Any = sys.modules["torch"]
    twin = torch.Generator()
    twin.set_state(generator.get_state())
    for _ in range(draws):
        torch.empty((), dtype=torch.int64, device="cpu").random_(generator=twin)
    return twin


def draws_between(earlier: Any, later: Any, most: int) -> int | None:
    return next((draws for draws in range(most)
                 if _copy_of(earlier, draws).get_state().equal(later.get_state())), None)


class Twin:
    """A copy of one of PyTorch's own samplers, whose only state is a generator on the CPU."""

    def __init__(self, sampler: Any, length: int | None, generator: Any = None) -> None:
        self._sampler, self._length = copy.copy(sampler), length
        own = getattr(sampler, "generator", None)
        self.generator = generator or _copy_of(own or sys.modules["torch"].default_generator)
        if own is not None:
            self._sampler.generator = self.generator
        epoch = getattr(sampler, "__dict__", {}).get("epoch")
        self.epoch = epoch if type(epoch) is int else -1
        self.draws = False  # whether running it has moved the generator

    def run(self) -> Indices:
        torch: Any = sys.modules["torch"]
        before, default_state = self.generator.get_state(), torch.get_rng_state()
        try:
            torch.set_rng_state(before)
            indices = indices_of(list(self._sampler))[:self._length]
            if getattr(self._sampler, "generator", None) is None:
                self.generator.set_state(torch.get_rng_state())
        finally:
            torch.set_rng_state(default_state)
        self.draws = not before.equal(self.generator.get_state())
        return indices

    def later(self, draws: int, epochs: int) -> Twin:
        """The same, once others have drawn that many seeds and set_epoch() has been called."""
        twin = Twin(self._sampler, self._length, _copy_of(self.generator, draws))
        if self.epoch >= 0:
            vars(twin._sampler)["epoch"] = self.epoch + epochs
        return twin


def by_copy(sampler: Any, limit: int, length: int | None = None) -> Twin | None:
    if iterates_like(sampler, "BatchSampler"):
        return by_copy(sampler.sampler, limit,
                       len(sampler) * sampler.batch_size if sampler.drop_last else None)
    if type(sampler) in (list, tuple, range) and all(type(item) is int for item in sampler):
        return Twin(sampler, length)
    if not iterates_like(sampler, "SequentialSampler", "RandomSampler", "SubsetRandomSampler",
                         "WeightedRandomSampler", "DistributedSampler"):
        return None
    state = [getattr(sampler, name, None) for name in ("generator", "weights")]
    if any(item is not None and item.device.type != "cpu" for item in state):
        return None
    return None if getattr(sampler, "num_samples", 0) > limit else Twin(sampler, length)


class _LoadsSamples(BaseException):
    pass


def _refuse_sample(*_: Any) -> NoReturn:
    raise _LoadsSamples


def _drain(batches: Iterator[Any], datasets: Iterable[Any], limit: int) -> Iterator[Indices]:
    for dataset in datasets:
        if type(dataset).__module__ != "builtins":
            type(dataset).__getitem__ = _refuse_sample
    indices, deadline = array("q"), time.monotonic() + _CHILD_DRAINS_S
    try:
        while (batch := next(batches, None)) is not None:  # iter() might start a new epoch
            indices.extend(indices_of(batch))
            if len(indices) >= limit or time.monotonic() > deadline:
                break
    except _LoadsSamples:
        raise Unforeseeable("it loads samples") from None
    yield indices


def by_fork(batches: Iterator[Any], datasets: Iterable[Any], limit: int) -> Indices:
    """Drains the iterator in a sandbox. Foreign code may keep its state anywhere."""
    try:
        indices: Indices = Sandbox(lambda: _drain(batches, datasets, limit)).answer()
    except Unforeseeable as error:
        raise Unforeseeable(f"its sampler cannot be run ahead, since {error}; have it settle the "
                            "epoch's order before it yields the first index") from None
    return indices
