"""Usage: trapped.py CHECK SOURCE FOLDER

What tests/test_trap.py checks from inside a job. FOLDER shows SOURCE.
"""

import ctypes
import errno
import fcntl
import mmap
import os
import random
import resource
import signal
import stat
import sys
import threading

MIB = 1 << 20


def read(path):
    with open(path, "rb") as file:
        return file.read()


def outcome(action, *arguments):
    try:
        return action(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]


def paths(source, folder):
    """Any path, from any start, leads where it does in the source's copy beside the folder."""
    rng = random.Random(1)
    names = ["sub", "sub", "deep", "small", "up", "out", "loop", "to_deep", "dangling", "absent",
             "..", ".", "", "{root}", "beside", "{root}.link", "x" * 300]

    def look(path, start):
        def brief(status):
            return stat.S_IFMT(status.st_mode), stat.S_ISDIR(status.st_mode) or status.st_size

        def content():
            fd = os.open(path, os.O_RDONLY, dir_fd=start)
            try:
                return sorted(os.listdir(fd)) if stat.S_ISDIR(os.fstat(fd).st_mode) else \
                    os.read(fd, 100)
            finally:
                os.close(fd)

        return [outcome(lambda: brief(os.stat(path, dir_fd=start))),
                outcome(lambda: stat.S_IFMT(os.lstat(path, dir_fd=start).st_mode)),
                outcome(lambda: os.readlink(path, dir_fd=start).replace("data", "source")),
                outcome(content),
                os.access(path, os.R_OK, dir_fd=start)]

    def look_from(root, start, how, path):
        name = os.path.basename(root)
        path = path.format(root=name)
        fd = os.open(f"{root}/{start}", os.O_RDONLY) if "descriptor" in how else None
        os.chdir(f"{root}/{start}" if how == "chdir" else "/")
        if how == "descriptor, fchdir":
            os.fchdir(fd)
        seen = look(f"{root}/{start}/{path}" if how == "absolute" else path,
                    fd if how == "descriptor" else None)
        if how != "absolute" and outcome(os.chdir, path) is None:
            seen.append(os.getcwd().replace(name, "ROOT"))
        if fd is not None:
            os.close(fd)
        return seen

    def any_path(start):
        """Most of its steps lead somewhere."""
        steps = []
        for _ in range(rng.randint(1, 6)):
            here = "/".join([source, start, *steps]).format(root="source")
            real = [name for name in names
                    if os.path.lexists(f"{here}/{name}".format(root="source"))]
            steps.append(rng.choice(real if real and rng.random() < 0.9 else names))
            if not real:
                break
        return "/".join(steps).lstrip("/")

    found = 0
    for _ in range(1500):
        start = rng.choice(["", "sub", "sub/deep", "to_deep", ".."])
        case = (start, rng.choice(["absolute", "chdir", "descriptor", "descriptor, fchdir"]),
                any_path(start))
        expected, actual = look_from(source, *case), look_from(folder, *case)
        assert actual == expected, (case, actual, expected)
        found += expected[-1] is not False
    assert found > 500


def descriptors(source, folder):
    """Any series of calls on a descriptor and its duplicates gives what it does on the source."""
    rng = random.Random(2)

    def vector(call, *arguments):
        buffers = [bytearray(7), bytearray(0), bytearray(70_000)]
        return call(arguments[0], buffers, *arguments[1:]), buffers

    def in_child(fd, count):
        if not (child := os.fork()):
            os._exit(not os.read(fd, count))
        return os.waitpid(child, 0)[1]

    def by_duplicate(duplicate, count):
        with open(duplicate, "rb", 0) as file:
            return file.read(count)

    calls = [lambda fd, at, count: os.read(fd, count),
             lambda fd, at, count: os.pread(fd, count, at),
             lambda fd, at, count: vector(os.readv, fd),
             lambda fd, at, count: vector(os.preadv, fd, at),
             lambda fd, at, count: os.lseek(fd, at, os.SEEK_SET),
             lambda fd, at, count: os.lseek(fd, count - 5000, os.SEEK_CUR),
             lambda fd, at, count: os.lseek(fd, -at, os.SEEK_END),
             lambda fd, at, count: in_child(fd, count),
             lambda fd, at, count: by_duplicate(os.dup(fd), count),
             lambda fd, at, count: by_duplicate(os.open(f"/dev/fd/{fd}", os.O_RDONLY), count),
             lambda fd, at, count: os.write(fd, b"x"),
             lambda fd, at, count: fcntl.flock(fd, fcntl.LOCK_SH),
             lambda fd, at, count: fcntl.lockf(fd, fcntl.LOCK_SH),
             lambda fd, at, count: fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE,
             lambda fd, at, count: os.path.basename(os.readlink(f"/proc/self/fd/{fd}"))]
    for name in "sub/small", "large", "medium":
        pair = [os.open(f"{root}/{name}", os.O_RDONLY) for root in (source, folder)]
        size = os.fstat(pair[0]).st_size
        assert os.fstat(pair[1]) == os.stat(f"{folder}/{name}")
        for step in range(300):
            call = rng.choice(calls)
            arguments = rng.randint(-10, size + 10), rng.choice([0, 1, 5000, 3 * MIB])
            expected, actual = (outcome(call, fd, *arguments) for fd in pair)
            assert actual == expected, (name, step, calls.index(call))
            if step == 200 and name != "large":
                assert mmap.mmap(pair[1], 0, prot=mmap.PROT_READ)[:] == read(f"{source}/{name}")


