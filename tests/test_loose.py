"""A folder, mounted as it is."""

import errno
import json
import os
import random
import subprocess

import pytest

from support import MIB, STRIDEFS, mounted, need_root, pack, stats, stridefs, wait_until
from test_cache import evict, resident_bytes
from test_listing import listings
from trees import assert_same_tree, describe, make_image_folder, make_tree, read


@pytest.mark.parametrize("seed, setting", enumerate(["memory=auto", "memory=64M", "storage=disk"]))
def test_a_folder_is_shown_as_it_is(source, tmp_path, seed, setting):
    make_tree(source, seed, entries=300)
    (source / "large").write_bytes(random.Random(seed).randbytes(50 * MIB + 1))
    os.sync()
    evict(*filter(os.path.isfile, source.rglob("*")))
    with mounted(source, tmp_path / "mount", setting) as mount:
        assert_same_tree(source, mount)
        assert listings(mount) == listings(source)
        assert stats(mount)["failed_reads"] == 0
    with mounted(source, tmp_path / "mount", "listing=sorted") as mount:
        assert os.listdir(mount) == sorted(os.listdir(source), key=os.fsencode)


def test_links_are_those_of_a_pack(source, tmp_path):
    make_tree(tmp_path / "outside", 1, entries=20)
    make_tree(source, 2, entries=20)
    for name, target in [("out", "../outside"), ("absolute", source / "out"), ("loop", "loop"),
                         ("dangling", "absent"), ("round", ".")]:
        (source / name).symlink_to(target)
    with mounted(source, tmp_path / "loose") as loose, mounted(pack(source),
                                                               tmp_path / "m") as mount:
        assert_same_tree(mount, loose)
        assert describe(loose / "out", False) == describe(tmp_path / "outside", False)


def test_the_other_commands_take_a_folder(source, tmp_path):
    make_tree(source, 3)
    stridefs("extract", source, tmp_path / "out")
    assert_same_tree(source, tmp_path / "out")
    assert "readable" in stridefs("verify", source).stdout
    assert stridefs("ls", "-R", source).stdout == stridefs("ls", "-R", pack(source)).stdout
    assert json.loads(stridefs("info", "--json", source).stdout)["index"] == "listing"
    (tmp_path / "empty").mkdir()
    assert "loose files" in stridefs("info", tmp_path / "empty").stdout


def rewrite_unnoticed(path):
    before = path.stat()
    with open(path, "r+b") as file:
        file.write(b"new")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def make_fifo(path):
    path.unlink()
    os.mkfifo(path)


CHANGES = [rewrite_unnoticed, os.unlink, make_fifo, lambda path: os.truncate(path, 10),
           lambda path: os.replace(path.with_name("spare"), path)]


def test_a_file_that_has_changed_gives_an_error_and_the_rest_work(source, tmp_path):
    paths = sorted(make_image_folder(source, 100, 20_000, classes=1).glob("*/*"))
    (source / "class000/spare").write_bytes(read(paths[4]).swapcase())
    with mounted(source, tmp_path / "mount", f"log_file={tmp_path}/log") as mount:
        for change, path in zip(CHANGES, paths):
            change(path)
        (source / "added").touch()
        for path in paths[len(CHANGES):]:
            assert read(mount / path.relative_to(source)) == read(path)
        for path in paths[:len(CHANGES)]:
            with pytest.raises(OSError) as raised:
                read(mount / path.relative_to(source))
            assert raised.value.errno == errno.EIO
            assert f"{path.name}: it has" in (tmp_path / "log").read_text()
        assert not (mount / "added").exists()
    assert "since it was listed; mount again, with -o relist" in (tmp_path / "log").read_text()


def test_a_large_file_is_never_a_mix_of_versions(source, tmp_path):
    source.mkdir()
    (source / "large").write_bytes(b"a" * 100 * MIB)
    with mounted(source, tmp_path / "mount", "memory=64M") as mount, \
            open(mount / "large", "rb", 0) as file:
        assert file.read(100) == b"a" * 100
        assert stats(mount)["storage_bytes"] + stats(mount)["page_cache_bytes"] < 10 * MIB
        with open(source / "large", "r+b") as changed:
            changed.write(b"b" * 100 * MIB)
        with pytest.raises(OSError):
            os.pread(file.fileno(), 100, 90 * MIB)


