"""Usage: container.py FOLDER LACKS COMMAND...

Runs a command much as a default container would: as nobody, with no capabilities and no
/dev/fuse, and under a filter that forbids what Docker's does. FOLDER is its /mnt, and its working
folder. LACKS names more that is missing, as on an old kernel. Needs root, and x86-64.
"""

import ctypes
import errno
import os
import struct
import sys

NOBODY = 65534
LIBC = ctypes.CDLL(None, use_errno=True)
CLONE_NEWNS, MS_BIND, MS_REC, MS_PRIVATE = 0x20000, 0x1000, 0x4000, 0x40000
MOUNT, UNSHARE, PTRACE, KCMP, PROCESS_VM_READV, PROCESS_VM_WRITEV = 165, 272, 101, 312, 310, 311
IOCTL, SECCOMP, IO_URING_SETUP, OPENAT2, PIDFD_GETFD = 16, 317, 425, 437, 438
ADD_DESCRIPTOR, SET_FLAGS, KILLABLE_LISTENER = 0x40182103, 0x40082104, 0x2c

# A call, the value of its second argument or None, and the error.
FORBIDDEN = [(call, None, errno.EPERM)
             for call in (MOUNT, UNSHARE, PTRACE, KCMP, IO_URING_SETUP, PIDFD_GETFD)]
LACKS = {
    "nothing": [],
    "recent calls": [(PROCESS_VM_READV, None, errno.EPERM), (PROCESS_VM_WRITEV, None, errno.EPERM),
                     (OPENAT2, None, errno.EPERM), (SECCOMP, KILLABLE_LISTENER, errno.EINVAL),
                     (IOCTL, SET_FLAGS, errno.EINVAL)],
    "adding descriptors": [(IOCTL, ADD_DESCRIPTOR, errno.EINVAL)],
    "seccomp": [(SECCOMP, None, errno.EINVAL)],
    "only the right to mount": [],
}


def check(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def forbid(rules):
    load, if_equal, give = 0x20, 0x15, 0x06
    steps = []
    for call, second, code in rules:
        tests = [] if second is None else [(load, 0, 0, 24), (if_equal, 0, 1, second)]
        steps += [(load, 0, 0, 0), (if_equal, 0, len(tests) + 1, call), *tests,
                  (give, 0, 0, 0x50000 | code)]
    steps.append((give, 0, 0, 0x7fff0000))
    code = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *step) for step in steps))
    check(LIBC.prctl(22, 2, struct.pack("HP", len(steps), ctypes.addressof(code)), 0, 0))


def main(folder, lacks, *command):
    check(LIBC.unshare(CLONE_NEWNS))
    check(LIBC.mount(None, b"/", None, MS_REC | MS_PRIVATE, None))
    check(LIBC.mount(os.fsencode(folder), b"/mnt", None, MS_BIND, None))
    check(LIBC.mount(b"dev", b"/dev", b"tmpfs", 0, None))
    os.umask(0)
    devices = {"null": (1, 3), "zero": (1, 5), "urandom": (1, 9)}
    if lacks == "only the right to mount":
        devices["fuse"] = 10, 229
    for name, number in devices.items():
        os.mknod(f"/dev/{name}", 0o20666, os.makedev(*number))
    os.mkdir("/dev/shm")
    os.symlink("/proc/self/fd", "/dev/fd")
    os.symlink("/proc/self/fd/0", "/dev/stdin")
    os.umask(0o022)
    os.chown("/mnt", NOBODY, NOBODY)
    os.chdir("/mnt")
    forbid(FORBIDDEN + LACKS[lacks])
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)
    os.execvpe(command[0], command, {**os.environ, "HOME": "/mnt", "XDG_CONFIG_HOME": "/mnt",
                                     "PATH": f"/mnt:{os.environ['PATH']}"})


if __name__ == "__main__":
    main(*sys.argv[1:])
