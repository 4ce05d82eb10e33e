"""What a mount fetches and keeps, counted on real mounts."""

import json
import os
import random
import subprocess
import sys
import time

import pytest

from bench.cgroup import memory_cgroup
from bench.storage import slow_file
from reclaim import Reclaim, locked
from support import (KIB, MIB, STRIDEFS, is_sanitized, mounted, need_root, pack, stats, stridefs,
                     wait_until)
from trees import make_image_folder, read

FILES, FILE_BYTES = 2400, 50 * KIB


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """120 MB, which is about three times what the smallest budget holds."""
    source = make_image_folder(tmp_path_factory.mktemp("cache") / "source", FILES, FILE_BYTES)
    return source, pack(source)


@pytest.fixture
def source(dataset):
    return dataset[0]


@pytest.fixture
def image(dataset):
    evict(dataset[1])
    return dataset[1]


def evict(*paths):
    for path in paths:
        with open(path, "rb", buffering=0) as file:
            if path.suffix == ".sqfs":
                os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def resident_bytes(*paths):
    output = subprocess.check_output(["fincore", "-bno", "RES", *paths], text=True)
    return sum(map(int, output.split()))


def names(source, seed=None):
    found = sorted(path.relative_to(source) for path in source.glob("*/*"))
    if seed is not None:
        random.Random(seed).shuffle(found)
    return found


def epoch(source, mount, order, reclaim=None):
    """Reads and checks the files, and gives how much each count in `stats` has grown."""
    before = stats(mount)
    for name in order:
        assert (reclaim.read if reclaim else read)(mount / name) == read(source / name)
    after = stats(mount)
    return {key: after[key] - value for key, value in before.items() if type(value) is int}


def test_cold_epoch_streams_and_the_next_needs_no_daemon(source, image, tmp_path):
    with (slow_file(image, tmp_path / "disk") as disk,
          mounted(disk.path, tmp_path / "mount") as mount, Reclaim() as reclaim):
        list(os.walk(mount))
        epoch(source, mount, names(source, seed=1), reclaim)
        assert disk.counters().seeks < FILES / 20 + 2 * reclaim.files
        assert disk.counters().bytes < 1.1 * image.stat().st_size + reclaim.cost_bytes

        second = epoch(source, mount, names(source, seed=2), reclaim)
        assert second["opens"] == 0 and second["reads"] <= reclaim.pages
        assert second["storage_bytes"] <= reclaim.cost_bytes


def test_a_few_dropped_files_are_fetched_alone(source, image, tmp_path):
    with (slow_file(image, tmp_path / "disk") as disk,
          mounted(disk.path, tmp_path / "mount") as mount, Reclaim() as reclaim):
        epoch(source, mount, names(source, seed=1), reclaim)
        evict(*(mount / name for name in names(source)[::120]))
        fetched = epoch(source, mount, names(source, seed=2), reclaim)["storage_bytes"]
        assert fetched < 4 * MIB + reclaim.cost_bytes


def test_nothing_is_held_twice(source, image, tmp_path):
    with mounted(image, tmp_path / "mount") as mount:
        epoch(source, mount, names(source, seed=1))
        assert stats(mount)["held_bytes"] <= 10 * MIB
        assert resident_bytes(image) < 0.1 * image.stat().st_size


def test_an_image_in_the_page_cache_is_not_read_again(source, image, tmp_path):
    with locked(image), mounted(image, tmp_path / "mount") as mount:
        epoch(source, mount, names(source, seed=1))
        assert stats(mount)["storage_bytes"] < 0.05 * image.stat().st_size


def test_a_listing_and_a_few_files_start_no_stream(source, image, tmp_path):
    with mounted(image, tmp_path / "mount") as mount:
        subprocess.run(["ls", "-lR", mount], check=True, stdout=subprocess.DEVNULL)
        epoch(source, mount, names(source, seed=1)[:5])
        time.sleep(0.3)
        assert stats(mount)["storage_bytes"] < 2 * MIB


@pytest.mark.parametrize("dropped, most_share", [("*/*", 1.1), ("class00[23]/*", 0.4)])
def test_what_the_kernel_drops_is_streamed_again(source, image, tmp_path, dropped, most_share):
    with (slow_file(image, tmp_path / "disk") as disk,
          mounted(disk.path, tmp_path / "mount") as mount, Reclaim() as reclaim):
        epoch(source, mount, names(source, seed=1), reclaim)
        evict(*mount.glob(dropped))
        before = disk.counters()
        fetched = epoch(source, mount, names(source, seed=2), reclaim)["storage_bytes"]
        size = image.stat().st_size
        if reclaim.files:  # one miss elsewhere widens the stretch that is streamed
            most_share = 1.1
        assert 0.15 * size < fetched < most_share * size + reclaim.cost_bytes
        assert disk.counters().since(before).seeks < FILES / 15 + 2 * reclaim.files


