"""The background fill of memory and the disk cache, and `warm`, before a counted web server."""

import fcntl
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from bench.cgroup import memory_cgroup
from bench.proxy import Fault, reply
from stores import first
from support import (KIB, MIB, STRIDEFS, daemon_pid, is_sanitized, mounted, need_root, pack, stats,
                     stridefs, wait_until)
from trees import make_image_folder, read


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """160 MB, of which the smallest budget holds a quarter."""
    tree = make_image_folder(tmp_path_factory.mktemp("fill") / "source", 1600, 100 * KIB)
    pack(tree)
    return tree


@pytest.fixture(scope="module")
def many_files(tmp_path_factory):
    """An image whose index is far larger than the data of any one of its folders."""
    tree = make_image_folder(tmp_path_factory.mktemp("fill") / "source", 60_000, 20, classes=300)
    image = pack(tree, "--order", "shuffled")
    shutil.rmtree(tree)
    return image


def serve(web, image):
    (web.folder / "dataset").symlink_to(image)
    web.image_bytes = os.path.getsize(image)
    return f"{web.url}/dataset"


@pytest.fixture
def url(web, source):
    return serve(web, f"{source}.sqfs")


@pytest.fixture
def cache_dir(tmp_path):
    return f"cache_dir={tmp_path}/cache"


def read_some(source, mount, count, pause_s=0):
    names = sorted(path.relative_to(source) for path in source.glob("*/*"))
    for name in random.Random(1).sample(names, count):
        assert read(mount / name) == read(source / name)
        time.sleep(pause_s)


def wait_for_copy(mount):
    wait_until(lambda: stats(mount)["disk_cache_pending_bytes"] == 0)


def is_large(request):
    start, end = request.headers["range"].removeprefix("bytes=").split("-")
    return int(end) - int(start) > 512 * KIB


def assert_all_is_on_disk(web, url, source, tmp_path, cache_dir):
    with mounted(url, tmp_path / "mount", "memory=64M", cache_dir) as mount:
        web.requests.clear()
        read_some(source, mount, 1600)
    assert web.requests == []


@pytest.mark.parametrize("memory", ["64M", "1G"])
def test_part_of_an_epoch_brings_the_image_once(web, url, source, tmp_path, cache_dir, memory):
    with mounted(url, tmp_path / "mount", f"memory={memory}", cache_dir) as mount:
        read_some(source, mount, 300)
        wait_for_copy(mount)
    assert web.body_bytes < 1.25 * web.image_bytes
    assert_all_is_on_disk(web, url, source, tmp_path, cache_dir)


@pytest.mark.parametrize("memory, pause_s", [("1G", 0.5), ("64M", 0)])
def test_browsing_copies_nothing(web, url, source, tmp_path, cache_dir, memory, pause_s):
    with mounted(url, tmp_path / "mount", f"memory={memory}", cache_dir) as mount:
        read_some(source, mount, 20, pause_s)
        time.sleep(1)
        assert stats(mount)["disk_cache_pending_bytes"] == 0
    assert web.body_bytes < 4 * MIB


def test_the_copy_keeps_in_proportion_to_what_was_read(web, tmp_path, cache_dir):
    source = make_image_folder(tmp_path / "source", 150, 10 * KIB)
    chunk = os.urandom(MIB)
    with open(source / "video", "wb") as file:
        file.writelines(number.to_bytes(8) + chunk for number in range(450))
    with mounted(serve(web, pack(source)), tmp_path / "mount", "memory=64M", "predict=no",
                 cache_dir) as mount:
        web.delay_s = 0.01
        read_some(source, mount, 150)
        web.delay_s = 0
        wait_until(lambda: web.body_bytes >= 150 * 2 * MIB)
        time.sleep(1)
        assert stats(mount)["disk_cache_pending_bytes"] > 100 * MIB
    assert web.body_bytes < 150 * 2 * MIB + 64 * MIB  # and what filled the memory


@pytest.mark.parametrize("fault", [Fault.RESET, reply(403)], ids=["outage", "refusal"])
def test_the_copy_goes_on_after_a_failure(web, url, source, tmp_path, cache_dir, fault):
    log = tmp_path / "log"
    with mounted(url, tmp_path / "mount", "memory=64M", "patience=1", cache_dir,
                 f"log_file={log}") as mount:
        web.fault = lambda request: fault if is_large(request) else None
        read_some(source, mount, 300)
        wait_until(lambda: "will go on filling later" in log.read_text())
        web.fault = first()
        wait_for_copy(mount)
    assert_all_is_on_disk(web, url, source, tmp_path, cache_dir)


