"""Seeded random changes, which can be made to any folder."""

import errno
import mmap
import os
import random
import shutil

NAMES = ["a", "b", "c", "sub"]


def write(path, flags, at, data):
    fd = os.open(path, flags | os.O_NOFOLLOW, 0o664)
    try:
        os.lseek(fd, at, os.SEEK_SET)
        os.write(fd, data)
    finally:
        os.close(fd)


def write_mapped(path, data):
    with open(os.open(path, os.O_RDWR | os.O_NOFOLLOW), "r+b") as file:
        if size := min(os.fstat(file.fileno()).st_size, len(data)):
            with mmap.mmap(file.fileno(), 0) as mapping:
                mapping[:size] = data[:size]


def rename(old, new, copied):
    """As `mv` does it. A copy parts hard links, so where one root has copied, the next does too."""
    try:
        if not copied:
            return os.rename(old, new)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
    copied.append(old)
    shutil.copytree(old, f"{new}.part", symlinks=True)
    os.rename(f"{new}.part", new)
    shutil.rmtree(old)


def real_paths(root):
    """No path that this gives goes through a link."""
    found = [os.path.join(folder, name) for folder, folders, files in os.walk(root)
             for name in folders + files]
    return sorted(os.path.relpath(path, root) for path in found)


def choose(rng, model):
    """A function of a root, which suits the tree at `model` more often than not."""
    paths = real_paths(model)
    folders = ["", *(path for path in paths if os.path.isdir(model / path)
                     and not os.path.islink(model / path))]
    plain = [path for path in paths if not os.path.islink(model / path)] or ["a"]

    def any_path():
        if paths and rng.random() < 0.5:
            return rng.choice(paths)
        return os.path.join(rng.choice(folders), rng.choice(NAMES))

    one, other, old = any_path(), any_path(), rng.choice(plain)
    folder = rng.choice(folders[1:] or "a")
    data, at = rng.randbytes(rng.choice([1, 5000, 200_000])), rng.choice([0, 4096, 70_000])
    mode, time = rng.choice([0o700, 0o755, 0o775]), rng.randrange(2**31)
    flags = rng.choice([os.O_WRONLY, os.O_RDWR]) | rng.choice([0, os.O_TRUNC, os.O_APPEND])
    copied = []
    return rng.choice([
        lambda root: write(root / one, flags | os.O_CREAT, at, data),
        lambda root: write(root / old, flags, at, data),
        lambda root: write_mapped(root / old, data),
        lambda root: os.truncate(root / old, at),
        lambda root: os.mkdir(root / one, mode),
        lambda root: os.rmdir(root / one),
        lambda root: os.unlink(root / one),
        lambda root: shutil.rmtree(root / folder) if folder.count("/") else None,
        lambda root: rename(root / one, root / other, copied),
        lambda root: rename(root / old, root / other, copied),
        lambda root: rename(root / folder, root / other, copied),
        lambda root: os.link(root / old, root / other, follow_symlinks=False),
        lambda root: os.symlink("../nowhere", root / one),
        lambda root: os.chmod(root / old, mode),
        lambda root: os.utime(root / old, ns=(time, time * 10**9 + 7))])


def outcome(operation, root):
    try:
        return operation(root)
    except OSError as error:
        return errno.errorcode[error.errno]


def run(seed, count, model, mount):
    rng = random.Random(seed)
    for step in range(count):
        operation = choose(rng, model)
        assert outcome(operation, mount) == outcome(operation, model), (seed, step)
