"""Some machines reclaim pages although memory is not short, even ones read a moment ago.

A test that counts on the page cache either locks its pages, or allows for those that were taken.
"""

import ctypes
import mmap
import os

from bench.system import bytes_reclaimed_unasked
from support import MIB, need_root

MAP_LOCKED = 0x2000
SYS_CACHESTAT = 451
# Each miss pays for streaming again what the hard disk model reads in the time of two seeks.
BYTES_PER_LOSS = 3 * MIB
LIBC = ctypes.CDLL(None)


def locked(path):
    """Holds the file in the page cache for the length of a `with`."""
    need_root()
    with open(path, "rb") as file:
        return mmap.mmap(file.fileno(), 0, mmap.MAP_SHARED | MAP_LOCKED, mmap.PROT_READ)


class Reclaim:
    """What the machine has taken since this was made. What a program drops is not counted."""

    def __init__(self):
        self._start_bytes = bytes_reclaimed_unasked()
        self._evicted_pages = 0

    def read(self, path):
        """Notes the file's reclaimed pages first. Before Linux 6.5 it sees none."""
        counts, whole_file = (ctypes.c_uint64 * 5)(), (ctypes.c_uint64 * 2)()
        with open(path, "rb") as file:
            LIBC.syscall(SYS_CACHESTAT, file.fileno(), whole_file, counts, 0)
            self._evicted_pages += counts[3]
            return file.read()

    @property
    def pages(self):
        """The machine's own count misses DAMON's work, and a file's goes with its inode."""
        counted_bytes = bytes_reclaimed_unasked() - self._start_bytes
        return self._evicted_pages + counted_bytes // os.sysconf("SC_PAGE_SIZE")

    @property
    def cost_bytes(self):
        return self.pages * BYTES_PER_LOSS
