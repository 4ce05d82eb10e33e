"""Finding out what a sampler will yield, without changing what it does yield."""

from __future__ import annotations

import copy
import gc
import itertools
import operator
import os
import random
import select
import signal
import sys
import time
import warnings
from array import array
from types import ModuleType
from typing import TYPE_CHECKING, Any, Iterable, Iterator, NoReturn

if TYPE_CHECKING:
    Indices = array[int]

_CHILD_DRAINS_S = 2
_CHILD_LIMIT_S = 10
_ITEMS_SEEN = 16
_LEVELS_SEEN = 6


class Unforeseeable(Exception):
    """The message says why, for the user."""


def indices_of(batch: Any) -> Indices:
    """What a sampler yielded, be it one index or many."""
    if hasattr(batch, "tolist"):
        batch = batch.tolist()
    try:
        return array("q", batch[:] if isinstance(batch, (list, tuple)) else [operator.index(batch)])
    except (TypeError, OverflowError):
        raise Unforeseeable("the sampler yields something other than whole numbers") from None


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


def _is_shared(value: Any) -> bool:
    if isinstance(value, sys.modules["torch"].Tensor):
        return bool(value.is_shared())
    return str(type(value).__module__).startswith("multiprocessing")


def _parts_of(value: Any) -> Iterable[Any]:
    if isinstance(value, (dict, list, tuple)):
        return itertools.islice(value.values() if isinstance(value, dict) else value, _ITEMS_SEEN)
    return () if isinstance(value, (type, ModuleType)) else getattr(value, "__dict__", {}).values()


def _shares_memory(sampler: Any) -> bool:
    """Whether a forked copy of the sampler could change the original, or its dataset."""
    level = [sampler]
    for _ in range(_LEVELS_SEEN):
        if any(map(_is_shared, level)):
            return True
        level = list({id(part): part for value in level for part in _parts_of(value)}.values())
    return False


def _isolate_child(datasets: Iterable[Any], kept_fd: int) -> None:
    """Keeps the sampler from loading samples, printing, or talking to other ranks."""
    gc.disable()
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals() - {signal.SIGALRM})
    signal.alarm(_CHILD_LIMIT_S)
    nowhere = os.open(os.devnull, os.O_RDWR)
    for fd in map(int, os.listdir("/proc/self/fd")):
        if fd != kept_fd:
            os.dup2(nowhere, fd)
    for dataset in datasets:
        if type(dataset).__module__ != "builtins":
            type(dataset).__getitem__ = lambda *_: os._exit(1)
    sys.modules["torch"].set_num_threads(1)


def _drain_in_child(batches: Iterator[Any], datasets: Iterable[Any], limit: int,
                    random_state: Any, fd: int) -> NoReturn:
    try:
        _isolate_child(datasets, fd)
        random.setstate(random_state)  # a fork reseeds it
        indices, deadline = array("q"), None
        while (batch := next(batches, None)) is not None:  # iter() might start a new epoch
            indices.extend(indices_of(batch))
            deadline = deadline or time.monotonic() + _CHILD_DRAINS_S
            if len(indices) >= limit or time.monotonic() > deadline:
                break
        with open(fd, "wb") as pipe:
            indices.append(len(indices))  # proves that the answer is whole
            indices.tofile(pipe)
    finally:
        os._exit(0)


def _read_answer(fd: int) -> bytes:
    poller, pieces = select.poll(), []
    poller.register(fd, select.POLLIN)
    while poller.poll(_CHILD_LIMIT_S * 1000):
        pieces.append(os.read(fd, 1 << 20))
        if not pieces[-1]:
            break
    return b"".join(pieces)


def by_fork(loader: Any, datasets: Iterable[Any], limit: int) -> Indices:
    """Drains the loader's iterator in a child. Foreign code may keep its state anywhere."""
    workers = getattr(loader, "_workers", [])
    forks_anyway = workers and workers[0]._popen.method == "fork"
    if sys.modules["torch"].cuda.is_initialized() and not forks_anyway:
        raise Unforeseeable("a custom sampler can be foreseen only by forking, and this process "
                            "holds a GPU and does not fork its workers")
    if _shares_memory(loader._index_sampler):
        raise Unforeseeable("the sampler or its dataset keeps state in shared memory")

    random_state = random.getstate()
    reading, writing = os.pipe()
    with open(reading, "rb"), open(writing, "wb") as write_end, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        child = os.fork()
        if child == 0:
            _drain_in_child(loader._sampler_iter, datasets, limit, random_state, writing)
        write_end.close()
        try:
            answer = _read_answer(reading)
        finally:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
    indices = array("q", answer[:len(answer) // 8 * 8])
    if not indices or indices.pop() != len(indices):
        raise Unforeseeable("the sampler cannot run ahead: it loads samples, waits for another "
                            "process, or yields something other than whole numbers")
    return indices
