"""Telling the mounts how long the script spends on each batch, which says whether it can wait."""

from __future__ import annotations

import time
from typing import Sequence

from .mount import Mount

_REPORT_NS = 2 * 10**9
# A wrapper that keeps a batch in hand takes the first two at once, however slow the training.
_LEAST_FIRST_STEP_NS = 10**6


class Steps:
    """One for the process, since a step ends when any of its loaders is asked for a batch."""

    def __init__(self) -> None:
        self._began_ns: int | None = None
        self._count = self._samples = self._busy_ns = self._due_ns = 0
        self._reported_ns = time.monotonic_ns()
        self.is_mostly_busy = False

    def restart(self, mounts: Sequence[Mount]) -> None:
        """Another loader or epoch may have another pace."""
        Steps.__init__(self)
        for mount in mounts:
            mount.report_steps(0, 0, 0)

    def begin(self, samples: int) -> None:
        self._began_ns = time.monotonic_ns()
        self._samples += samples

    def end(self, mounts: Sequence[Mount]) -> None:
        if self._began_ns is None:
            return
        now_ns = time.monotonic_ns()
        self._busy_ns += now_ns - self._began_ns
        self._began_ns = None
        self._count += 1
        if now_ns < self._due_ns or self._count == 1 and self._busy_ns < _LEAST_FIRST_STEP_NS:
            return
        waited_ns = now_ns - self._reported_ns - self._busy_ns
        for mount in mounts:
            mount.report_steps(self._samples, self._busy_ns, waited_ns)
        self.is_mostly_busy = self._busy_ns > waited_ns
        self._reported_ns = now_ns
        self._samples = self._busy_ns = 0
        self._due_ns = now_ns + _REPORT_NS if self._count > 1 else 0
