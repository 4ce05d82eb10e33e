import errno
import mmap
import os
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from bench.storage import new_volume, slow_file, slow_volume
from support import MIB, need, need_root, tool


@pytest.fixture(autouse=True)
def needs_fuse():
    need(os.path.exists("/dev/fuse"), "/dev/fuse")


def read_directly(path, offset, length):
    with open(os.open(path, os.O_RDONLY | os.O_DIRECT), "rb", buffering=0) as file:
        buffer = mmap.mmap(-1, length)
        return buffer[:os.preadv(file.fileno(), [buffer], offset)]


def test_the_file_gives_its_bytes_counts_seeks_and_fails_where_told(tmp_path):
    data = random.Random(1).randbytes(8 * MIB + 100)
    (tmp_path / "backing").write_bytes(data)
    with slow_file(tmp_path / "backing", tmp_path / "slow", bad=range(MIB, MIB + 1)) as model:
        for offset in 0, 4096, 6 * MIB, MIB - 4096:
            assert read_directly(model.path, offset, 4096) == data[offset:offset + 4096]
        counters = model.counters()
        assert (counters.requests, counters.seeks, counters.bytes) == (4, 2, 4 * 4096)
        assert read_directly(model.path, 8 * MIB, 4096) == data[8 * MIB:]
        with pytest.raises(OSError) as failure:
            read_directly(model.path, MIB, 4096)
        assert failure.value.errno == errno.EIO
    assert os.listdir(tmp_path) == ["backing"]


def test_a_volume_is_cold_at_each_mount_and_its_requests_queue_at_the_arm(tmp_path):
    need_root()
    volume, folder = tmp_path / "volume", tmp_path / "folder"
    data = random.Random(2).randbytes(16 * MIB)
    with new_volume(volume, folder, len(data)):
        (folder / "data").write_bytes(data)
    for _ in range(2):
        with slow_volume(volume, folder) as model:
            assert (folder / "data").read_bytes() == data
            assert len(data) <= model.counters().bytes < len(data) + MIB
    with slow_volume(volume, folder) as model, ThreadPoolExecutor(32) as pool:
        list(pool.map(lambda offset: read_directly(folder / "data", offset, 4096),
                      range(31 * MIB // 2, -1, -MIB // 2)))
        assert model.counters().most_in_flight >= 4
    assert not os.path.ismount(folder)


def test_a_volume_is_whole_though_another_namespace_keeps_it_mounted(tmp_path):
    need_root()
    volume, folder = tmp_path / "volume", tmp_path / "folder"
    with ExitStack() as stack:
        with new_volume(volume, folder, MIB):
            (folder / "data").write_text("data")
            keeper = stack.enter_context(subprocess.Popen(
                [tool("unshare"), "-m", "sh", "-c", "echo; cat"],
                stdin=subprocess.PIPE, stdout=subprocess.PIPE))
            keeper.stdout.readline()
        with slow_volume(volume, folder):
            assert (folder / "data").read_text() == "data"
