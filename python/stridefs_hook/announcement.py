"""Handing a mount a whole list, for a reader whose progress we cannot follow."""

from __future__ import annotations

import hashlib
import os
import time
from typing import Any, Callable, Sequence

from . import warn
from .mount import ASCENT_SAMPLES, NO_SPAN, Mount, Owner, Span

_CHUNK = 4096
_LEAST_SPREAD, _MOST_SPREAD = 256, 4096  # as in hint_protocol.h


def usual_spread(length: int) -> int:
    return min(max(length // 4, _LEAST_SPREAD), _MOST_SPREAD)


class Announcement:
    """`spans_of` gives the same number of spans for each of the items that it is passed."""

    def __init__(self, mount: Mount, name: Any, items: Sequence[Any],
                 spans_of: Callable[[Sequence[Any]], list[Span]], owner: Owner = Owner.SENDER,
                 spread: int = 0, passes: int = 1) -> None:
        """It replaces the last one of that `name`."""
        self._mount, self._spans_of, self._sent = mount, spans_of, 0
        self._identity = int.from_bytes(hashlib.sha256(repr(name).encode()).digest()[:8], "little")
        with mount.connected():
            self._width = len(spans_of(items[:1]))
            middle = spans_of(items[len(items) // 2:][:ASCENT_SAMPLES])[::self._width]
            self.kept = mount.begin(self._identity, 0, len(items), self._width,
                                    spread or usual_spread(len(items)), mount.ascends(middle),
                                    owner=owner)
            if self.kept == len(items) and passes > 1:
                mount.repeat(self._identity, passes)
        self._items = items[:self.kept]

    def send(self, for_s: float = float("inf")) -> None:
        deadline = time.monotonic() + for_s
        while self._sent < len(self._items) and time.monotonic() < deadline:
            with self._mount.connected():
                spans = self._spans_of(self._items[self._sent:self._sent + _CHUNK])
                is_wanted = self._mount.append(self._identity, spans, self._width)
            self._sent = self._sent + _CHUNK if is_wanted else len(self._items)


def announce_paths(paths: list[str], name: str) -> int:
    try:
        mount = Mount.holding(paths[0])
    except (IndexError, ValueError):
        return 0
    with mount.connected():
        spans = mount.files(paths)
    files = [span for span in spans if span != NO_SPAN]
    if len(files) < len(paths):
        warn(f"announce() left out {len(paths) - len(files)} of the paths, which name no file in "
             f"{mount.folder}, such as {paths[spans.index(NO_SPAN)]!r}")
    if files:
        announcement = Announcement(mount, (os.getpid(), name), files, list)
        announcement.send()
        if announcement.kept < len(files):
            warn(f"the mount's memory holds only the first {announcement.kept} of the "
                 f"{len(files)} paths; announce the rest when the reads get there")
    return len(files)
