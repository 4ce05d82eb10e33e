"""A writable mount. tests/test_trap.py repeats most of this without FUSE."""

import errno
import fcntl
import os
import random
import shutil
import signal
import stat
import subprocess
import sys
import threading

import pytest

import operations
from support import (MIB, STRIDEFS, daemon_pid, mounted, need_root, pack, stats, stridefs,
                     wait_until)
from trees import describe, make_image_folder, make_tree, read


@pytest.fixture
def work(tmp_path):
    return tmp_path / "new/work"


@pytest.fixture
def small(source):
    (source / "folder/inner").mkdir(parents=True)
    for name in "file", "other", "folder/inner/deep":
        (source / name).write_text(name)
    return pack(source)


@pytest.fixture
def mount(small, work, tmp_path):
    before = read(small)
    with mounted(small, tmp_path / "mount", f"changes={work}") as folder:
        yield folder
    assert read(small) == before


def names_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*")
                  if path.name != ".wh..wh.lock")


@pytest.mark.parametrize("seed", range(8))
def test_random_changes_give_what_they_do_on_a_folder(source, work, tmp_path, seed):
    make_tree(source, seed, entries=60)
    for path in [path for path in source.rglob("*") if len(path.name) > 200][::-1]:
        path.rename(path.with_name(path.name[200:]))
    image, memory = pack(source), ["memory=auto", "trace_file=/dev/null"][seed % 2]
    for round in range(3):
        with mounted(image, tmp_path / "mount", f"changes={work}", memory) as mount:
            assert describe(mount, False) == describe(source, False)
            operations.run(f"{seed} {round}", 120, source, mount)
            assert describe(mount, False) == describe(source, False)
            assert [entry.get("mode") for entry in describe(mount).values()] == \
                [entry.get("mode") for entry in describe(source).values()]
    with mounted(image, tmp_path / "mount", f"layer={pack(work)}") as mount:
        assert describe(mount, False) == describe(source, False)
        stridefs("pack", mount, tmp_path / "whole.sqfs")
    stridefs("extract", tmp_path / "whole.sqfs", tmp_path / "whole")
    assert describe(tmp_path / "whole", False) == describe(source, False)


def test_the_folder_holds_plain_files_and_whiteouts(mount, work):
    before = (mount / "folder").stat(), (mount / "folder/inner/deep").stat()
    with open(mount / "folder/inner/deep", "a") as file:
        file.write(" and more")
    (mount / "other").unlink()
    (mount / "new").write_text("new")
    assert names_in(work) == [".wh.other", "folder", "folder/inner", "folder/inner/deep", "new"]
    assert (work / "folder/inner/deep").read_text() == "folder/inner/deep and more"
    after = (mount / "folder").stat()
    assert (after.st_ino, after.st_mode, after.st_mtime) == \
        (before[0].st_ino, before[0].st_mode, before[0].st_mtime)
    assert stats(mount)["writable"] and stats(mount)["layers"] == [str(work)]
    assert os.access(mount, os.W_OK) and os.statvfs(mount).f_bavail > 0


def test_times_and_modes_are_exact_and_last(small, work, tmp_path):
    for is_first in True, False:
        with mounted(small, tmp_path / "mount", f"changes={work}") as mount:
            if is_first:
                os.utime(mount / "file", ns=(1, 2_000_000_003))
                mask = os.umask(0)
                os.close(os.open(mount / "new", os.O_CREAT, 0o666))
                os.umask(mask)
            assert (mount / "file").stat().st_mtime_ns == 2_000_000_003
            assert stat.S_IMODE((mount / "new").stat().st_mode) == 0o666


@pytest.mark.parametrize("action, code", [
    (lambda mount: (mount / "folder").rename(mount / "moved"), errno.EXDEV),
    (lambda mount: (mount / "folder").rmdir(), errno.ENOTEMPTY),
    (lambda mount: (mount / ".wh.file").touch(), errno.EPERM),
    (lambda mount: (mount / "file").rename(mount / ".wh.other"), errno.EPERM),
    (lambda mount: os.setxattr(mount / "file", "user.a", b""), errno.EOPNOTSUPP),
])
def test_refusals_change_nothing(mount, source, action, code):
    with pytest.raises(OSError) as raised:
        action(mount)
    assert raised.value.errno == code
    assert describe(mount, False) == describe(source, False)