def writes(_, folder):
    small, new = f"{folder}/sub/small", f"{folder}/sub/new"
    os.chdir(f"{folder}/sub/deep")
    fd = os.open(small, os.O_RDONLY)
    for action, *arguments in [
            (open, small, "a"), (open, new, "w"), (open, "new", "x"), (os.mkdir, new),
            (os.mkfifo, new), (os.symlink, "x", new), (os.link, small, new), (os.unlink, small),
            (os.rmdir, "../deep"), (os.rename, small, new), (os.truncate, small, 0),
            (os.chmod, small, 0), (os.chmod, fd, 0), (os.chown, ".", -1, -1), (os.utime, small),
            (os.utime, fd), (os.setxattr, small, "user.a", b""),
            (os.open, ".", os.O_TMPFILE | os.O_WRONLY)]:
        assert outcome(action, *arguments) == "EROFS", (action, arguments)
    assert outcome(os.rename, f"{folder}/../beside", new) == "EXDEV"
    assert not os.access(folder, os.W_OK) and os.statvfs(folder).f_flag & os.ST_RDONLY
    os.makedirs(f"{folder}/sub", exist_ok=True)
    with open("../../../made", "w") as outside:
        outside.write("outside")
    assert read(f"{folder}.link/../made") == b"outside"


def signals(source, folder):
    """A call may be interrupted, or its process killed, but none gets other bytes."""
    expected = read(f"{source}/large")[:20 * MIB]
    names = sorted(os.listdir(f"{source}/wide"))
    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.siginterrupt(signal.SIGALRM, False)
    signal.setitimer(signal.ITIMER_REAL, 0.0002, 0.0002)
    with open(f"{folder}/large", "rb", 0) as file:
        for at in range(0, len(expected), 2048):
            assert file.read(2048) == expected[at:at + 2048], at
    before = os.listdir("/proc/self/fd")
    for round in range(100):
        assert sorted(os.listdir(f"{folder}/wide")) == names
        if not (child := os.fork()):
            while True:
                read(f"{folder}/medium"), read(f"{folder}/sub/small"), os.listdir(folder)
        for _ in range(round % 10):
            assert read(f"{folder}/sub/small") == read(f"{source}/sub/small")
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    signal.setitimer(signal.ITIMER_REAL, 0)
    assert os.listdir("/proc/self/fd") == before


def threads(source, folder):
    def work(seed):
        for name in random.Random(seed).choices(list(contents), k=40):
            results.append(read(f"{folder}/{name}") == contents[name])

    contents = {name: read(f"{source}/{name}") for name in ("medium", "sub/small", "wide/0007")}
    results = []
    workers = [threading.Thread(target=work, args=[seed]) for seed in range(16)]
    [worker.start() for worker in workers]
    [worker.join() for worker in workers]
    assert results == [True] * 640


def past_the_budget(source, folder):
    """What cannot be copied cannot be mapped, and nothing gives zeros."""
    with open(f"{folder}/large", "rb") as file:
        assert outcome(mmap.mmap, file.fileno(), 0, mmap.MAP_PRIVATE) == "ENOMEM"
        assert outcome(os.dup2, file.fileno(), 9) == "ENOMEM"
        assert outcome(os.sendfile, 1, file.fileno(), 0, 10) == "EINVAL"
        assert file.read() == read(f"{source}/large")


def unreadable(_, folder):
    os.chdir(f"{folder}/sub")
    ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)  # PR_SET_DUMPABLE
    assert [outcome(os.listdir, path) for path in (folder, ".")] == ["EACCES"] * 2
    assert outcome(read, "small") == "ENOENT" and read(f"{folder}/../beside")


def hold_open(_, folder):
    resource.setrlimit(resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2)
    files = [open(entry.path, "rb") for entry in os.scandir(f"{folder}/class000")]
    assert all(len(file.read()) == os.fstat(file.fileno()).st_size for file in files)
    print(len(files), flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    globals()[sys.argv[1]](*map(os.path.abspath, sys.argv[2:]))
