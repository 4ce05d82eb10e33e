"""Keeping one mount supplied with the coming part of one loader's order."""

from __future__ import annotations

import time
from typing import Any, NamedTuple, Sequence

from .mount import NO_SPAN, Mount, Span
from .source import Source

_CHUNK = 4096
_FIRST_PUSH_S = 0.5
_PUSH_S = 0.05
_CHECK_EVERY = 64  # batches
_PLACES_SAMPLED = 48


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
    def __init__(self, folder: str, dataset: Any, loader: int) -> None:
        self.mount = Mount(folder)
        self.loader = loader
        with self.mount.connected():
            self.source = Source(self.mount, dataset)
        self.data_fit = self.mount.status().data_fit
        self._batches = 0
        self._watched_until = 0  # the batch by which all that is being watched will be loaded
        self._order: Order | None = None
        self._stale = False
        self._width = self._capacity = self._sent = self._end = 0
        self._next_head: list[Span] = []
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
            self.data_fit = self.mount.status().data_fit
            if self.data_fit:  # the kernel's cache hides most reads, and no order is needed
                return
            for index, spans in samples:
                part, inner = self.source.locate(index)
                part.note(inner, spans)
            for part in self.source.parts:
                self._stale |= part.review(self.mount, last)

    def push(self, order: Order, unread: int, issued: int, spread: int, goes_on: bool) -> None:
        """Sends as much of the order as the mount has room for and a short pause allows."""
        now, length = time.monotonic(), order.epoch_length
        deadline = now + _PUSH_S
        unread, spread = max(unread - order.slack, 0), spread + order.slack
        is_due = self._stale and now >= self._quiet_until and issued < length
        if order is not self._order or is_due:
            self._begin(order, unread, spread)
            deadline = now + _FIRST_PUSH_S
        if not self._width:
            return
        end = self._end if goes_on else max(length, self._sent)
        # The mount looks back as far as `spread`.
        room_end = min(max(unread - spread, 0) + self._capacity, end)
        room_end = max(room_end, min(issued + order.slack, end))
        if issued < length and room_end < min(self._sent + min(_CHUNK, self._capacity // 4), end):
            room_end = self._sent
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

    def _begin(self, order: Order, unread: int, spread: int) -> None:
        """Each new start in an epoch waits longer, since it costs what was fetched ahead."""
        if not self.source.width():
            self.withdraw()
        self._order, self._stale, self._sent = order, False, unread
        self._width = self.source.width()
        if self._width:
            length = order.epoch_length
            # Such an order needs no head start, which would only be in the way of other loaders.
            follows_disk = order.follows_disk or self._ascends(order.indices, length // 2)
            self._note_end(order, length if follows_disk else len(order.indices))
            self._capacity = self.mount.begin(self.loader, unread, self._end, self._width, spread,
                                              follows_disk)
            if self._end > length:
                self.mount.go_on(self.loader)
            self._quiet_until = time.monotonic() + self._quiet_s
            self._quiet_s *= 2

    def _head(self, order: Order, start: int) -> list[Span]:
        return self.source.spans(order.indices[start:start + _PLACES_SAMPLED], self.source.width())

    def _note_end(self, order: Order, end: int) -> None:
        length = order.epoch_length
        self._end, self._next_head = end, self._head(order, length) if end > length else []

    def park(self) -> Parked | None:
        """Hands on the order, once its epoch has been drawn, if it goes on into the next."""
        if not (self._order and self._width and self._next_head):
            return None
        parked = Parked(self.mount, self.loader, self._capacity, self._next_head,
                        self._sent - self._order.epoch_length)
        self._width = 0
        return parked

    def take_over(self, parked: Parked, order: Order) -> bool:
        """Goes on with a parked order, if that has come as far as ours and names the same files."""
        if parked.mount.folder != self.mount.folder or parked.sent < 0:
            return False
        with self.mount.connected():
            if parked.head != self._head(order, 0):
                return False
            self.loader, self._capacity, self._sent = parked.loader, parked.capacity, parked.sent
            self._order, self._width = order, self.source.width()
            self._note_end(order, len(order.indices))
        return True

    def _ascends(self, indices: Sequence[int], start: int) -> bool:
        """Whether the order runs along the disk, so that a small part of the cache serves it."""
        spans = [span for span in self.source.spans(indices[start:start + _PLACES_SAMPLED], 1)
                 if span != NO_SPAN]
        places = self.mount.places([self.mount.path(node) for node, _, _ in spans])
        offsets = [place.image_offset + span[2] for place, span in zip(places, spans)]
        rising = sum(earlier <= later for earlier, later in zip(offsets, offsets[1:]))
        return rising > _PLACES_SAMPLED * 5 // 6

    def withdraw(self) -> None:
        if self._width:
            self._width = 0
            self.mount.withdraw(self.loader)
