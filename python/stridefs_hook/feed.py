"""Keeping one mount supplied with the coming part of one loader's order."""

from __future__ import annotations

import time
from typing import Any, NamedTuple, Sequence

from . import Unforeseeable
from .dry_run import DryRun, OpensNothing, hidden_paths
from .harmless import LAST_RESORT, explain, loader_of
from .mount import ASCENT_SAMPLES, Mount, Span
from .source import Source

_CHUNK = 4096
_FIRST_PUSH_S = 0.5
_PUSH_S = 0.05
_CHECK_EVERY = 64  # batches
_PATIENCE_S = 5  # with a dry run that has not come as far as the loader, in all


class Order(NamedTuple):
    indices: Sequence[int]
    slack: int = 0  # how far from its place here a sample may really be read
    follows_disk: bool = False
    guessed: int = 0  # how many of the indices, at their end, belong to the next epoch

    @property
    def epoch_length(self) -> int:
        return len(self.indices) - self.guessed


class Parked(NamedTuple):
    """An order between two epochs. It must not keep the dataset alive."""

    mount: Mount
    loader: int
    capacity: int
    head: list[Span]  # what the next epoch was said to begin with
    sent: int  # of the next epoch


class Feed:
    def __init__(self, folder: str, dataset: Any, loader: int, workers: int) -> None:
        self.mount = Mount(folder)
        self.loader = loader
        self.source = Source(self.mount, dataset)
        with self.mount.connected():
            for part, inner in self.source.parts.items():
                part.begin_epoch(self.mount, inner)
        self.data_fit = self.mount.status().data_fit
        self._batches = 0
        self._watched_until = 0  # the batch by which all that is being watched will be loaded
        self._order: Order | None = None
        self._stale = False
        self._width = self._capacity = self._sent = self._end = 0
        self._workers = workers
        self._dry_run: DryRun | None = None
        self._asked: tuple[Order, int] | None = None  # what it goes through, and from where
        self._patience_s: float = _PATIENCE_S
        self._quiet_until, self._quiet_s = 0.0, 0.05

    def wants_to_watch(self, batch: Sequence[int], in_flight: int) -> bool:
        """Called for each batch. Picks the first, one now and then, and all that can teach."""
        self._batches += 1
        wanted = self._batches % _CHECK_EVERY == 1 or (
            not self.data_fit and any(part.is_curious() for part in self.source.parts)
            and any(part.wants_to_watch(index) for part, index in map(self.source.locate, batch)))
        if wanted:
            self._watched_until = self._batches + in_flight
        return wanted

    def review(self, last: bool = False) -> None:
        if self._batches > self._watched_until and not last:
            return
        with self.mount.connected():
            samples = list(self.mount.collect(self.loader))
            self.data_fit, _, is_inferred = self.mount.status()
            if self.data_fit:  # the kernel's cache hides most reads, and no order is needed
                return
            for index, spans in samples:
                part, inner = self.source.locate(index)
                part.note(inner, spans)
            for part in self.source.parts:
                part.is_inferred |= bool(is_inferred)
                trouble, first_files = part.trouble, part.first_files
                self._stale |= part.review(self.mount, last)
                if part.first_files is not first_files:
                    self._asked = None
                if part.trouble != trouble:
                    self._explain(part.trouble)

    def _explain(self, trouble: str) -> None:
        explain(loader_of(self.source.datasets[0]), f"{trouble}; keep all of a sample's paths in "
                f"a list on the dataset, or {LAST_RESORT}", [self.mount.folder])

    def _known_end(self, order: Order, unread: int, issued: int) -> int:
        """How far the order's files are known, for which a dry run may have to go ahead."""
        parts = [part for part in self.source.parts
                 if part.first_files and 0 in part.first_files.known]
        if self.data_fit or not parts:
            self._dry_run = None
            return len(order.indices)
        began = time.monotonic()
        try:
            if not (self._dry_run and self._asked and self._asked[0] is order):
                self._dry_run = self.source.dry_run(order.indices[unread:], self._workers)
                self._asked = order, unread
            start = self._asked[1]
            is_behind = start + self._dry_run.done < issued
            self.source.note_first_files(self._dry_run.results(issued - start, self._patience_s))
            self._patience_s -= time.monotonic() - began if is_behind else 0
            return start + self._dry_run.done
        except Unforeseeable as error:
            trouble = "" if isinstance(error, OpensNothing) else hidden_paths(error)
            for part in parts:
                part.stop_asking(trouble)
            if trouble:
                self._explain(trouble)
            self._dry_run, self._stale, self._quiet_until = None, True, 0
            return len(order.indices)

    def push(self, order: Order, unread: int, issued: int, spread: int, goes_on: bool) -> None:
        """Sends as much of the order as the mount has room for and a short pause allows."""
        unread, spread = max(unread - order.slack, 0), spread + order.slack
        known_end = max(self._known_end(order, unread, issued), issued)
        now, length = time.monotonic(), order.epoch_length
        deadline = now + _PUSH_S
        is_due = self._stale and now >= self._quiet_until and issued < length
        if order is not self._order or is_due:
            self._begin(order, unread, spread, known_end)
            deadline = now + _FIRST_PUSH_S
        if not self._width:
            return
        end = self._end if goes_on else max(length, self._sent)
        # The mount looks back as far as `spread`.
        room_end = min(max(unread - spread, 0) + self._capacity, end)
        room_end = max(room_end, min(issued + order.slack, end))
        if issued < length and room_end < min(self._sent + min(_CHUNK, self._capacity // 4), end):
            room_end = self._sent
        room_end = max(min(room_end, known_end), self._sent)
        if self._sent == room_end and self._batches % _CHECK_EVERY:
            return
        with self.mount.connected():
            while True:
                chunk = order.indices[self._sent:min(self._sent + _CHUNK, room_end)]
                spans = self.source.spans(chunk, self._width)
                if not self.mount.append(self.loader, spans, self._width):
                    self._stale, self._width = True, 0
                    return
                self._sent += len(chunk)
                if self._sent >= room_end or time.monotonic() > deadline and self._sent > issued:
                    return

    def _begin(self, order: Order, unread: int, spread: int, known_end: int) -> None:
        """Each new start in an epoch waits longer, since it costs what was fetched ahead."""
        if not self.source.width():
            self.withdraw()
        self._order, self._stale, self._sent = order, False, unread
        self._width = self.source.width()
        if self._width:
            length = order.epoch_length
            # Such an order needs no head start, which would only be in the way of other loaders.
            middle = max(min(length // 2, known_end - ASCENT_SAMPLES), 0)
            follows_disk = order.follows_disk or self.mount.ascends(self._head(order, middle, 1))
            self._end = length if follows_disk else len(order.indices)
            self._capacity = self.mount.begin(self.loader, unread, self._end, self._width, spread,
                                              follows_disk)
            if self._end > length:
                self.mount.go_on(self.loader)
            self._quiet_until = time.monotonic() + self._quiet_s
            self._quiet_s *= 2

    def _head(self, order: Order, start: int, width: int) -> list[Span]:
        return self.source.spans(order.indices[start:start + ASCENT_SAMPLES], width)

    def park(self) -> Parked | None:
        """Hands on the order, once its epoch has been drawn, if it goes on into the next."""
        if not (self._order and self._width and self._end > self._order.epoch_length):
            return None
        length = self._order.epoch_length
        with self.mount.connected():
            head = self._head(self._order, length, self._width)
        parked = Parked(self.mount, self.loader, self._capacity, head, self._sent - length)
        self._width = 0
        return parked

    def take_over(self, parked: Parked, order: Order) -> bool:
        """Goes on with a parked order, if that has come as far as ours and names the same files."""
        if parked.mount.folder != self.mount.folder or parked.sent < 0:
            return False
        with self.mount.connected():
            if parked.head != self._head(order, 0, self.source.width()):
                return False
            self.loader, self._capacity, self._sent = parked.loader, parked.capacity, parked.sent
            self._order, self._width, self._end = order, self.source.width(), len(order.indices)
        return True

    def withdraw(self) -> None:
        self._dry_run = None
        if self._width:
            self._width = 0
            self.mount.withdraw(self.loader)
