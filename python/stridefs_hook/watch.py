"""Telling a mount which sample a process is loading, without touching the dataset."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import sys
from typing import Any, Iterable, Iterator, List

from .mount import NO_SAMPLE, Mount


class _ReadCalls:
    """Counts this thread's read calls, of which the mount sees only the uncached ones."""

    def __init__(self) -> None:
        self._total = 0

    def since_last(self) -> int:
        before = self._total
        with contextlib.suppress(OSError, ValueError), open("/proc/thread-self/io", "rb", 0) as io:
            words = io.read(512).split()
            self._total = int(words[words.index(b"syscr:") + 1])
        return max(self._total - before, 0)


def point_out_fork_server(folders: Iterable[str]) -> None:
    """A mount knows a trainer's workers by their parent, and a fork server is in between."""
    trainer, data = multiprocessing.parent_process(), sys.modules["torch.utils.data"]
    if trainer and trainer.pid != os.getppid() and data.get_worker_info():
        for folder in folders:
            with contextlib.suppress(OSError):
                Mount(folder).skip_parent()


class WatchedBatch(List[Any]):
    """A batch of indices that marks each one as PyTorch, in any process, takes it to load it."""

    def __init__(self, indices: list[Any], watchers: list[tuple[str, int]]) -> None:
        super().__init__(indices)
        self._watchers = watchers

    def __reduce__(self) -> tuple[Any, ...]:
        return WatchedBatch, (self[:], self._watchers)

    def __iter__(self) -> Iterator[Any]:
        mounts = [(Mount(folder), loader) for folder, loader in self._watchers]
        point_out_fork_server(folder for folder, _ in self._watchers)
        calls = _ReadCalls()

        def mark(index: int) -> None:
            count = calls.since_last()
            for mount, loader in mounts:
                with contextlib.suppress(OSError):
                    mount.mark(loader, index, count)

        with contextlib.ExitStack() as stack:
            for mount, _ in mounts:
                with contextlib.suppress(OSError):
                    stack.enter_context(mount.connected())
            stack.callback(mark, NO_SAMPLE)
            for index in super().__iter__():
                mark(int(index) % NO_SAMPLE)
                yield index
