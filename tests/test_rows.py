"""Rows of one array on the hard disk model, in an order that the mount is told."""

import contextlib
import errno
import mmap
import os
import random

import pytest

from bench.storage import slow_file
from stridefs_hook.mount import Mount
from support import KIB, mounted, pack, stats

ROWS, ROW_BYTES, HEADER_BYTES, BLOCK_BYTES = 6000, 20_000, 128, 64 * KIB


@pytest.fixture(scope="module")
def array(tmp_path_factory):
    source = tmp_path_factory.mktemp("rows") / "source"
    source.mkdir()
    data = random.Random(1).randbytes(HEADER_BYTES + ROWS * ROW_BYTES)
    (source / "array").write_bytes(data)
    return data, pack(source)


@contextlib.contextmanager
def announced(image, folder):
    """Gives the array's descriptor, and the offsets of its rows in the announced order."""
    offsets = random.Random(2).sample(range(HEADER_BYTES, ROWS * ROW_BYTES, ROW_BYTES), ROWS)
    with (slow_file(image, folder.with_name("disk")) as disk,
          mounted(disk.path, folder, "memory=64M"), open(folder / "array", "rb") as file):
        mount = Mount(str(folder))
        node = mount.places([file.name])[0].node
        assert mount.begin(1, 0, ROWS, 1, 16) >= ROWS
        assert mount.append(1, [(node, ROW_BYTES, at) for at in offsets], 1)
        yield file.fileno(), offsets


@pytest.mark.parametrize("mapped", [False, True])
def test_a_row_takes_about_its_own_size_in_the_cache(array, tmp_path, mapped):
    data, image = array
    with (announced(image, tmp_path / "mount") as (fd, offsets),
          mmap.mmap(fd, 0, prot=mmap.PROT_READ) as mapping):
        for at in offsets:
            row = mapping[at:at + ROW_BYTES] if mapped else os.pread(fd, ROW_BYTES, at)
            assert row == data[at:at + ROW_BYTES]
        counts = stats(tmp_path / "mount")
    assert counts["predicted_reads"] > 0.98 * counts["reads"]
    assert counts["storage_bytes"] < 4 * len(data)  # whole blocks would take over five laps


def test_a_damaged_block_fails_the_rows_in_it_and_no_others(array, tmp_path):
    data, image = array
    start, packed = 1000 * BLOCK_BYTES, bytearray(image.read_bytes())
    packed[packed.index(data[start:start + 100]) + 30_000] ^= 1
    (tmp_path / "damaged").write_bytes(packed)
    failed = set()
    with announced(tmp_path / "damaged", tmp_path / "mount") as (fd, offsets):
        for at in offsets:
            try:
                row = os.pread(fd, ROW_BYTES, at)
                row += os.pread(fd, ROW_BYTES - len(row), at + len(row))
                assert row == data[at:at + ROW_BYTES]
            except OSError as error:
                assert error.errno == errno.EIO
                failed.add(at)
    assert failed == {at for at in offsets if start - ROW_BYTES < at < start + BLOCK_BYTES}
