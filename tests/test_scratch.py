"""Laps over a known shuffle: the scratch file that holds them, and the storage that gets them."""

import os
import random
import signal

import pytest

from bench.storage import slow_file
from stridefs_hook.mount import WHOLE_FILE, Mount
from support import KIB, MIB, daemon_pid, mounted, pack, stats, stridefs, used_bytes, wait_until
from trees import make_image_folder, read

FILES, FILE_BYTES = 1500, 100 * KIB
DATA_BYTES, CACHE_BYTES = FILES * FILE_BYTES, 48 * MIB


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    source = make_image_folder(tmp_path_factory.mktemp("scratch") / "source", FILES, FILE_BYTES)
    return source, pack(source)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache" / f"stridefs-{os.geteuid()}"


@pytest.fixture
def mount_cached(dataset, folder, tmp_path):
    def mount(name="mount", storage="disk", cache_bytes=CACHE_BYTES, image=dataset[1]):
        return mounted(image, tmp_path / name, "memory=64M", f"cache_dir={folder.parent}",
                       f"cache_size={cache_bytes}", f"storage={storage}",
                       f"log_file={tmp_path}/log")
    return mount


def announce(source, mount, epochs=1):
    """Tells the mount a shuffle as the hook would, and gives its names."""
    names = sorted(path.relative_to(source) for path in source.glob("*/*"))
    order = [name for seed in range(epochs) for name in random.Random(seed).sample(names, FILES)]
    hook = Mount(str(mount))
    places = hook.places([str(mount / name) for name in order])
    assert hook.begin(1, 0, len(order), 1, 64) == len(order)
    assert hook.append(1, [(place.node, WHOLE_FILE, 0) for place in places], 1)
    return order


def check(source, mount, names):
    for name in names:
        assert read(mount / name) == read(source / name)


def scratch_files(folder):
    return list(folder.glob("*.v0"))


def wait_for_spill(mount):
    wait_until(lambda: stats(mount)["scratch_bytes"] > CACHE_BYTES / 2)


def test_it_takes_the_place_of_a_fixed_part_and_keeps_to_the_bound(dataset, mount_cached, folder):
    with mount_cached() as mount:
        stridefs("warm", mount, status=None)
        assert stats(mount)["disk_cache_held_bytes"] > CACHE_BYTES * 0.9
        order = announce(dataset[0], mount, epochs=2)
        wait_for_spill(mount)
        for start in range(0, len(order), 100):
            check(dataset[0], mount, order[start:start + 100])
            assert used_bytes(folder) <= CACHE_BYTES
        assert CACHE_BYTES < stats(mount)["scratch_written_bytes"] <= 2 * DATA_BYTES
        assert stats(mount)["disk_cache_held_bytes"] < MIB
        assert "in the scratch file" in stridefs("stats", mount).stdout
    assert not scratch_files(folder)


@pytest.mark.parametrize("harm", ["overwrite", "truncate"])
def test_damage_to_it_costs_only_speed(dataset, mount_cached, folder, tmp_path, harm):
    with mount_cached() as mount:
        order = announce(dataset[0], mount)
        wait_for_spill(mount)
        with open(*scratch_files(folder), "r+b") as file:
            file.write(bytes(CACHE_BYTES // 2)) if harm == "overwrite" else file.truncate(0)
        check(dataset[0], mount, order)
        assert stats(mount)["failed_reads"] == stats(mount)["scratch_bytes"] == 0
    assert (tmp_path / "log").read_text().count("without the scratch file") == 1


def test_that_of_a_killed_mount_makes_way(dataset, mount_cached, folder):
    with mount_cached() as mount:
        announce(dataset[0], mount)
        wait_for_spill(mount)
        os.kill(daemon_pid(mount), signal.SIGKILL)
    [left] = scratch_files(folder)
    with mount_cached() as mount:
        announce(dataset[0], mount)
        wait_for_spill(mount)
        assert not left.exists() and used_bytes(folder) <= CACHE_BYTES


def test_a_cache_that_another_mount_uses_is_left_to_it(dataset, mount_cached, folder):
    with mount_cached("other") as other, mount_cached() as mount:
        stridefs("warm", other, status=None)
        check(dataset[0], mount, announce(dataset[0], mount))
        assert stats(other)["disk_cache_held_bytes"] > CACHE_BYTES * 0.9
        assert not scratch_files(folder)


@pytest.mark.parametrize("settings", [{"storage": "parallel"}, {"cache_bytes": 2 * DATA_BYTES}])
def test_there_is_none_without_laps_or_if_all_fits(dataset, mount_cached, folder, settings):
    with mount_cached(**settings) as mount:
        check(dataset[0], mount, announce(dataset[0], mount))
        assert stats(mount)["disk_cache_held_bytes"] > CACHE_BYTES * 0.9
        assert not scratch_files(folder)


@pytest.mark.parametrize("timing, files", [("hard-disk", 1), ("far-network", 0)])
def test_a_fixed_part_gives_way_only_once_the_storage_is_known(dataset, mount_cached, folder,
                                                               tmp_path, timing, files):
    with (slow_file(dataset[1], tmp_path / "disk", timing) as disk,
          mount_cached(storage="auto", image=disk.path) as mount):
        check(dataset[0], mount, announce(dataset[0], mount)[:400])
        assert len(scratch_files(folder)) == files


@pytest.mark.parametrize("timing, seeks", [("hard-disk", True), ("far-network", False)])
def test_one_reader_is_enough_to_tell_a_disk_from_slow_parallel_storage(dataset, tmp_path, timing,
                                                                        seeks):
    with (slow_file(dataset[1], tmp_path / "disk", timing) as disk,
          mounted(disk.path, tmp_path / "mount", "memory=64M") as mount):
        check(dataset[0], mount, announce(dataset[0], mount))
        counts = stats(mount)
    assert counts["storage_seek_bound"] == seeks
    assert (counts["storage_bytes"] > 1.3 * DATA_BYTES) == seeks


def test_stats_show_the_pace_the_lead_and_the_longest_wait(dataset, mount_cached):
    with mount_cached() as mount:
        idle = stats(mount)
        order = announce(dataset[0], mount)
        wait_for_spill(mount)
        check(dataset[0], mount, order[:300])
        busy, text = stats(mount), stridefs("stats", mount).stdout
    for name in "samples_per_second", "lead_seconds", "longest_wait_seconds":
        assert idle[name] == 0 < busy[name]
    assert busy["longest_wait_seconds"] <= busy["wait_seconds"]
    assert busy["samples"] == 300 and "samples (" in text
