"""Learning which file each sample opens first, by asking for it and abandoning it there."""

from __future__ import annotations

import functools
import math
import os
import random
import sys
import time
from collections import Counter
from typing import Any, Callable, Iterator, Sequence

from . import Unforeseeable
from .mount import EXEMPT_NODES, Mount, Place
from .sandbox import Sandbox

_CHUNK = 128
_TRIAL_SAMPLES = 8
_MOST_CHILDREN = 8
_REFUSAL_S = 10e-6  # at the least
_TRIAL_CHOICES = 1024


class OpensNothing(Unforeseeable):
    """The samples lie elsewhere, or in a file that all of them share."""


def hidden_paths(error: Unforeseeable) -> str:
    return f"its dataset shows no list of paths, and cannot be run ahead, since {error}"


class _Abandoned(BaseException):
    """No Exception, so that a dataset which skips bad files lets it pass."""


class _Asker:
    """Lives in the sandbox. It stops Python's opens itself, and has the mount refuse all others."""

    def __init__(self, mount: Mount, dataset: Any) -> None:
        self._mount, self._dataset = mount, dataset
        self._exempt: list[int] = []
        self._is_asking = self._meets_refusals = False
        self._is_careful = True  # minds the mount's refusals at every turn, which costs time
        self._last_event_s = 0.0
        self._opened = ""
        self._error: BaseException | None = None
        mount.refuse_opens(self._exempt)
        sys.addaudithook(self._audit)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or not self._is_asking or isinstance(arguments[0], int):
            return
        path = os.fsdecode(arguments[0])
        if not self._opened:
            if not self._mount.holds(path) or (
                    self._exempt and self._mount.places([path])[0].node in self._exempt):
                return
            if not (self._is_careful and self._was_refused()):
                self._opened = path
        raise _Abandoned

    def _was_refused(self) -> bool:
        if (node := self._mount.refuse_opens(self._exempt)) and not self._opened:
            self._opened, self._meets_refusals = self._mount.path(node), True
        return bool(node)

    def _profile(self, *_: Any) -> None:
        """Stops a sample right after a refusal, or it might sleep or try other files for ever."""
        was_slow = time.perf_counter() - self._last_event_s > _REFUSAL_S
        if was_slow and self._is_asking and self._was_refused():
            raise _Abandoned
        self._last_event_s = time.perf_counter()

    def _first_path(self, index: int) -> str:
        self._opened, self._is_asking, self._last_event_s = "", True, time.perf_counter()
        try:
            sys.setprofile(self._profile if self._is_careful else None)
            self._dataset[index]
        except _Abandoned:
            pass
        except Exception as error:
            self._error = error
        self._is_asking = False
        sys.setprofile(None)
        if not self._opened:
            self._was_refused()
        return self._opened

    def first_files(self, indices: Sequence[int], seed: int) -> list[Place]:
        """Seeded, so that all ranks find the same even if a few samples pick a file at random."""
        random.seed(seed)
        sys.modules["torch"].default_generator.manual_seed(seed)
        if numpy_random := sys.modules.get("numpy.random"):
            numpy_random.seed(seed % 2**32)
        return self._mount.places(list(map(self._first_path, indices)))

    def try_out(self, indices: Sequence[int]) -> None:
        """Exempts what most samples open first, such as a table of labels."""
        while True:
            self._error = None
            nodes = [place.node for place in self.first_files(indices, 0)]
            common = Counter(filter(None, nodes)).most_common(1)
            if not common and self._error:
                raise Unforeseeable(f"it raises {self._error!r}")
            if not common or len(self._exempt) == EXEMPT_NODES:
                raise OpensNothing("it opens no file of its own")
            if 2 * common[0][1] <= max(len(nodes), 2):
                break
            self._exempt.append(common[0][0])
            self._mount.refuse_opens(self._exempt)
        again = [place.node for place in self.first_files(indices, 1)]
        if 2 * sum(one != other for one, other in zip(nodes, again)) > len(nodes):
            raise Unforeseeable("it picks its files at random")
        self._is_careful = self._meets_refusals


def _spaced(items: Sequence[int], count: int) -> Sequence[int]:
    return items[::max(-(-len(items) // count), 1)]


def _ask(folder: str, dataset: Any, indices: Sequence[int], is_wanted: Callable[[int], bool],
         starts: range) -> Iterator[Any]:
    mount = Mount(folder)
    with mount.connected():
        asker = _Asker(mount, dataset)
        choices = list(dict.fromkeys(filter(is_wanted, _spaced(indices, _TRIAL_CHOICES))))
        if len(choices) >= _TRIAL_SAMPLES:
            asker.try_out(_spaced(choices, _TRIAL_SAMPLES))
        for start in starts:
            wanted = list(dict.fromkeys(filter(is_wanted, indices[start:start + _CHUNK])))
            yield wanted, [tuple(place) for place in asker.first_files(wanted, start)]


class DryRun:
    """Goes through the indices in the background, in their order."""

    def __init__(self, mount: Mount, dataset: Any, indices: Sequence[int],
                 is_wanted: Callable[[int], bool], workers: int) -> None:
        if not mount.allows_dry_runs():
            raise Unforeseeable("the setting dry_run is off")
        self.done, self._length = 0, len(indices)
        starts = range(0, len(indices), _CHUNK)
        count = min(max(workers // 2, 1), _MOST_CHILDREN, len(starts))
        ask = functools.partial(_ask, mount.folder, dataset, indices, is_wanted)
        self._children = [Sandbox(functools.partial(ask, starts[child::count]))
                          for child in range(count)]

    def results(self, needed: int, wait_s: float) -> Iterator[tuple[int, Place]]:
        """The wanted indices with their files, as far as they have come. Waits for `needed`."""
        deadline = time.monotonic() + wait_s
        while self.done < self._length:
            child = self._children[self.done // _CHUNK % len(self._children)]
            left_s = deadline - time.monotonic() if self.done < needed else 0
            if left_s < math.inf and not child.has_answer(max(left_s, 0)):
                return
            indices, places = child.answer()
            self.done = min(self.done + _CHUNK, self._length)
            yield from zip(indices, map(Place._make, places))
        self._children = []
