"""Real mounts of remote images, through faults."""

import errno
import random
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from bench.proxy import Fault, reply
from bench.s3_server import SECRET_KEY
from stores import failing, first
from support import KIB, mounted, need_root, pack, stats, stridefs, wait_until
from trees import make_image_folder

IMAGE = "s3://data/dataset"


@pytest.fixture(scope="module")
def source(tmp_path_factory, seaweed):
    tree = make_image_folder(tmp_path_factory.mktemp("remote") / "tree", 900, 100 * KIB)
    seaweed.upload(pack(tree), "dataset")
    return tree


def names(source):
    return sorted(path.relative_to(source) for path in source.glob("*/*"))


def check_epoch(source, mount, seed=0):
    def is_same(name):
        return (mount / name).read_bytes() == (source / name).read_bytes()

    order = names(source)
    random.Random(seed).shuffle(order)
    with ThreadPoolExecutor(4) as readers:
        assert all(readers.map(is_same, order))


def assert_fails_with_eio(path):
    with pytest.raises(OSError) as failure:
        path.read_bytes()
    assert failure.value.errno == errno.EIO


@pytest.mark.parametrize("memory", ["64M", "1G"])
def test_an_epoch_with_one_request_in_ten_failing(s3, source, tmp_path, memory):
    with mounted(IMAGE, tmp_path / "mount", f"memory={memory}") as mount:
        assert len(s3.requests) <= 4
        s3.fault = failing(10)
        check_epoch(source, mount)
        assert stats(mount)["storage_retries"] > 0


def test_an_outage_gives_eio_and_reads_work_again_after_it(s3, source, tmp_path):
    with mounted(IMAGE, tmp_path / "mount", "patience=1") as mount:
        s3.fault = lambda request: Fault.RESET
        assert_fails_with_eio(mount / names(source)[0])  # the index is out of reach
        s3.fault = first()
        (mount / names(source)[400]).stat()
        s3.fault = lambda request: Fault.UNAVAILABLE
        assert_fails_with_eio(mount / names(source)[400])
        s3.fault = first()
        check_epoch(source, mount)


@pytest.mark.parametrize("reader_is", ["plain", "signalled before", "in 2000 groups"])
@pytest.mark.parametrize("waits_for", ["data", "index"])
def test_a_waiting_reader_can_be_killed(s3, source, tmp_path, waits_for, reader_is):
    groups = None
    if "groups" in reader_is:
        need_root()
        groups = range(100_000, 102_000)
    with mounted(IMAGE, tmp_path / "mount", "patience=1h") as mount:
        path = mount / names(source)[500]
        if waits_for == "data":
            path.stat()
        s3.requests.clear()
        s3.fault = lambda request: Fault.UNAVAILABLE
        reader = subprocess.Popen(["sh", "-c", 'trap : USR1; read line <"$0"', path],
                                  extra_groups=groups)
        try:
            wait_until(lambda: s3.requests)
            if reader_is == "signalled before":
                reader.send_signal(signal.SIGUSR1)
                seen = len(s3.requests)
                wait_until(lambda: len(s3.requests) > seen + 1)
            reader.kill()
            assert reader.wait(timeout=20) < 0
        finally:
            s3.fault = first()


def test_readers_of_one_index_page_share_its_failure(web, tmp_path):
    (tmp_path / "flat").mkdir()
    for number in range(12):
        (tmp_path / f"flat/{number}").touch()
    pack(tmp_path / "flat").rename(web.folder / "flat")
    with mounted(f"{web.url}/flat", tmp_path / "mount", "patience=1") as mount:
        web.fault = lambda request: Fault.UNAVAILABLE
        web.requests.clear()
        assert_fails_with_eio(mount / "0")
        alone = len(web.requests)
        web.requests.clear()
        with ThreadPoolExecutor(12) as readers:
            list(readers.map(assert_fails_with_eio, [mount / str(number) for number in range(12)]))
        assert len(web.requests) < 4 * alone


def test_two_versions_are_never_mixed(s3, seaweed, source, tmp_path):
    seaweed.upload(pack(make_image_folder(tmp_path / "old", 20, 100 * KIB, seed=1)), "changing")
    with mounted("s3://data/changing", tmp_path / "mount", f"log_file={tmp_path}/log") as mount:
        path = sorted(mount.glob("*/*"))[10]
        seaweed.upload(pack(make_image_folder(tmp_path / "new", 20, 100 * KIB)), "changing")
        assert_fails_with_eio(path)
    assert "was replaced" in (tmp_path / "log").read_text()


@pytest.mark.parametrize("memory, filled_by", [("1G", "epoch"), ("64M", "epoch"), ("64M", "warm")])
def test_a_second_mount_reads_from_the_disk_cache_alone(s3, source, tmp_path, memory, filled_by):
    settings = f"cache_dir={tmp_path}/cache", f"memory={memory}"
    with mounted(IMAGE, tmp_path / "mount", *settings) as mount:
        if filled_by == "warm":
            assert "disk cache" not in stridefs("warm", mount).stderr
        else:
            check_epoch(source, mount)
            wait_until(lambda: stats(mount)["disk_cache_pending_bytes"] == 0)
    assert s3.body_bytes < 1.1 * Path(f"{source}.sqfs").stat().st_size
    with mounted(IMAGE, tmp_path / "mount", *settings) as mount:
        s3.requests.clear()
        check_epoch(source, mount, seed=1)
    assert s3.requests == []


def test_warm_says_when_the_disk_cache_gives_up(s3, source, tmp_path):
    with mounted(IMAGE, tmp_path / "mount", f"cache_dir={tmp_path}", "cache_size=1M") as mount:
        path = mount / names(source)[0]
        assert "disk cache has no room" in stridefs("warm", path.parent).stderr
        s3.fault = lambda request: reply(404)
        assert "cannot load all of" in stridefs("warm", path.parent, status=1).stderr


def test_the_mount_table_and_stats_hold_no_secret(s3, seaweed, source, tmp_path):
    url = seaweed.presign("dataset", s3.port)
    with mounted(url, tmp_path / "mount") as mount:
        shown = Path("/proc/self/mountinfo").read_text() + str(stats(mount))
    assert f"{s3.url}/data/dataset " in shown
    assert url.rpartition("=")[2] not in shown and SECRET_KEY not in shown