def test_warm_loads_one_folder_and_then_the_rest(source, image, tmp_path):
    evict(image)
    with mounted(image, tmp_path / "mount") as mount, Reclaim() as reclaim:
        stridefs("warm", mount / "class003")
        assert stats(mount)["storage_bytes"] < 0.12 * image.stat().st_size
        inside = [name for name in names(source) if name.parent.name == "class003"]
        assert epoch(source, mount, inside, reclaim)["storage_bytes"] <= reclaim.cost_bytes

        stridefs("warm", mount)
        fetched = epoch(source, mount, names(source, seed=1), reclaim)["storage_bytes"]
        assert fetched <= reclaim.cost_bytes
        assert stats(mount)["storage_bytes"] < 1.05 * image.stat().st_size + reclaim.cost_bytes


def test_warm_beyond_the_budget_says_so_and_displaces_older_data(source, image, tmp_path):
    with mounted(image, tmp_path / "mount", "memory=64M") as mount:
        assert "memory holds about" in stridefs("warm", mount).stderr
        assert stridefs("warm", mount / "class009").stderr == ""
        inside = [name for name in names(source) if name.parent.name == "class009"]
        random.Random(1).shuffle(inside)
        counts = epoch(source, mount, inside)
        assert counts["hits"] == counts["reads"] >= len(inside)


def test_beyond_memory_a_fixed_part_is_kept_and_hit(source, image, tmp_path):
    with mounted(image, tmp_path / "mount", "memory=64M") as mount:
        for seed in (1, 2):
            counts = epoch(source, mount, names(source, seed))
        now = stats(mount)
        assert counts["hits"] / counts["reads"] > 0.85 * now["capacity_bytes"] / now["data_bytes"]
        assert not now["data_fit"] and "stridefs run" in now["advice"]


def test_beyond_memory_the_daemon_and_the_kernel_keep_to_the_budget(source, image, tmp_path):
    """A cgroup counts the kernel's pages, since opening a file to count them would drop them."""
    need_root()
    with (memory_cgroup() as group,
          mounted(image, tmp_path / "mount", "memory=64M", preexec_fn=group.join) as mount):
        subprocess.run(["cat", *names(source, seed=1)], cwd=mount, stdout=subprocess.DEVNULL,
                       preexec_fn=group.join, check=True)
        kernel_bytes = group.page_cache_bytes()
        assert kernel_bytes < 8 * MIB
        assert stats(mount)["daemon_bytes"] + kernel_bytes <= 64 * MIB or is_sanitized()


def test_path_order_and_a_repeated_pass_are_predicted(source, image, tmp_path):
    with (slow_file(image, tmp_path / "disk") as disk,
          mounted(disk.path, tmp_path / "mount", "memory=64M") as mount):
        counts = epoch(source, mount, names(source))
        assert counts["predicted_reads"] > 0.98 * counts["reads"]
        assert disk.counters().seeks < 40
        assert stats(mount)["loaders"][0]["predictor"] == "streams"

    with mounted(image, tmp_path / "mount", "memory=64M") as mount:
        epoch(source, mount, names(source, seed=1))
        counts = epoch(source, mount, names(source, seed=1))
        assert counts["predicted_reads"] > 0.9 * counts["reads"]
        assert stats(mount)["loaders"][0]["predictor"] == "repeat"


def test_prediction_can_be_switched_off(source, image, tmp_path):
    with mounted(image, tmp_path / "mount", "memory=64M", "predict=no") as mount:
        assert epoch(source, mount, names(source)[:300])["predicted_reads"] == 0
        assert "'predict'" in stats(mount)["advice"]


def test_a_large_file_is_read_ahead_only_when_it_is_read_in_order(tmp_path):
    (tmp_path / "source").mkdir()
    data = random.Random(1).randbytes(100 * MIB)
    (tmp_path / "source/array").write_bytes(data)
    image = pack(tmp_path / "source")
    evict(image)
    with mounted(image, tmp_path / "mount", "memory=64M") as mount:
        with open(mount / "array", "rb", buffering=0) as file:
            for block in random.Random(2).sample(range(1, 1600), 100):
                at = block * 64 * KIB + 20_000
                assert os.pread(file.fileno(), 1000, at) == data[at:at + 1000]
        random_reads = stats(mount)
        assert random_reads["storage_bytes"] <= 100 * 68 * KIB + MIB

        assert read(mount / "array") == data
        assert stats(mount)["storage_requests"] - random_reads["storage_requests"] < 300
        assert stats(mount)["loaders"][0]["predictor"] == "readahead"


