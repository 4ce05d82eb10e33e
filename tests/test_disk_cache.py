"""The disk cache, before a web server whose requests are counted."""

import errno
import os
import random
import resource
import shutil
import signal
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from bench.proxy import Fault
from stores import CONTENT, FRESH, Store, StoreError, first, pieces
from support import KIB, MIB, need_root, used_bytes, wait_until

SIZE = len(CONTENT)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache" / f"stridefs-{os.geteuid()}"


@pytest.fixture
def cached(web, folder):
    def open_store(*settings, **options):
        store = Store(web.image, f"cache_dir={folder.parent}", *settings, **options)
        web.requests.clear()
        return store
    return open_store


def fetched_by_an_epoch(store):
    before = store.counters().bytes
    store.epoch(seed=99)
    return store.counters().bytes - before


def test_an_epoch_of_unaligned_reads_leaves_it_complete(web, cached):
    with cached() as store:
        assert fetched_by_an_epoch(store) < 1.1 * SIZE
    with cached() as store:
        store.epoch(seed=1)
        store.fill()
    assert web.requests == []


def test_overlapping_reads_fetch_nothing_twice(web, cached):
    web.delay_s = 0.1
    with cached() as store:
        store.check([(0, 8 * MIB), *pieces(0)])
    assert web.body_bytes < 1.05 * SIZE


def test_a_cache_smaller_than_the_data_keeps_what_it_has(cached, folder):
    with cached("cache_size=6M") as store:
        assert store.fill(MIB) == 0
        assert store.fill() == errno.ENOSPC
        assert store.fill(MIB) == 0
        file, = folder.glob("*.v1")
        written = file.stat().st_mtime_ns
        assert all(fetched_by_an_epoch(store) < SIZE - 5 * MIB for _ in range(3))
        assert file.stat().st_mtime_ns == written
    assert 5 * MIB < used_bytes(folder) <= 6 * MIB


def test_the_bound_covers_all_images_and_the_oldest_gives_way(cached, folder):
    for identity in 1, 2, 3:
        with cached("cache_size=30M", identity=identity) as store:
            assert fetched_by_an_epoch(store) >= SIZE - 4096
        assert used_bytes(folder) <= 30 * MIB
    with cached("cache_size=30M", identity=2) as store:
        assert fetched_by_an_epoch(store) == 0
    with cached("cache_size=100M", identity=1) as store:
        assert 5 * MIB < fetched_by_an_epoch(store) < 10 * MIB
    cached("cache_size=4M").close()
    assert 0 < used_bytes(folder) <= 4 * MIB


def test_an_image_in_use_is_not_evicted(cached, folder):
    with cached("cache_size=16M") as busy, cached("cache_size=16M", identity=2) as other:
        busy.fill()
        other.fill()
        other.epoch()
        assert fetched_by_an_epoch(busy) == 0
    assert used_bytes(folder) <= 16 * MIB


def test_a_cache_that_is_deleted_in_use_does_not_outgrow_its_bound(cached, folder):
    with cached("cache_size=2M") as store:
        file, = folder.glob("*.v1")
        with file.open("rb") as deleted:
            shutil.rmtree(folder)
            assert store.fill() == errno.ENOENT
            store.epoch()
            assert os.fstat(deleted.fileno()).st_blocks * 512 <= 2 * MIB


def test_two_mounts_fetch_nothing_twice(web, cached):
    web.delay_s = 0.1
    with cached() as one, cached() as two, ThreadPoolExecutor() as readers:
        assert list(readers.map(Store.fill, [one, two])) == [0, 0]
    assert web.body_bytes <= SIZE


def test_a_mount_that_hangs_does_not_hold_up_another(web, cached):
    with cached("patience=1h") as hung, cached() as other:
        web.fault = first(Fault.STALL)
        hung.start_reading([(0, SIZE)])
        wait_until(lambda: web.requests)
        assert other.fill() == 0
        hung.process.kill()
        hung.process.communicate()


@pytest.mark.parametrize("seed", range(4))
def test_damage_costs_a_fetch_and_is_mended(cached, folder, seed):
    with cached() as store:
        store.fill()
    rng = random.Random(seed)
    file, = folder.glob("*.v1")
    with file.open("r+b") as stream:
        for limit in [24 * KIB, 14 * MIB] * 5:
            stream.seek(rng.randrange(limit))
            stream.write(rng.choice([rng.randbytes(3), bytes(5000)]))
        stream.truncate(rng.choice([None, rng.randrange(14 * MIB)]) or 15 * MIB)
    with cached() as store:
        assert fetched_by_an_epoch(store) > 0
        assert fetched_by_an_epoch(store) == 0


