"""Running the script's code ahead of time, in a forked child that can change nothing."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import gc
import mmap
import os
import random
import resource
import signal
import stat
import sys
import warnings
import weakref
from multiprocessing.connection import Connection
from typing import Any, Callable, Iterator, NoReturn

from . import Unforeseeable
from .seccomp import checked, confine, libc, words

_ANSWER_LIMIT_S = 10
_PIPE_BYTES = 1 << 20
_COPIED_BYTES = 16 << 20  # of shared memory: enough for locks and counters, but not for batches
_F_SETPIPE_SZ, _MAP_FIXED = 1031, 0x10
_DEVICES = b"/dev/", b"anon_inode:"
_PLAIN_MEMORY = b"/dev/shm/", b"/dev/zero"


class Stalled(Unforeseeable):
    """Unlike other failures, this one need not recur."""


def _unshare_descriptors(kept: int) -> None:
    """A file is opened again, to have a position of its own. All else leads to /dev/null."""
    nowhere = os.open(os.devnull, os.O_RDWR)
    for fd in set(map(int, os.listdir("/proc/self/fd"))) - {kept, nowhere}:
        try:
            mode, access = os.fstat(fd).st_mode, fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE
            if access != os.O_WRONLY and (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
                with contextlib.ExitStack() as stack:
                    stack.callback(os.close, own := os.open(f"/proc/self/fd/{fd}", os.O_RDONLY))
                    os.lseek(own, os.lseek(fd, 0, os.SEEK_CUR), os.SEEK_SET)
                    os.dup2(own, fd)
                continue
        except OSError:
            pass
        os.dup2(nowhere, fd)


def _shared_mappings() -> Iterator[tuple[int, int, bool]]:
    """The size and start of each that is writable or a device's, and whether it is a device's."""
    with open("/proc/self/maps", "rb") as maps:
        for line in maps:
            addresses, permissions, *_, name = line.split(None, 5)
            is_device = name.startswith(_DEVICES) and not name.startswith(_PLAIN_MEMORY)
            if permissions.endswith(b"s") and (is_device or b"w" in permissions):
                start, end = (int(address, 16) for address in addresses.split(b"-"))
                yield end - start, start, is_device


def _unshare_memory() -> None:
    """Small mappings become copies. To write to another, or to touch a device's, is fatal."""
    room = _COPIED_BYTES
    libc.mmap.restype = ctypes.c_long
    for size, start, is_device in sorted(_shared_mappings()):
        if is_device or size > room:
            checked(libc.mprotect(*words(start, size, 0 if is_device else mmap.PROT_READ)))
            continue
        content = ctypes.string_at(start, size)
        checked(libc.mmap(*words(start, size, mmap.PROT_READ | mmap.PROT_WRITE,
                                 mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED, -1, 0)))
        ctypes.memmove(start, content, size)
        room -= size


def _isolate(kept_fd: int) -> None:
    gc.freeze()  # the parent's garbage is the parent's to finalise
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals() - {signal.SIGALRM})
    signal.alarm(_ANSWER_LIMIT_S)
    try:
        _unshare_descriptors(kept_fd)
        _unshare_memory()
        # A limit of one byte also keeps a core from a pipe. An undumpable process would not do:
        # without FUSE, `run` has to read its memory.
        core_bytes = int(resource.getrlimit(resource.RLIMIT_CORE)[1] != 0)
        resource.setrlimit(resource.RLIMIT_CORE, (core_bytes, core_bytes))
        sys.modules["torch"].set_num_threads(1)
        confine()
    except OSError as error:
        raise Unforeseeable(f"no sandbox can be made here ({error.strerror})") from None


def _serve(work: Callable[[], Iterator[Any]], fd: int, random_state: Any) -> NoReturn:
    try:
        pipe = Connection(fd, readable=False)
        try:
            _isolate(fd)
            random.setstate(random_state)  # a fork reseeds it
            for answer in work():
                signal.alarm(0)
                pipe.send(answer)
                signal.alarm(_ANSWER_LIMIT_S)
        except Unforeseeable as error:
            pipe.send(error)
        except Exception as error:
            pipe.send(Unforeseeable(f"it raises {error!r}"))
    finally:
        os._exit(0)


def _end(parent: int, child: int, pipe: Connection) -> None:
    pipe.close()
    # The script may have waited for any child, and then the number is no longer ours to kill.
    with contextlib.suppress(ChildProcessError):
        if os.getpid() == parent and os.waitpid(child, os.WNOHANG)[0] == 0:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)


class Sandbox:
    """The child runs `work`, and what that yields comes back. It ends with this object."""

    def __init__(self, work: Callable[[], Iterator[Any]]) -> None:
        random_state = random.getstate()
        reading, writing = os.pipe()
        self._pipe = Connection(reading, writable=False)
        with Connection(writing, readable=False), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about forking with threads
            with contextlib.suppress(OSError):
                fcntl.fcntl(writing, _F_SETPIPE_SZ, _PIPE_BYTES)
            if (child := os.fork()) == 0:
                _serve(work, writing, random_state)
        self._child = child
        weakref.finalize(self, _end, os.getpid(), child, self._pipe)

    def has_answer(self, within_s: float) -> bool:
        return self._pipe.poll(within_s)

    def answer(self) -> Any:
        with contextlib.suppress(EOFError, OSError):
            if self.has_answer(2 * _ANSWER_LIMIT_S):
                answer = self._pipe.recv()
                if isinstance(answer, Unforeseeable):
                    raise answer
                return answer
        if self._has_crashed():
            raise Unforeseeable("it writes to shared memory, or uses a device")
        raise Stalled(f"it takes over {_ANSWER_LIMIT_S} s, or waits for another process")

    def _has_crashed(self) -> bool:
        with contextlib.suppress(ChildProcessError):
            if self.has_answer(0):  # which is the pipe's end
                end = os.waitid(os.P_PID, self._child, os.WEXITED | os.WNOWAIT)
                return bool(end and end.si_status not in (signal.SIGALRM, signal.SIGKILL))
        return False