def test_the_copy_goes_on_after_the_cache_folder_was_locked(web, url, source, tmp_path, cache_dir):
    log = tmp_path / "log"
    with mounted(url, tmp_path / "mount", "memory=1G", cache_dir, f"log_file={log}") as mount:
        with open(next(tmp_path.glob("cache/*/lock"))) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            read_some(source, mount, 100)
            wait_until(lambda: "will go on filling later" in log.read_text())
        wait_for_copy(mount)
        assert stats(mount)["disk_cache_held_bytes"] > 0.99 * web.image_bytes


def test_each_of_several_warms_gets_its_own_result(web, url, tmp_path):
    with mounted(url, tmp_path / "mount", "memory=64M") as mount, ThreadPoolExecutor() as threads:
        paths = [mount, *(next(folder.iterdir()) for folder in mount.glob("class00[012]"))]
        said = list(threads.map(lambda path: stridefs("warm", path).stderr, paths))
    assert ["memory holds about" in text for text in said] == [True, False, False, False]


def test_a_full_disk_cache_ends_the_copy(web, url, source, tmp_path, cache_dir):
    with mounted(url, tmp_path / "mount", "memory=64M", "cache_size=20M", cache_dir) as mount:
        read_some(source, mount, 200)
        wait_for_copy(mount)
    assert web.body_bytes < 0.6 * web.image_bytes


def test_two_mounts_that_warm_at_once_fetch_the_image_once(web, url, tmp_path, cache_dir):
    with (mounted(url, tmp_path / "one", "memory=64M", cache_dir) as one,
          mounted(url, tmp_path / "two", "memory=64M", cache_dir) as two,
          ThreadPoolExecutor() as threads):
        list(threads.map(lambda mount: stridefs("warm", mount), [one, two]))
    assert web.image_bytes * 0.99 < web.body_bytes < 1.15 * web.image_bytes


def test_warming_a_folder_costs_what_it_holds(web, many_files, tmp_path):
    with mounted(serve(web, many_files), tmp_path / "mount", "memory=64M") as mount:
        stridefs("warm", mount / "class150")
        assert web.body_bytes < 0.45 * web.image_bytes
        web.requests.clear()
        before = stats(mount)
        assert all(read(path) for path in (mount / "class150").iterdir())
        assert stats(mount)["hits"] - before["hits"] == 200


def start_slow_warm(web, mount):
    web.delay_s = 1
    warm = subprocess.Popen([STRIDEFS, "warm", mount], stderr=subprocess.PIPE, text=True)
    wait_until(lambda: any(map(is_large, web.requests[4:])))
    return warm


def test_an_interrupted_warm_stops_loading(web, url, tmp_path, cache_dir):
    with mounted(url, tmp_path / "mount", "memory=64M", cache_dir) as mount:
        with start_slow_warm(web, mount) as warm:
            warm.send_signal(signal.SIGINT)
        wait_until(lambda: stats(mount)["activity"] == "idle")
        wait_for_copy(mount)
        assert web.body_bytes < 0.3 * web.image_bytes
        web.delay_s = 0
        stridefs("warm", mount / "class000")


def test_unmounting_ends_a_warm_and_the_daemon(web, url, tmp_path, cache_dir):
    with mounted(url, tmp_path / "mount", "memory=64M", cache_dir) as mount:
        daemon = daemon_pid(mount)
        with start_slow_warm(web, mount) as warm:
            stridefs("unmount", "--lazy", mount)
            assert "was unmounted" in warm.communicate(timeout=60)[1]
        assert warm.returncode == 1
    wait_until(lambda: not os.path.exists(f"/proc/{daemon}/fd/0"))
    assert web.body_bytes < 0.3 * web.image_bytes


@pytest.mark.skipif(is_sanitized(), reason="a sanitizer's own memory would exceed the limit")
def test_the_budget_follows_the_cgroup_while_the_index_stalls(web, many_files, tmp_path):
    need_root()
    grower = "import sys; held = b'x' * (500 << 20); print(flush=True); sys.stdin.read()"
    with (memory_cgroup(700 * MIB) as group,
          mounted(serve(web, many_files), tmp_path / "mount", "patience=1h",
                  preexec_fn=group.join) as mount):
        assert stats(mount)["budget_bytes"] > 300 * MIB
        web.requests.clear()
        web.fault = lambda request: Fault.STALL if is_large(request) else None
        with subprocess.Popen([STRIDEFS, "warm", mount]) as warm:
            try:
                wait_until(lambda: any(map(is_large, web.requests)))
                with subprocess.Popen([sys.executable, "-c", grower], stdin=subprocess.PIPE,
                                      stdout=subprocess.PIPE, preexec_fn=group.join) as neighbour:
                    assert neighbour.stdout.readline() == b"\n"
                    wait_until(lambda: stats(mount)["budget_bytes"] == 64 * MIB)
            finally:
                web.fault = first()
                warm.kill()
