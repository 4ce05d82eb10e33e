"""Following an IterableDataset, in whichever process iterates over it."""

from __future__ import annotations

import functools
import os
import sys
import threading
from typing import Any, Iterator, List

from . import Options, warn
from .announcement import Announcement, usual_spread
from .harmless import LAST_RESORT, explain, harmless, loader_of
from .lists import LEAST_FILES, Found, find_list, is_evenly_spaced
from .mount import MAX_SPANS, NO_SAMPLE, WHOLE_FILE, Mount, Owner, Span
from .watch import point_out_fork_server

_FOLLOWERS = "_stridefs_followers"
_MOST_LOOKS = 256  # a dataset of large shards shows few files, and needs no list
_SEND_S = 0.05


class _Follower:
    """Watches the first opens on one mount, and then announces the list that they are from."""

    def __init__(self, folder: str, dataset: Any) -> None:
        self._mount, self._loader = Mount(folder), loader_of(dataset)
        self._worker = sys.modules["torch.utils.data"].get_worker_info()
        self._name = (os.getppid(), self._worker.id) if self._worker else os.getpid(), id(dataset)
        self._number = int.from_bytes(os.urandom(8), "little")
        self._announcement: Announcement | None = None
        self._samples_left = 0  # of what was announced
        self._opened: list[Span] = []
        self._looks_left = 0 if self._mount.status().data_fit else _MOST_LOOKS

    def give_up(self) -> None:
        self._announcement, self._samples_left, self._looks_left = None, 0, 0

    def look(self, fetcher: Any, is_between_samples: bool) -> None:
        if not (self._looks_left or is_between_samples and self._announcement):
            return
        with harmless(self._loader, self.give_up):
            if self._announcement:
                self._announcement.send(_SEND_S)
                self._samples_left -= 1
                if self._samples_left > 0:
                    return
                # There may be more than the mount would keep, or another list to come.
                self._announcement, self._opened, self._looks_left = None, [], _MOST_LOOKS
            with self._mount.connected():
                self._watch([fetcher.dataset_iter, fetcher.dataset], is_between_samples)

    def _watch(self, roots: list[Any], is_between_samples: bool) -> None:
        """Within a sample a generator is running, and hides what it holds."""
        known = len(self._opened)
        self._looks_left -= 1
        self._mount.mark(self._number, NO_SAMPLE, 0)
        self._opened += [span for _, spans in self._mount.collect(self._number) for span in spans
                         if span[1] == WHOLE_FILE and span not in self._opened]
        del self._opened[MAX_SPANS:]
        is_last = is_between_samples and len(self._opened) == MAX_SPANS
        if is_last or len(self._opened) > max(known, LEAST_FILES - 1):
            workers = self._worker.num_workers if self._worker else 1
            if found := find_list(self._mount, roots, self._opened, workers, is_last):
                self._announce(found)
            elif is_last:
                explain(self._loader, "it is an iterable, and holds no list of paths in the order "
                        f"of its reads; make that list before the loop, or {LAST_RESORT}",
                        [self._mount.folder])
            if found or is_last:
                self._looks_left = 0
        if self._looks_left:
            self._mount.mark(self._number, 0, 0)

    def _announce(self, found: Found) -> None:
        mount, rows, places = self._mount, found.rows, found.places

        def spans_of(some_rows: Any) -> list[Span]:
            columns = [column.spans(mount, found.tables, some_rows) for column in found.columns]
            return [span for spans in zip(*columns) for span in spans]

        if is_evenly_spaced(places):
            step = places[1] - places[0]
            # Workers that take turns by batches share the first one's announcement.
            if step == 1 and 0 < places[0] < usual_spread(len(rows)) and self._worker and (
                    self._worker.id):
                return
            rows = rows[places[-1] + step::step]
        if len(rows):
            self._announcement = Announcement(mount, self._name, rows, spans_of,
                                              Owner.PARENT if self._worker else Owner.SENDER)
            self._samples_left = self._announcement.kept
            self._announcement.send(_SEND_S)


class _Fetching(threading.local):
    fetcher: Any = None  # while it makes a batch in one go
    is_audited = False


_fetching = _Fetching()


def _look(fetcher: Any, is_between_samples: bool) -> None:
    outer, _fetching.fetcher = _fetching.fetcher, None  # since looking opens things too
    for follower in getattr(fetcher, _FOLLOWERS, ()):
        follower.look(fetcher, is_between_samples)
    _fetching.fetcher = outer


def _audit(event: str, _: Any) -> None:
    if event == "open" and _fetching.fetcher:
        _look(_fetching.fetcher, False)


class _Turns(List[None]):
    """PyTorch takes one sample for each item of a batch of these."""

    fetcher: Any

    def __iter__(self) -> Iterator[None]:
        for _ in range(len(self)):
            _look(self.fetcher, True)
            yield None


def _begin(fetcher: Any) -> None:
    setattr(fetcher, _FOLLOWERS, [])
    point_out_fork_server(Options.folders)
    worker = sys.modules["torch.utils.data"].get_worker_info()
    if Options.extents and not (worker and worker.id):
        warn(f"--shuffle extents leaves the order of {loader_of(fetcher.dataset)} as it is, since "
             "it has no sampler")
    setattr(fetcher, _FOLLOWERS, [_Follower(folder, fetcher.dataset) for folder in Options.folders])
    # An audit hook is for good, so the training process itself is spared it.
    if worker and not fetcher.auto_collation and not _fetching.is_audited:
        _fetching.is_audited = True
        sys.addaudithook(_audit)


def patch(fetcher_class: Any) -> None:
    fetch = fetcher_class.fetch

    @functools.wraps(fetch)
    def look_and_fetch(fetcher: Any, batch: Any) -> Any:
        if not hasattr(fetcher, _FOLLOWERS):
            with harmless(loader_of(fetcher.dataset)):
                _begin(fetcher)
        if fetcher.auto_collation:
            turns = _Turns(batch)
            turns.fetcher = fetcher
            return fetch(fetcher, turns)
        _look(fetcher, True)
        outer, _fetching.fetcher = _fetching.fetcher, fetcher
        try:
            return fetch(fetcher, batch)
        finally:
            _fetching.fetcher = outer

    fetcher_class.fetch = look_and_fetch