@pytest.mark.parametrize("action", [
    lambda root: os.rmdir(f"{root}/link/"), lambda root: os.unlink(f"{root}/link/"),
    lambda root: os.rename(f"{root}/link/", f"{root}/new"),
    lambda root: os.rename(f"{root}/other", f"{root}/link/"),
    lambda root: os.rename(f"{root}/plain", f"{root}/new/"),
    lambda root: os.rename(f"{root}/other/", f"{root}/new/"),
    lambda root: os.link(f"{root}/plain", f"{root}/new/"),
    lambda root: os.symlink("plain", f"{root}/new/"),
    lambda root: os.mkdir(f"{root}/new/"), lambda root: os.mkdir(f"{root}/dangling/"),
    lambda root: os.close(os.open(f"{root}/new/", os.O_CREAT))])
def test_a_trailing_slash_means_what_it_does_on_a_folder(mount, tmp_path, action):
    results = []
    for root in mount / "slashes", tmp_path / "slashes":
        (root / "empty").mkdir(parents=True)
        (root / "other").mkdir()
        (root / "plain").touch()
        (root / "link").symlink_to("empty")
        (root / "dangling").symlink_to("nowhere")
        results.append((operations.outcome(action, root), operations.real_paths(root)))
    assert results[0] == results[1]


def test_a_loop_that_renames_each_entry_ends(source, work, tmp_path):
    image = pack(make_image_folder(source, 1500, 10, classes=1))
    with mounted(image, tmp_path / "mount", f"changes={work}") as mount:
        for _ in range(2):
            renamed = 0
            with os.scandir(mount / "class000") as entries:
                for renamed, entry in zip(range(1, 2000), entries):
                    os.rename(entry.path, entry.path + "x")
            assert renamed == 1500 == len(os.listdir(mount / "class000"))


def test_earlier_changes_outlast_a_snapshot_and_their_other_names(source, work, tmp_path):
    for name in "ab":
        (source / name).mkdir(parents=True)
    (source / "a/x").write_text("x")
    os.link(source / "a/x", source / "b/y")
    image = pack(source)
    with mounted(image, tmp_path / "mount", f"changes={work}") as mount:
        (mount / "a/new").write_text("new")
    os.mkfifo(work / "a/pipe")
    with mounted(image, tmp_path / "mount", f"changes={work}") as mount:
        os.link(work / "a/new", tmp_path / "snapshot")
        with open(mount / "a/new") as file:
            assert file.read() == "new" and (mount / "a/pipe").is_fifo()
            shutil.rmtree(mount / "a")
            assert os.fstat(file.fileno()).st_size == 3
        append_durably(mount / "b/y", b"y")
        assert read(mount / "b/y") == b"xy" and os.listdir(mount) == ["b"]


def test_a_link_that_leads_outside_can_be_turned(mount, tmp_path):
    for name in "one", "other":
        (tmp_path / name).write_text(name)
        subprocess.run(["ln", "-sfn", tmp_path / name, mount / "link"], check=True)
        assert (mount / "link").read_text() == name


@pytest.mark.fuse_only
def test_a_rename_whose_process_is_killed_is_seen_as_it_ends(web, source, work, tmp_path):
    source.mkdir()
    (source / "large").write_bytes(random.Random(1).randbytes(8 * MIB))
    pack(source).rename(web.folder / "image")
    with mounted(f"{web.url}/image", tmp_path / "mount", f"changes={work}") as mount:
        assert not (mount / "moved").exists()
        web.delay_s = 0.5
        with subprocess.Popen(["mv", mount / "large", mount / "moved"]) as mover:
            wait_until((work / ".wh..wh.draft").exists)
            mover.kill()
        wait_until((work / "moved").exists)
        assert (mount / "moved").exists() and not (mount / "large").exists()


