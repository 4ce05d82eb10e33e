"""The file store on a modelled hard disk, on a block device and on a disk that fails."""

import errno
import os
import subprocess

import pytest

from bench.storage import loop_device, slow_file
from stores import CONTENT, Store, StoreError
from support import MIB, need, need_root, stridefs


@pytest.fixture
def backing(tmp_path):
    need(os.path.exists("/dev/fuse"), "/dev/fuse")
    (tmp_path / "backing").write_bytes(CONTENT)
    return tmp_path / "backing"


@pytest.mark.parametrize("setting", ["io_uring=yes", "io_uring=no", "cache_dir=cache"])
def test_consecutive_unaligned_reads_never_move_the_arm_back(backing, tmp_path, setting):
    need_root()
    with slow_file(backing, tmp_path / "disk") as disk, \
            loop_device(disk.path, "--direct-io=on", "--read-only") as device, \
            Store(device, setting, cwd=tmp_path) as store:
        store.check([(0, 100_001)])
        before = disk.counters()
        for offset in range(100_001, 40 * 100_001, 100_001):
            store.check([(offset, 100_001)])
        assert disk.counters().since(before).seeks <= 2  # udev may look at a new device


@pytest.mark.parametrize("setting", ["io_uring=yes", "io_uring=no"])
def test_a_bad_sector_fails_only_the_reads_that_touch_it(backing, tmp_path, setting):
    with slow_file(backing, tmp_path / "disk", "none", bad=range(MIB, MIB + 512)) as disk, \
            Store(disk.path, setting) as store:
        with pytest.raises(StoreError, match="Input/output error") as failure:
            store.check([(MIB - 5000, 15000), (MIB + 10000, 20000)])
        assert failure.value.code == errno.EIO
        with pytest.raises(StoreError):
            store.check([(MIB + 10000, 20000), (MIB, 1)])
        store.check([(0, MIB - 4096), (MIB + 8192, MIB)])


def test_a_full_disk_fails_the_pack_and_keeps_the_old_image(tmp_path):
    need_root()
    source, disk = tmp_path / "source", tmp_path / "disk"
    source.mkdir()
    disk.mkdir()
    (source / "file").write_bytes(CONTENT)
    subprocess.run(["mount", "-t", "tmpfs", "-osize=4M", "none", disk], check=True)
    try:
        (disk / "image").write_text("old")
        assert "No space left" in stridefs("pack", "--force", source, disk / "image",
                                           status=1).stderr
        assert [path.read_text() for path in disk.iterdir()] == ["old"]
    finally:
        subprocess.run(["umount", "-l", disk], check=True)
