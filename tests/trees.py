"""Seeded random trees, and comparing two trees."""

import hashlib
import os
import random
import stat

SIZES = [0, 1, 511, 4095, 4096, 4097, 65535, 65536, 65537, 131072]
ODD_NAMES = [b"with space", b"new\nline", b"\xff\xfe", "日本語".encode(), b".hidden", b"-dash",
             b'quo"te\\', b"x" * 250]


def random_bytes(rng, size):
    """Incompressible, compressible, zero or mixed content."""
    kind = rng.choice(["noise", "noise", "text", "zeros", "mixed"])
    if kind == "noise":
        return rng.randbytes(size)
    if kind == "zeros":
        return bytes(size)
    if kind == "text":
        return bytes(rng.choices(b"abc \n", k=1021) * (size // 1021 + 1))[:size]
    cut = rng.randint(0, size)
    return random_bytes(rng, cut) + random_bytes(rng, size - cut)


def make_tree(root, seed, entries=150):
    """Files of awkward sizes and names, duplicates, hard links, symlinks and empty folders."""
    rng = random.Random(seed)
    root.mkdir()
    folders, files = [os.fsencode(root)], []
    for number in range(entries):
        folder = rng.choice(folders)
        name = b"%d" % number
        path = os.path.join(folder, rng.choice(ODD_NAMES) + name if rng.random() < 0.2 else name)
        kind = rng.random()
        if kind < 0.12:
            os.mkdir(path, rng.choice([0o755, 0o700]))
            folders.append(path)
        elif kind < 0.17 and files:
            os.link(rng.choice(files), path)
        elif kind < 0.22 and files:
            os.symlink(os.path.relpath(rng.choice(files), folder), path)
        else:
            size = rng.choice([rng.choice(SIZES), rng.randrange(3000), rng.randrange(400_000)])
            with open(path, "wb") as file:
                file.write(read(rng.choice(files)) if kind < 0.3 and files
                           else random_bytes(rng, size))
            os.chmod(path, rng.choice([0o644, 0o600, 0o755, 0o444]))
            os.utime(path, (0, rng.randrange(2**31)))
            files.append(path)
    return root


def make_image_folder(root, files, size, classes=10, seed=0):
    """An ImageFolder of incompressible .jpg files of about `size` bytes, which do not decode."""
    rng = random.Random(seed)
    for label in range(classes):
        (root / f"class{label:03}").mkdir(parents=True)
    for number in range(files):
        path = root / f"class{number % classes:03}" / f"{number:07}.jpg"
        path.write_bytes(rng.randbytes(rng.randint(size * 3 // 4, size * 5 // 4)))
    return root


def read(path):
    with open(path, "rb") as file:
        return file.read()


def describe(root, metadata=True):
    """Maps each path to its type and content, and with `metadata` its mode, time and links."""
    root = os.fsencode(root)
    found, inodes = {}, {}
    paths = (os.path.join(folder, name) for folder, folders, files in os.walk(root)
             for name in folders + files)
    for path in sorted(paths):
        status, relative = os.lstat(path), os.path.relpath(path, root)
        entry = {"type": stat.S_IFMT(status.st_mode)}
        if stat.S_ISLNK(status.st_mode):
            entry["target"] = os.readlink(path)
        elif stat.S_ISREG(status.st_mode):
            entry.update(size=status.st_size, sha1=hashlib.sha1(read(path)).hexdigest())
        if metadata and not stat.S_ISLNK(status.st_mode):
            entry.update(mode=stat.S_IMODE(status.st_mode), mtime=int(status.st_mtime),
                         first_link=inodes.setdefault(status.st_ino, relative))
        found[relative] = entry
    return found


def assert_same_tree(expected, actual, metadata=True):
    assert describe(actual, metadata) == describe(expected, metadata)