@pytest.mark.fuse_only
def test_what_a_user_may_not_do_loses_nothing(source, work, tmp_path):
    need_root()
    (source / "folder").mkdir(parents=True)
    (source / "folder/kept").write_text("kept")
    (source / "folder/kept").chmod(0o444)
    image = pack(source)

    def run(code):
        return subprocess.run(
            ["setpriv", "--securebits=+noroot", "--bounding-set=-all", STRIDEFS, "run",
             f"-ofuse=no,changes={work}", image, "m", "--", sys.executable, "-c", code],
            cwd=tmp_path, text=True, capture_output=True, timeout=60)

    assert "PermissionError" in run("import os; os.truncate('m/folder/kept', 0)").stderr
    assert run("print(open('m/folder/kept').read())").stdout == "kept\n"
    assert "No locks" in run("import os, fcntl; fcntl.flock(os.open('m', 0), fcntl.LOCK_EX)").stderr
    assert run("import os; os.unlink('m/folder/kept'); os.chmod('m/folder', 0o644)").returncode == 0
    assert f"cannot read {work}/folder: Permission denied" in run("").stderr


def test_locks_exclude(mount):
    with open(mount / "lock", "w") as first, open(mount / "lock", "w") as second:
        fcntl.flock(first, fcntl.LOCK_EX)
        with pytest.raises(BlockingIOError):
            fcntl.flock(second, fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.lockf(first, fcntl.LOCK_EX)
        other = "from fcntl import *; import sys; lockf(open(sys.argv[1], 'w'), LOCK_EX | LOCK_NB)"
        assert subprocess.run([sys.executable, "-c", other, mount / "lock"],
                              capture_output=True).returncode


@pytest.mark.fuse_only
def test_an_open_file_follows_its_changes_and_outlives_its_name(mount, work):
    with open(mount / "file", "rb", 0) as reader, open(mount / "other", "rb", 0) as unchanged:
        with open(mount / "file", "r+b", 0) as writer:
            writer.write(b"FI")
            for name in "file", "other":
                (mount / name).unlink()
            writer.write(b"LE!")
            assert os.fstat(writer.fileno()).st_size == 5
        os.posix_fadvise(reader.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        os.fchmod(unchanged.fileno(), 0o600)
        assert (reader.read(), unchanged.read()) == (b"FILE!", b"other")
    assert names_in(work) == [".wh.file", ".wh.other"]
    descriptors = f"/proc/{daemon_pid(mount)}/fd"
    wait_until(lambda: str(work) + "/" not in subprocess.getoutput(f"ls -l {descriptors}"))


def test_no_stream_puts_old_bytes_into_a_changed_file(source, work, tmp_path):
    paths = sorted(make_image_folder(source, 600, 100_000).glob("*/*"))
    with mounted(pack(source), tmp_path / "mount", f"changes={work}") as mount:
        assert len(list(mount.glob("*/*"))) == len(paths)
        with subprocess.Popen([STRIDEFS, "warm", mount]):
            for path in paths[::3]:
                for root in source, mount:
                    (root / path.relative_to(source)).write_bytes(path.name.encode())
        stridefs("warm", mount)
        assert describe(mount, False) == describe(source, False)


def test_nothing_is_written_outside_the_folder(small, work, tmp_path):
    outside = tmp_path / "outside"
    for folder in outside / "inner", work:
        folder.mkdir(parents=True)
    (outside / "linked").write_text("linked")
    os.link(outside / "linked", work / "linked")
    (work / ".wh..wh.draft").symlink_to(outside / "linked")
    (work / "link").symlink_to(outside)
    before = describe(outside)
    with mounted(small, tmp_path / "mount", f"changes={work}") as mount:
        with open(mount / "linked", "a") as file:
            file.write(" and changed")
        assert read(mount / "linked") == b"linked and changed"
        assert os.readlink(mount / "link") == str(outside)
        os.utime(mount / "link", (1, 1), follow_symlinks=False)
        (work / "folder").symlink_to(outside)
        with pytest.raises(OSError):
            (mount / "folder/inner/deep").write_text("escaped")
    assert describe(outside) == before


def test_a_second_mount_is_refused_and_a_second_run_joins(mount, small, work, tmp_path):
    result = stridefs("run", f"-ochanges={work}", small, tmp_path / "second", "--", "true",
                      status=1)
    assert "another mount keeps its changes" in result.stderr
    stridefs("run", f"-ochanges={work}", small, mount, "--", "touch", mount / "joined")
    assert (work / "joined").exists()
    assert "another image" in stridefs("run", small, mount, "--", "true", status=1).stderr


def test_changes_must_lie_apart_from_the_source(small, source, tmp_path, tmp_path_factory):
    assert "must lie apart" in stridefs("run", "-ochanges=.", small.name,
                                        tmp_path_factory.mktemp("m"),
                                        "--", "true", cwd=tmp_path, status=1).stderr
    result = stridefs("run", f"-ochanges={source}/work", source, tmp_path / "m", "--", "true",
                      status=1)
    assert "must lie apart" in result.stderr and not (source / "work").exists()


@pytest.mark.parametrize("command, path", [("echo > m/folder/labels.cache", "folder/labels.cache"),
                                           ("echo >> m/file", "file"), ("mkdir m/new", "new"),
                                           ("rm m/folder/inner/deep", "folder/inner/deep")])
def test_the_report_names_a_refused_write_and_the_setting(small, tmp_path, command, path):
    result = stridefs("run", small, "m", "--", "sh", "-c", f"test ! -w m && {command} || exit 9",
                      cwd=tmp_path, status=9)
    assert "Read-only file system" in result.stderr
    assert f"a write to {path} was refused" in result.stderr and "-o changes=" in result.stderr


@pytest.mark.fuse_only
def test_a_full_disk_leaves_the_old_state(source, work, tmp_path):
    need_root()
    work.mkdir(parents=True)
    source.mkdir()
    (source / "large").write_bytes(data := random.Random(1).randbytes(3 * MIB))
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2M,nr_inodes=4", "full", work], check=True)
    try:
        with mounted(pack(source), tmp_path / "mount", f"changes={work}") as mount:
            for action in (lambda: open(mount / "large", "a"),
                           lambda: (mount / "large").rename(mount / "moved"),
                           lambda: [(mount / name).touch() for name in "abc"],
                           (mount / "large").unlink):
                with pytest.raises(OSError, match="No space"):
                    action()
                assert read(mount / "large") == data
            assert names_in(work) == ["a", "b"]
    finally:
        subprocess.run(["umount", "-l", work], check=True)


def append_durably(path, data):
    with open(path, "ab") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


@pytest.mark.fuse_only
@pytest.mark.parametrize("seed", range(2))
def test_a_killed_daemon_leaves_each_change_undone_or_done(source, work, tmp_path, seed):
    rng = random.Random(seed)
    image = pack(make_image_folder(source, 400, 300_000, classes=100, seed=seed))
    mount = tmp_path / "mount"

    def any_change():
        one, other = rng.sample(sorted(path.relative_to(source) for path in source.glob("*/*")), 2)
        empty = [path.name for path in sorted(source.iterdir()) if not os.listdir(path)]
        return rng.choice([lambda root: append_durably(root / one, b"!"),
                           lambda root: (root / one).rename(root / other),
                           lambda root: (root / one).rename(root / f"{other}x"),
                           lambda root: (root / empty[0]).rmdir() if empty
                           else (root / one).unlink()])

    def sizes(root):
        return {path.relative_to(root): path.is_dir() or path.stat().st_size
                for path in root.rglob("*")}

    mount.mkdir()
    for _ in range(12):
        stridefs("mount", f"-ochanges={work}", image, mount)
        killer = threading.Timer(rng.uniform(0, 0.08), os.kill, [daemon_pid(mount), signal.SIGKILL])
        killer.start()
        while operations.outcome(change := any_change(), mount) is None:
            change(source)
        killer.join()
        stridefs("unmount", mount)
        with mounted(image, mount, f"changes={work}"):
            if sizes(mount) != sizes(source):
                change(source)
            assert sizes(mount) == sizes(source)
    with mounted(image, mount, f"changes={work}"):
        assert describe(mount, False) == describe(source, False)