@pytest.mark.skipif(is_sanitized(), reason="a sanitizer's own memory would exceed the limit")
def test_the_default_budget_yields_to_a_growing_neighbour(tmp_path):
    need_root()
    source = make_image_folder(tmp_path / "source", 500, MIB)
    image = pack(source)
    evict(image)
    grower = ("import sys, time\nheld = []\n"
              "for _ in range(33): held.append(b'x' * (10 << 20)); time.sleep(0.03)\n"
              "print(flush=True); sys.stdin.read()")
    with (memory_cgroup(480 * MIB) as group,
          mounted(image, tmp_path / "mount", preexec_fn=group.join) as mount):
        stridefs("warm", mount)
        assert 200 * MIB < stats(mount)["held_bytes"] < 320 * MIB
        with subprocess.Popen([sys.executable, "-c", grower], stdin=subprocess.PIPE,
                              stdout=subprocess.PIPE, preexec_fn=group.join) as neighbour:
            assert neighbour.stdout.readline() == b"\n"
            # The budget follows no change of less than a sixteenth.
            wait_until(lambda: stats(mount)["budget_bytes"] * 15 <= 16 * 64 * MIB)
            epoch(source, mount, names(source, seed=1)[:100])
        assert neighbour.returncode == 0


def test_small_files_that_stay_open_keep_to_the_budget(source, image, tmp_path):
    need_root()
    holder = ("import mmap, os, resource, sys\n"
              "resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))\n"
              "held = [mmap.mmap(os.open(name, os.O_RDONLY), 0, prot=mmap.PROT_READ)\n"
              "        for name in sys.argv[1:]]\n"
              "assert all(view[:] for view in held); print(flush=True); sys.stdin.read()")
    with (memory_cgroup() as group,
          mounted(image, tmp_path / "mount", "memory=64M", preexec_fn=group.join) as mount,
          subprocess.Popen([sys.executable, "-c", holder, *names(source)[:1500]], cwd=mount,
                           stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                           preexec_fn=group.join) as reader):
        assert reader.stdout.readline() == b"\n"
        wait_until(lambda: group.page_cache_bytes() < 16 * MIB)


# Only once it has served for a while does a mount know whether the kernel can prune names.
@pytest.mark.parametrize("is_fresh", [True, False], ids=["fresh", "in use"])
def test_a_bind_mount_over_a_file_outlasts_an_epoch(source, image, tmp_path, is_fresh):
    need_root()
    (tmp_path / "mended").write_text("mended")
    covered, *others = names(source)
    with mounted(image, tmp_path / "mount", "memory=64M") as mount:
        if not is_fresh:
            epoch(source, mount, others[-500:])
        subprocess.run(["mount", "--bind", tmp_path / "mended", mount / covered], check=True)
        try:
            epoch(source, mount, others)
            assert read(mount / covered) == b"mended"
        finally:
            subprocess.run(["umount", mount / covered], check=False)


def test_missing_names_count_against_the_budget(image, tmp_path):
    with mounted(image, tmp_path / "mount", "memory=64M") as mount:
        assert not any((mount / f"{number}.txt").exists() for number in range(1000))
        assert 100 * KIB < stats(mount)["kernel_bytes"]


def test_opening_a_large_file_leaves_its_pages_to_other_readers(tmp_path):
    (tmp_path / "source").mkdir()
    (tmp_path / "source/array").write_bytes(random.Random(1).randbytes(70 * MIB))
    with mounted(pack(tmp_path / "source"), tmp_path / "mount", "memory=64M") as mount:
        for _ in range(50):
            with open(mount / "array", "rb", buffering=0) as file:
                file.read(100)
        assert stats(mount)["reads"] < 10


def test_a_bad_sector_fails_only_the_file_on_it(source, image, tmp_path):
    victim = names(source)[1000]
    at = read(image).index(read(source / victim)) + 16 * KIB
    with (slow_file(image, tmp_path / "disk", "none", range(at, at + 1)) as disk,
          mounted(disk.path, tmp_path / "mount", f"log_file={tmp_path}/log") as mount):
        epoch(source, mount, [name for name in names(source, seed=1) if name != victim])
        with pytest.raises(OSError, match="Input/output"):
            read(mount / victim)
    assert str(victim) in (tmp_path / "log").read_text()


def test_watch_prints_a_line_of_json_until_the_unmount(image, tmp_path):
    with mounted(image, tmp_path / "mount") as mount:
        assert "all of it fits" in stridefs("stats", mount / "class000").stdout
        watcher = subprocess.Popen([STRIDEFS, "stats", "--json", "--watch", mount],
                                   stdout=subprocess.PIPE)
        assert json.loads(watcher.stdout.readline())["activity"] == "idle"
    watcher.communicate(timeout=30)
    assert watcher.returncode == 0


def test_a_recorded_trace_replays_and_lists_its_files(source, image, tmp_path):
    trace, order = tmp_path / "trace", names(source, seed=1)[:200]
    with mounted(image, tmp_path / "mount", f"trace_file={trace}") as mount:
        counts = epoch(source, mount, order + order)
    assert stridefs("replay", "--list", image, trace).stdout.split() == list(map(str, order))
    replayed = stridefs("replay", "--memory", "64M", image, trace).stdout
    assert f"reads      {counts['reads']} " in replayed

    for text, complaint in [("", "not a stridefs trace"),
                            ("stridefs trace 1 00ff\n", "another image"),
                            (trace.read_text().split("\n")[0] + "\nopen 1 1 0\n", "trace:2")]:
        trace.write_text(text)
        assert complaint in stridefs("replay", "--memory", "1G", image, trace, status=1).stderr
