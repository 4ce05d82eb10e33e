"""A mount shows exactly the packed tree, through every way of reading it."""

import errno
import fcntl
import mmap
import os
import random
import stat
import subprocess

import pytest

from bench.cases.scale import fuse_inodes
from support import BUILD_DIR, KIB, MIB, mounted, need_root, pack, stats, stridefs
from trees import assert_same_tree, make_tree, read

# The first is held by the kernel, with and without opens. A trace keeps it in the daemon.
MODES = ["memory=auto", "zero_message_open=no", "io_uring=no", "trace_file=/dev/null"]


@pytest.mark.parametrize("seed, setting", enumerate(MODES))
def test_random_tree_matches_its_source(tmp_path, seed, setting):
    source = make_tree(tmp_path / "source", seed, entries=300)
    with mounted(pack(source), tmp_path / "mount", setting) as mount:
        assert_same_tree(source, mount)
        assert_same_tree(source, mount)
        assert stats(mount)["failed_reads"] == 0


@pytest.fixture(params=["memory=auto", pytest.param("memory=64M", marks=pytest.mark.fuse_only)])
def large_file(request, tmp_path):
    """Raw, compressed and empty stretches, more in all than the smallest budget."""
    rng = random.Random(1)
    data = b"".join(rng.randbytes(5 * MIB + 13) + b"text" * 300 * KIB + bytes(MIB)
                    for _ in range(12))
    (tmp_path / "source").mkdir()
    (tmp_path / "source/large").write_bytes(data)
    with mounted(pack(tmp_path / "source"), tmp_path / "mount", request.param) as mount:
        yield mount / "large", data


def test_any_range_reads_alike_by_pread_direct_io_and_mmap(large_file):
    path, data = large_file
    rng = random.Random(2)
    direct = os.open(path, os.O_RDONLY | os.O_DIRECT)
    with (open(path, "rb") as file, open(direct, "rb"),
          mmap.mmap(file.fileno(), 0, mmap.MAP_SHARED, mmap.PROT_READ) as shared,
          mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE) as private):
        for reader in [lambda at, count: os.pread(direct, count, at),
                       lambda at, count: os.pread(file.fileno(), count, at),
                       lambda at, count: shared[at:at + count],
                       lambda at, count: private[at:at + count]] * 25:
            at, count = rng.randrange(len(data)), rng.choice([1, 5000, 70_000, 1500 * KIB])
            assert reader(at, count) == data[at:at + count]
        assert os.pread(direct, 100, len(data) - 1) == data[-1:]

        # A private page keeps what was written to it while the rest comes and goes.
        private[:4] = b"mine"
        assert read(path) == data
        assert (private[:4], shared[:4]) == (b"mine", data[:4])


@pytest.fixture
def small(tmp_path):
    source = tmp_path / "source"
    (source / "folder").mkdir(parents=True)
    (source / "file").write_bytes(b"0123456789")
    (source / "link").symlink_to("file")
    with mounted(pack(source), tmp_path / "mount") as mount:
        yield mount


@pytest.mark.fuse_only
def test_listing_tells_types_without_a_stat(small):
    with os.scandir(small) as listing:
        entries = list(listing)
    stridefs("unmount", small)
    assert [(entry.name, entry.is_dir(follow_symlinks=False), entry.is_symlink())
            for entry in entries] == [("file", False, False), ("folder", True, False),
                                      ("link", False, True)]


def test_flock_excludes_and_a_forked_child_reads_on(small):
    with open(small / "file", "rb", buffering=0) as first, open(small / "file", "rb") as second:
        fcntl.flock(first, fcntl.LOCK_SH)
        with pytest.raises(BlockingIOError):
            fcntl.flock(second, fcntl.LOCK_EX | fcntl.LOCK_NB)
        assert first.read(3) == b"012"
        child = os.fork()
        if child == 0:
            os._exit(first.read(3) != b"345")
        assert os.waitpid(child, 0)[1] == 0
        assert first.read() == b"6789"


@pytest.mark.parametrize("action, code", [
    (lambda mount: open(mount / "file", "r+b"), errno.EROFS),
    (lambda mount: (mount / "new").mkdir(), errno.EROFS),
    (lambda mount: (mount / "absent").stat(), errno.ENOENT),
    (lambda mount: (mount / "file/below").stat(), errno.ENOTDIR),
    (lambda mount: (mount / ("x" * 300)).stat(), errno.ENAMETOOLONG),
])
def test_refusals_have_the_usual_codes(small, action, code):
    with pytest.raises(OSError) as raised:
        action(small)
    assert raised.value.errno == code


def test_folders_know_their_parents(small):
    assert (small / "folder/..").stat().st_ino == small.stat().st_ino
    assert stat.S_ISDIR(small.stat().st_mode) and small.stat().st_nlink == 3


def test_damage_fails_one_file_and_is_logged(tmp_path):
    source = tmp_path / "source"
    source.mkdir()
    contents = {f"{number}.jpg": random.Random(number).randbytes(20 * KIB) for number in range(60)}
    for name, data in contents.items():
        (source / name).write_bytes(data)
    image = pack(source)
    packed = bytearray(image.read_bytes())
    packed[packed.index(contents.pop("42.jpg")) + 1000] ^= 1
    image.write_bytes(packed)

    with mounted(image, tmp_path / "mount", f"log_file={tmp_path}/log") as mount:
        assert len(os.listdir(mount)) == 60
        assert {name: read(mount / name) for name in contents} == contents
        with pytest.raises(OSError) as raised:
            read(mount / "42.jpg")
        assert raised.value.errno == errno.EIO
    assert "cannot read 42.jpg: its data are damaged" in (tmp_path / "log").read_text()


@pytest.mark.fuse_only
def test_listing_many_tiny_files_makes_no_kernel_inodes(tmp_path):
    need_root()
    with subprocess.Popen([BUILD_DIR / "tar-stream", "100000", "1000", "16", "32"],
                          stdout=subprocess.PIPE) as stream:
        stridefs("pack", "-", tmp_path / "image", stdin=stream.stdout)
    with mounted(tmp_path / "image", tmp_path / "mount") as mount:
        before = fuse_inodes()
        assert sum(len(files) for _, _, files in os.walk(mount)) == 100_000
        assert fuse_inodes() - before < 20_000  # other tests may have mounts too


@pytest.mark.parametrize("setting", ["memory=auto", "trace_file=/dev/null"])
def test_a_folder_of_mixed_names_and_links_lists_whole_and_sorted(source, tmp_path, setting):
    rng = random.Random(3)
    source.mkdir()
    for number in range(1500):
        path = source / f"{number:x}".ljust(rng.choice([1, 9, 255]), "_")
        path.symlink_to(".") if number % 7 == 0 else path.touch()
    with mounted(pack(source), tmp_path / "mount", setting) as mount:
        assert os.listdir(mount) == sorted(os.listdir(source))