def test_a_listing_is_kept_until_it_is_asked_for_again(source, tmp_path):
    path, *_ = make_image_folder(source, 20, 20_000).glob("*/*")
    name, old = path.relative_to(source), read(path)

    def run(*options):
        return stridefs("run", f"-ocache_dir={tmp_path}/cache", *options, source, tmp_path / "m",
                        "--", "sh", "-ec", '"$0" warm m; ls m; cat "m/$1"', STRIDEFS, name,
                        text=False, cwd=tmp_path)

    assert b"was listed" not in run().stderr
    rewrite_unnoticed(path)
    (source / "added").touch()
    kept = run()
    assert b"as it was listed" in kept.stderr and b"seconds ago; -o relist" in kept.stderr
    assert kept.stdout.endswith(old) and b"added\n" not in kept.stdout
    for again in run("-orelist"), run():
        assert again.stdout.endswith(read(path)) and b"added\n" in again.stdout

    listing, = tmp_path.glob("cache/*/*-1.v0")
    os.truncate(listing, 5000)
    assert b"was listed" not in run().stderr


def test_a_listing_outlasts_a_full_disk_cache_and_its_damage_names_the_cure(source, tmp_path):
    make_image_folder(source, 600, 10_000)

    def run(status=0):
        return stridefs("run", f"-ocache_dir={tmp_path}/cache,cache_size=3M,log_file=log", source,
                        "m", "--",
                        "sh", "-c", "cat m/*/* > /dev/null", cwd=tmp_path, status=status).stderr

    assert "was listed" not in run() and "was listed" in run()
    listing, = tmp_path.glob("cache/*/*-1.v0")
    with open(listing, "r+b") as file:
        file.write(b"damage")
    run(status=1)
    assert "-o relist makes anew" in (tmp_path / "log").read_text()


def test_the_report_gives_the_cause_of_a_failed_read(source, tmp_path):
    path, = make_image_folder(source, 1, 100, classes=1).glob("*/*")
    result = stridefs("run", source, "m", "--", "sh", "-c", 'rm "$0"; cat m/*/*', path,
                      cwd=tmp_path, status=1)
    assert f"{path.name}: it has gone since it was listed; mount again" in result.stderr


def test_a_run_joins_a_mount_of_the_same_folder_and_no_other(source, tmp_path):
    make_image_folder(source, 10, 100)
    with mounted(source, tmp_path / "mount") as mount:
        (source / "added").touch()
        stridefs("run", f"{source}/.", mount, "--", "test", "!", "-e", mount / "added")
        result = stridefs("run", source / "class000", mount, "--", "true", status=1)
        assert "another image" in result.stderr


def test_a_folder_can_be_shown_in_its_own_place_but_not_inside_itself(source):
    expected = describe(make_tree(source, 4, entries=30))
    with mounted(source, source):
        assert describe(source) == expected and stats(source)["reads"] > 0
    (source / "real").write_text("x")
    (source / "absolute").symlink_to(source / "real")
    (source / "further").symlink_to(source / "absolute")
    with mounted(source, source):
        assert stridefs("run", source, source, "--", "cat", source / "further").stdout == "x"
    assert "lies inside" in stridefs("run", source, source / "m", "--", "true", status=1).stderr


def test_what_cannot_be_read_is_named(source, tmp_path):
    need_root()
    make_image_folder(source, 4, 100, classes=2)
    (source / "class000").chmod(0)
    (source / "class001/0000001.jpg").chmod(0)
    result = subprocess.run(
        ["setpriv", "--bounding-set=-dac_override,-dac_read_search", STRIDEFS, "run", "-ofuse=no",
         source, "m", "--", "sh", "-c", "ls m; cat m/*/* | wc -c"], cwd=tmp_path, text=True,
        capture_output=True, timeout=60)
    assert result.stdout.split() == ["class001", str(len(read(source / "class001/0000003.jpg")))]
    assert f"leaving out {source}/class000: Permission denied" in result.stderr
    assert "cannot read class001/0000001.jpg: Permission denied" in result.stderr


def test_the_sources_page_cache_is_left_as_it_was(source, tmp_path):
    paths = sorted(make_image_folder(source, 400, 300_000).glob("*/*"))
    os.sync()
    evict(*paths)
    order = random.Random(1).sample(paths, len(paths))
    with mounted(source, tmp_path / "mount", "memory=64M") as mount:
        stridefs("announce", mount,
                 input="\n".join(str(path.relative_to(source)) for path in order))
        contents = [read(mount / path.relative_to(source)) for path in order]
        counts = stats(mount)
    assert resident_bytes(*paths) < 5 * MIB
    assert counts["predicted_reads"] > 0.95 * counts["reads"]
    assert contents == list(map(read, order))


def test_an_epoch_that_fits_is_streamed(source, tmp_path):
    paths = sorted(make_image_folder(source, 500, 20_000).glob("*/*"))
    os.sync()
    evict(*paths)
    with mounted(source, tmp_path / "mount") as mount:
        for path in paths[::10]:
            read(mount / path.relative_to(source))
        wait_until(lambda: stats(mount)["storage_requests"] >= 490)
        assert stats(mount)["storage_requests"] <= 510
