"""Some machines reclaim pages although memory is not short, even ones read a moment ago.

A test that counts on the page cache either locks its pages, or allows for those that were taken.
"""

import ctypes
import mmap
import os
import resource

from support import MIB, need_root

MAP_LOCKED = 0x2000
SYS_CACHESTAT = 451
# Each miss pays for streaming again what the hard disk model reads in the time of two seeks.
# Twice that, since it may tip the scale for as many misses that the test caused itself.
BYTES_PER_LOSS = 6 * MIB
LIBC = ctypes.CDLL(None)


def locked(path):
    """Holds the file in the page cache for the length of a `with`."""
    need_root()
    with open(path, "rb") as file:
        return mmap.mmap(file.fileno(), 0, mmap.MAP_SHARED | MAP_LOCKED, mmap.PROT_READ)


class Reclaim:
    """Reads files, and counts those that the machine had taken pages from.

    Reclaim leaves a mark in place of each page, which Linux shows from 6.5 on. A page that a
    program drops leaves none, so no fault of the daemon's is excused.
    """

    def __init__(self):
        self.files = self.pages = 0
        self._inodes = {}  # held, since the marks would go with them

    def __enter__(self):
        _, most_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_descriptors, most_descriptors))
        return self

    def __exit__(self, *_):
        for fd in self._inodes.values():
            os.close(fd)

    def read(self, path):
        if path not in self._inodes:
            self._inodes[path] = os.open(path, os.O_PATH)
        counts, whole_file = (ctypes.c_uint64 * 5)(), (ctypes.c_uint64 * 2)()
        with open(path, "rb") as file:
            LIBC.syscall(SYS_CACHESTAT, file.fileno(), whole_file, counts, 0)
            _, _, _, evicted, _ = counts
            self.files += evicted > 0
            self.pages += evicted
            return file.read()

    @property
    def cost_bytes(self):
        return self.files * BYTES_PER_LOSS