def test_a_killed_mount_leaves_a_cache_that_serves(web, cached):
    with cached() as store:
        store.check(pieces(0)[:50])
        web.fault = lambda request: Fault.STALL_BODY
        count = len(web.requests)
        store.start_reading([(0, SIZE)])
        wait_until(lambda: len(web.requests) > count)
        store.process.kill()
        store.process.communicate()
    web.fault = lambda request: None
    with cached() as store:
        assert fetched_by_an_epoch(store) < 0.8 * SIZE
        store.fill()


def test_a_fresh_read_replaces_what_the_origin_got_wrong(web, cached):
    image = web.folder / "image"
    time = image.stat().st_mtime

    def serve(content):
        image.write_bytes(content)
        os.utime(image, (time, time))

    with cached() as store:
        serve(bytes(SIZE))
        store.check([(5, 9000)], content=bytes(SIZE))
        serve(CONTENT)
        store.check([(5, 9000)], flags=FRESH)
        store.check([(5, 9000)])
    assert len(web.requests) == 2


def test_failing_writes_cost_only_speed(cached):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (5 * MIB, 5 * MIB))

    with cached(preexec_fn=limit_files) as store:
        assert store.fill() == errno.ENOSPC
        assert fetched_by_an_epoch(store) > 8 * MIB


@pytest.mark.parametrize("kind, options", [("tmpfs", "size=5M"), ("tmpfs", "ro"), ("ramfs", "rw")])
def test_a_full_read_only_or_plain_disk_costs_only_speed(cached, folder, kind, options):
    need_root()
    folder.parent.mkdir()
    subprocess.run(["mount", "-t", kind, "-o", options, "none", folder.parent], check=True)
    try:
        with cached("cache_size=1G") as store:
            store.fill()
            assert (fetched_by_an_epoch(store) == 0) == (kind == "ramfs")
    finally:
        subprocess.run(["umount", "-l", folder.parent], check=True)


def test_it_serves_a_local_image_too(web, folder):
    with Store(web.folder / "image", f"cache_dir={folder.parent}") as store:
        store.fill()
        os.truncate(web.folder / "image", 0)
        store.epoch()


def test_it_is_private_and_leaves_other_files_alone(cached, folder):
    folder.mkdir(0o755, parents=True)
    (folder / "notes").write_bytes(CONTENT)
    with cached("cache_size=1M", umask=0) as store:
        store.fill()
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert [stat.S_IMODE(file.stat().st_mode) for file in folder.glob("*.v1")] == [0o600]
    assert (folder / "notes").read_bytes() == CONTENT


@pytest.mark.parametrize("mode", [0o1777, 0o2770, 0o700])
def test_a_new_cache_dir_is_as_open_as_its_parent(web, tmp_path, mode):
    (tmp_path / "scratch").mkdir()
    (tmp_path / "scratch").chmod(mode)
    folder = tmp_path / "scratch/caches/stridefs"
    Store(web.image, f"cache_dir={folder}", umask=0o077).close()
    made = folder.parent, folder, folder / f"stridefs-{os.geteuid()}"
    assert [stat.S_IMODE(path.stat().st_mode) & ~stat.S_ISGID for path in made] == [
        mode & ~stat.S_ISGID, mode & ~stat.S_ISGID, 0o700]


def test_a_folder_of_another_user_or_a_link_is_refused(cached, folder):
    need_root()
    folder.parent.mkdir()
    folder.symlink_to(folder.parent)
    with pytest.raises(StoreError, match="cannot open the disk cache"):
        cached()
    folder.unlink()
    folder.mkdir()
    shutil.chown(folder, 65534)
    with pytest.raises(StoreError, match="another user"):
        cached()


def test_format_1_keeps_opening(web, folder):
    """The checksums are fixed here, and the layout is as docs/s3.md has it."""
    content = b"stridefs" * 1000
    (web.folder / "image").write_bytes(bytes(len(content)))
    folder.mkdir(parents=True)
    checksums = bytes.fromhex("c3da0a74999f4f254d93280a4d60a63a")
    (folder / f"{7:016x}{1:016x}-8000.v1").write_bytes(
        checksums.ljust(2 * MIB, b"\0") + content.ljust(8192, b"\0"))
    with Store(web.image, f"cache_dir={folder.parent}") as store:
        store.check([(0, 8000)], content=content)
