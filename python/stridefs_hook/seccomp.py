"""A filter of system calls that lets a process compute and read files, and do nothing else."""

from __future__ import annotations

import ctypes
import errno
import os
import struct
import sys

from .mount import CONTROL_IOCTL

libc = ctypes.CDLL(None, use_errno=True)

# Each with its column in the tables below, its AUDIT_ARCH, and the number of seccomp(2).
_MACHINES = {"x86_64": (0, 0xC000003E, 317), "aarch64": (1, 0xC00000B7, 277)}

# Writing is harmless once every descriptor is read-only, /dev/null or our own pipe.
_ALLOWED = dict(
    read=(0, 63), pread64=(17, 67), readv=(19, 65), preadv=(295, 69), lseek=(8, 62),
    write=(1, 64), writev=(20, 66), close=(3, 57), dup=(32, 23), dup2=(33, None), dup3=(292, 24),
    stat=(4, None), fstat=(5, 80), lstat=(6, None), newfstatat=(262, 79), statx=(332, 291),
    statfs=(137, 43), fstatfs=(138, 44), access=(21, None), faccessat=(269, 48),
    faccessat2=(439, 439), readlink=(89, None), readlinkat=(267, 78), getdents64=(217, 61),
    getcwd=(79, 17), chdir=(80, 49),
    mmap=(9, 222), mprotect=(10, 226), munmap=(11, 215), mremap=(25, 216), brk=(12, 214),
    rt_sigaction=(13, 134), rt_sigprocmask=(14, 135), rt_sigreturn=(15, 139),
    sigaltstack=(131, 132), restart_syscall=(219, 128), alarm=(37, None), setitimer=(38, 103),
    futex=(202, 98), set_robust_list=(273, 99), rseq=(334, 293), sched_yield=(24, 124),
    sched_getaffinity=(204, 123), getcpu=(309, 168), exit=(60, 93), exit_group=(231, 94),
    poll=(7, None), ppoll=(271, 73), select=(23, None), pselect6=(270, 72), nanosleep=(35, 101),
    clock_nanosleep=(230, 115), clock_gettime=(228, 113), clock_getres=(229, 114),
    gettimeofday=(96, 169), time=(201, None), getrusage=(98, 165), sysinfo=(99, 179),
    uname=(63, 160), getpid=(39, 172), getppid=(110, 173), gettid=(186, 178), getuid=(102, 174),
    geteuid=(107, 175), getgid=(104, 176), getegid=(108, 177), getrandom=(318, 278),
    getrlimit=(97, 163),
)

_ALL_BITS = 2**32 - 1
_CHANGES_A_FILE = os.O_ACCMODE | os.O_CREAT | os.O_TRUNC
_CLONE_THREAD = 0x10000
_F_DUPFD_CLOEXEC = 1030

# Allowed if the argument at that place, under one of the masks, has that mask's value.
_CONDITIONAL = dict(
    open=((2, None), 1, [(_CHANGES_A_FILE, 0)]),
    openat=((257, 56), 2, [(_CHANGES_A_FILE, 0)]),
    ioctl=((16, 29), 1, [(_ALL_BITS, CONTROL_IOCTL)]),
    fcntl=((72, 25), 1, [(_ALL_BITS - 3, 0), (_ALL_BITS, _F_DUPFD_CLOEXEC)]),  # no locks
    clone=((56, 220), 0, [(_CLONE_THREAD, _CLONE_THREAD)]),
    madvise=((28, 233), 2, [(_ALL_BITS - 7, 0)]),  # MADV_REMOVE punches holes in files
    prlimit64=((302, 261), 0, [(_ALL_BITS, 0)]),  # its own
)

_LOAD, _AND, _IF_EQUAL, _RETURN = 0x20, 0x54, 0x15, 0x06
_NUMBER_AT, _ARCH_AT, _ARGUMENTS_AT = 0, 4, 16
_KILL, _ERRNO, _ALLOW = 0, 0x50000, 0x7FFF0000
_PR_SET_NO_NEW_PRIVS, _SET_MODE_FILTER, _FLAG_TSYNC = 38, 1, 1


def _step(code: int, operand: int, skip_if_not: int = 0, skip_if_so: int = 0) -> list[bytes]:
    return [struct.pack("=HBBI", code, skip_if_so, skip_if_not, operand)]


def _if_equal(value: int, steps: list[bytes]) -> list[bytes]:
    return _step(_IF_EQUAL, value, len(steps)) + steps


def _program(column: int, architecture: int) -> list[bytes]:
    """An unknown call fails as if the kernel lacked it, for which libraries have fallbacks."""
    steps = _step(_LOAD, _ARCH_AT) + _step(_IF_EQUAL, architecture, 0, 1) + _step(_RETURN, _KILL)
    steps += _step(_LOAD, _NUMBER_AT)
    for numbers in _ALLOWED.values():
        if (number := numbers[column]) is not None:
            steps += _if_equal(number, _step(_RETURN, _ALLOW))
    for numbers, place, conditions in _CONDITIONAL.values():
        checks = []
        for mask, value in conditions:
            checks += _step(_LOAD, _ARGUMENTS_AT + 8 * place) + _step(_AND, mask)
            checks += _if_equal(value, _step(_RETURN, _ALLOW))
        if (number := numbers[column]) is not None:
            steps += _if_equal(number, checks + _step(_RETURN, _ERRNO | errno.EACCES))
    return steps + _step(_RETURN, _ERRNO | errno.ENOSYS)


def checked(result: int) -> int:
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def words(*values: int) -> list[ctypes.c_long]:
    """ctypes would cut an int to 32 bits."""
    return list(map(ctypes.c_long, values))


def confine() -> None:
    """For good, and for all of this process's threads."""
    machine = os.uname().machine
    if machine not in _MACHINES or sys.maxsize < 2**32:
        raise OSError(errno.ENOSYS, f"no filter of system calls is known for this {machine}")
    column, architecture, seccomp = _MACHINES[machine]
    steps = _program(column, architecture)
    code = ctypes.create_string_buffer(b"".join(steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    checked(libc.prctl(*words(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)))
    if checked(libc.syscall(*words(seccomp, _SET_MODE_FILTER, _FLAG_TSYNC), program)):
        raise OSError(errno.EBUSY, "a thread has a filter of its own")
