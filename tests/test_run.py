"""`stridefs run`: the life of the mount, signals, and the way to the hook."""

import contextlib
import fcntl
import json
import os
import pty
import select
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from support import (BUILD_DIR, MIB, STRIDEFS, daemon_pid, mounted, need, need_root, pack, squash,
                     stridefs, tool, wait_until)

ENDINGS = [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT]
FORWARDED = [*ENDINGS, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGURG,
             signal.SIGXCPU]

# Tells its pid and each signal that it gets. On a line of input it reads the mount, and ends.
# A handler would not do: Python puts it off if the signal comes just before a read.
JOB = f"""
import _thread, os, signal, sys
numbers = {[int(number) for number in FORWARDED]}
def tell_signals():
    while True:
        os.write(1, b"%d\\n" % signal.sigwait(numbers))
signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
_thread.start_new_thread(tell_signals, ())
os.write(1, b"%d\\n" % os.getpid())
if sys.stdin.readline() == "read\\n":
    os.write(1, open(sys.argv[1] + "/file", "rb").read() + b"\\n")
sys.exit(3)
"""
SHELL = ["sh", "-c", 'ulimit -c 0; "$@"; :', "sh"]


def each(numbers):
    return pytest.mark.parametrize("number", numbers, ids=lambda number: number.name)


@pytest.fixture
def image(tmp_path):
    need(os.path.exists("/dev/fuse"), "/dev/fuse")
    (tmp_path / "source").mkdir()
    (tmp_path / "source/file").write_text("content")
    return pack(tmp_path / "source")


@pytest.fixture
def folder(tmp_path):
    path = tmp_path / "mount point"
    yield path
    if is_mounted(path):
        subprocess.run(["fusermount3", "-uz", path], check=False, timeout=30)
        pytest.fail("the mount was left behind")


@pytest.fixture
def terminal():
    """A session's leader that opens a terminal gets it as its own."""
    keyboard, device = pty.openpty()
    yield SimpleNamespace(keyboard=keyboard,
                          wrapper=["sh", "-c", f'exec "$@" 9<>{os.ttyname(device)}', "sh"])
    os.close(keyboard)
    os.close(device)


def is_mounted(folder):
    with open("/proc/self/mounts") as table:
        return str(folder).replace(" ", "\\040") + " " in table.read()


def processes_of(folder):
    """The runs, the daemon and its helpers, and the commands: all name the folder."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if bytes(folder) in path.read_bytes().split(b"\0"):
                found.append(int(path.parent.name))
    return found


def signal_every_process(folder, number):
    for pid in processes_of(folder):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def assert_nothing_stays(folder):
    wait_until(lambda: not processes_of(folder))
    assert not is_mounted(folder) and not folder.exists()


class Task(subprocess.Popen):
    """A run of JOB, with programs around `run` and between it and JOB."""

    def __init__(self, image, folder, outer=(), inner=()):
        super().__init__([*outer, STRIDEFS, "run", image, folder, "--", *inner, sys.executable,
                          "-ISc", JOB, folder], stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                         stderr=subprocess.PIPE, bufsize=0, start_new_session=True)
        self.job = self.next_number()

    def __exit__(self, *exception):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        super().__exit__(*exception)

    def next_line(self, stream):
        assert select.select([stream], [], [], 30)[0]
        return stream.readline().decode()

    def next_number(self):
        return int(self.next_line(self.stdout))

    def await_notice(self, text):
        while text not in (line := self.next_line(self.stderr)):
            assert line

    def end_job(self):
        self.stdin.write(b"end\n")

    def checkpoint(self):
        """Gives the job's remaining output and the status of `run`."""
        output = self.communicate(b"read\n", timeout=30)[0]
        return output.decode().split(), self.returncode

    def assert_checkpoints(self, status=3):
        output, returned = self.checkpoint()
        assert "content" in output and returned == status


def test_the_command_sees_the_mount_and_gives_the_status(image, folder):
    result = stridefs("run", image, folder, "--", "sh", "-c", 'cat "$0/file" -; exit 7', folder,
                      input=" and input", status=7)
    assert result.stdout == "content and input"
    assert "readers waited" in result.stderr and "hit rate" in result.stderr
    assert "samples a second" in result.stderr and "the longest wait was" in result.stderr
    assert not folder.exists()


def test_failures_give_the_status_that_a_shell_would(image, folder):
    assert "cannot run" in stridefs("run", image, folder, "--", "no-such-one", status=127).stderr
    stridefs("run", image, folder, "--", image, status=126)
    stridefs("run", image, folder, "--", "sh", "-c", "kill -KILL $$", status=137)
    result = stridefs("run", folder.parent / "absent.sqfs", folder, "--", "echo", "ran", status=1)
    assert "absent.sqfs" in result.stderr and not result.stdout and not folder.exists()


@pytest.mark.parametrize("arguments, complaint", [
    ("a b python", "expected IMAGE DIR -- COMMAND"),
    ("a b --", "expected IMAGE DIR -- COMMAND"),
    ("a -- true", "expected IMAGE and DIR"),
    ("--shuffle yes a b -- true", "exact or extents"),
    ("--window 1G a b -- true", "needs --shuffle extents"),
    ("--shuffle extents --window 5 a b -- true", "from 64K up"),
    ("-o memroy=1G a b -- true", "the nearest is 'memory'"),
])
def test_wrong_usage_is_explained(arguments, complaint, tmp_path):
    assert complaint in stridefs("run", *arguments.split(), status=2, cwd=tmp_path).stderr


@each(FORWARDED)
def test_a_signal_is_forwarded_once(image, folder, number):
    with Task(image, folder) as task:
        task.send_signal(number)
        assert task.next_number() == number
        assert task.checkpoint() == (["content"], 3)


def test_a_signal_from_the_kernel_is_forwarded_too(image, folder):
    with socket.create_server(("127.0.0.1", 0)) as server, Task(image, folder) as task:
        with socket.create_connection(server.getsockname()) as near, server.accept()[0] as far:
            fcntl.fcntl(far, fcntl.F_SETOWN, task.pid)
            near.send(b"!", socket.MSG_OOB)
            assert task.next_number() == signal.SIGURG
        task.assert_checkpoints()


@pytest.mark.parametrize("key, number", [(b"\3", signal.SIGINT), (b"\x1c", signal.SIGQUIT)])
def test_the_keyboard_reaches_the_command_once(image, folder, terminal, key, number):
    with Task(image, folder, outer=terminal.wrapper) as task:
        os.write(terminal.keyboard, key)
        assert task.next_number() == number
        task.send_signal(signal.SIGURG)  # `run` deals with the lower number first
        assert task.next_number() == signal.SIGURG
        assert task.checkpoint() == (["content"], 3)


def test_ctrl_c_ends_the_wait_for_what_a_shell_has_left(image, folder, terminal):
    with Task(image, folder, outer=terminal.wrapper, inner=SHELL) as task:
        task.terminate()
        task.await_notice("waiting for the programs")
        os.write(terminal.keyboard, b"\3")
        assert task.wait(30) == 128 + signal.SIGTERM


@each(FORWARDED)
@pytest.mark.parametrize("first_is", ["running", "waiting", "killed"])
def test_a_shared_mount_outlives_a_signal_to_every_process(image, folder, number, first_is):
    with Task(image, folder) as first, Task(image, folder) as second:
        if first_is == "waiting":
            first.end_job()
            first.await_notice("waiting for the other runs")
        elif first_is == "killed":
            first.kill()
            assert first.next_number() == signal.SIGTERM
            first.end_job()
        signal_every_process(folder, number)
        assert second.next_number() == number
        if first_is == "running":
            first.stdin.write(b"read\n")
            while (line := first.next_line(first.stdout)) != "content\n":
                assert int(line) == number
        elif first_is == "waiting" and number in ENDINGS:
            assert first.wait(30) == 3
        second.assert_checkpoints()
        assert first.wait(30) == (-signal.SIGKILL if first_is == "killed" else 3)
        assert not is_mounted(folder)
    assert_nothing_stays(folder)


@each([number for number in FORWARDED if number not in (signal.SIGINT, signal.SIGURG)])
def test_the_mount_outlives_a_shell_that_dies_before_its_job(image, folder, number):
    with Task(image, folder, inner=SHELL) as task:
        signal_every_process(folder, number)
        assert task.next_number() == number
        task.await_notice("waiting for the programs")
        signal_every_process(folder, number)
        assert task.next_number() == number
        task.assert_checkpoints(128 + number)
    assert_nothing_stays(folder)


def test_nested_runs_outlive_a_signal_to_every_process(image, folder, tmp_path):
    outer = [STRIDEFS, "run", image, tmp_path / "outer", "--"]
    with Task(image, folder, outer=outer, inner=SHELL) as task:
        signal_every_process(folder, signal.SIGTERM)
        task.await_notice("waiting for the programs")
        assert (tmp_path / "outer/file").exists()
        task.assert_checkpoints(128 + signal.SIGTERM)
    assert_nothing_stays(tmp_path / "outer")


def test_the_first_process_of_a_container_ends_with_its_command(image, folder):
    need_root()
    result = subprocess.run([tool("unshare"), "--pid", "--kill-child", "--mount-proc", STRIDEFS,
                             "run", image, folder, "--", "sh", "-c", "kill $$"], timeout=30)
    assert result.returncode == 128 + signal.SIGTERM and not folder.exists()


@pytest.mark.parametrize("order", [(0,), (0, 1), (1, 0)], ids=str)
def test_the_mount_goes_when_its_last_run_is_killed(image, folder, order):
    with contextlib.ExitStack() as stack:
        tasks = [stack.enter_context(Task(image, folder)) for _ in order]
        for task in map(tasks.__getitem__, order):
            assert (folder / "file").read_text() == "content"
            task.kill()
            assert task.next_number() == signal.SIGTERM
        wait_until(lambda: not is_mounted(folder))
    assert_nothing_stays(folder)


@each([signal.SIGKILL, signal.SIGTERM])
def test_no_moment_of_a_signal_leaves_a_mount(image, folder, number):
    for delay_ms in range(0, 60, 4):
        with subprocess.Popen([STRIDEFS, "run", image, folder, "--", "sleep", "60"]) as run:
            time.sleep(delay_ms / 1000)
            run.send_signal(number)
        wait_until(lambda: not processes_of(folder))
        assert not is_mounted(folder)


@pytest.mark.parametrize("is_users", [False, True], ids=["new folder", "user's folder"])
@pytest.mark.parametrize("cleared_by", ["run", "unmount"])
def test_what_sigkill_to_every_process_leaves_is_cleared(image, folder, cleared_by, is_users):
    if is_users:
        folder.mkdir()
    with Task(image, folder):
        signal_every_process(folder, signal.SIGSTOP)
        signal_every_process(folder, signal.SIGKILL)
    wait_until(lambda: not processes_of(folder))
    assert is_mounted(folder)
    if cleared_by == "unmount":
        stridefs("unmount", folder)
        assert not is_mounted(folder)
    assert stridefs("run", image, folder, "--", "cat", folder / "file").stdout == "content"
    assert folder.exists() == is_users


@pytest.mark.parametrize("fuse, caches", [("yes", 1), ("no", 3)])
def test_the_caches_of_a_nodes_tasks_divide_the_jobs_memory(image, folder, fuse, caches):
    slurm = {"SLURM_MEM_PER_NODE": "1800", "SLURM_GTIDS": "9,10,11"}
    result = stridefs("run", f"-ofuse={fuse}", image, folder, "--", STRIDEFS, "stats", "--json",
                      folder, env={**os.environ, **slurm})
    # The daemon's own size is read twice for that sum, and may grow in between.
    assert json.loads(result.stdout)["budget_bytes"] * caches == pytest.approx(1200 * MIB, rel=0.05)


def test_a_run_whose_daemon_died_leaves_the_next_mount_to_its_users(image, folder):
    with Task(image, folder) as first:
        os.kill(daemon_pid(folder), signal.SIGKILL)
        wait_until(lambda: "has ended" in stridefs("stats", folder, status=None).stderr)
        with Task(image, folder) as second:
            first.end_job()
            first.await_notice("waiting for the other runs")
            second.assert_checkpoints()
        assert first.wait(30) == 3


def test_a_dead_mount_is_replaced(image, folder):
    with mounted(image, folder):
        os.kill(daemon_pid(folder), signal.SIGKILL)
        wait_until(lambda: subprocess.run(["stat", "-f", folder], capture_output=True).returncode)
        assert stridefs("run", image, folder, "--", "cat", folder / "file").stdout == "content"


def test_an_existing_mount_is_used_and_left(image, folder, tmp_path):
    with mounted(image, folder):
        daemon = daemon_pid(folder)
        assert stridefs("run", image, folder, "--", "cat", folder / "file").stdout == "content"
        assert "readers waited" not in stridefs("run", image, folder, "--", "true").stderr
        assert daemon_pid(folder) == daemon

        other = shutil.copy(image, tmp_path / "other.sqfs")
        assert "another image" in stridefs("run", other, folder, "--", "true", status=1).stderr


def test_a_remote_image_is_not_taken_for_another(image, folder, web):
    shutil.copy(image, web.folder / "train2")
    with mounted(f"{web.url}/train2?signature=1", folder):
        same = stridefs("run", f"{web.url}/train2?signature=2", folder, "--", "true")
        assert "warning" not in same.stderr
        for other in f"{web.url}/train", image:
            assert "another image" in stridefs("run", other, folder, "--", "true", status=1).stderr


def relabel(image, tmp_path, maker):
    """Makes the image again from one changed byte, with the same size and times."""
    (tmp_path / "source/file").write_text("Content" if image.exists() else "content")
    for path in "source/file", "source":
        os.utime(tmp_path / path, (1, 1))
    if maker == "pack":
        stridefs("pack", "--force", tmp_path / "source", image)
    else:
        squash(tmp_path / "source", tmp_path / "new", "-mkfs-time", "1", "-noD", "-noF")
        if maker == "squash in place":
            image.write_bytes((tmp_path / "new").read_bytes())
        (tmp_path / "new").replace(tmp_path / "unused" if maker == "squash in place" else image)


def assert_refused(location, folder, cause, *options):
    result = stridefs("run", *options, location, folder, "--", "echo", "ran", status=1)
    assert cause in result.stderr and not result.stdout
    assert is_mounted(folder)


@pytest.mark.parametrize("maker", ["pack", "squash", "squash in place", "squash and index"])
def test_a_replaced_image_is_not_taken_for_the_mounted_one(image, folder, tmp_path, maker):
    image.unlink()
    relabel(image, tmp_path, maker)
    if "index" in maker:
        stridefs("index", image)
    with mounted(image, folder):
        assert stridefs("run", image, folder, "--", "cat", folder / "file").stdout == "content"
        relabel(image, tmp_path, maker)
        assert_refused(image, folder, "an earlier version")
        image.unlink()
        assert_refused(image, folder, "No such file")


@pytest.mark.parametrize("store", ["web", "s3"])
def test_a_replaced_object_is_not_taken_for_the_mounted_one(image, folder, tmp_path, store,
                                                            request):
    server = request.getfixturevalue(store)
    location = f"{server.url}/relabelled" if store == "web" else "s3://data/relabelled"
    option = f"cache_dir={tmp_path}/cache"

    def publish(time):
        if store == "web":
            os.utime(shutil.copy(image, server.folder / "relabelled"), (time, time))
        else:
            request.getfixturevalue("seaweed").upload(image, "relabelled")

    publish(1)
    with mounted(location, folder, option):
        stridefs("run", "-o", option, location, folder, "--", "cat", folder / "file")
        if store == "web":
            publish(2)
            assert_refused(location, folder, "can no longer read", "-o", option)
        relabel(image, tmp_path, "pack")
        publish(1)
        assert_refused(location, folder, "an earlier version", "-o", option)


def test_a_mount_with_other_owners_or_users_is_not_used(image, folder):
    with mounted(image, folder, "uid=11"):
        for option in "uid=12", "gid=12", "allow_other":
            assert_refused(image, folder, "another uid, gid or allow_other", "-o", option)
        same = stridefs("run", "-o", "uid=11,memory=99M", image, folder, "--", "true")
        assert "keeps its settings" in same.stderr


def test_a_bound_folder_is_not_taken_for_its_image(image, folder, tmp_path):
    need_root()
    (tmp_path / "source/part").mkdir()
    folder.mkdir()
    with mounted(pack(tmp_path / "source", "--force"), tmp_path / "whole") as whole:
        subprocess.run(["mount", "--bind", whole / "part", folder], check=True)
        try:
            assert_refused(image, folder, "only a folder")
        finally:
            subprocess.run(["umount", folder], check=True)


def test_runs_that_start_together_share_one_mount(image, folder):
    script = 'sleep 0.5; grep -c "$0" /proc/self/mounts'
    command = [STRIDEFS, "run", image, folder, "--", "sh", "-c", script, f"{folder.parent}/mount"]
    runs = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(4)]
    assert [run.communicate(timeout=60)[0] for run in runs] == [b"1\n"] * 4


def test_an_existing_sitecustomize_still_runs(image, folder, tmp_path, python):
    (tmp_path / "sitecustomize.py").write_text("runs = globals().get('runs', 0) + 1")
    script = "import sitecustomize, sys; print(sitecustomize.runs, 'stridefs_hook' in sys.modules)"
    inner = [STRIDEFS, "run", image, tmp_path / "inner", "--", python, "-c", script]
    result = stridefs("run", image, folder, "--", *inner,
                      env={**os.environ, "PYTHONPATH": str(tmp_path)})
    assert result.stdout == "1 True\n"


def test_an_unexpected_pytorch_gets_one_warning(image, folder, tmp_path):
    package = tmp_path / "torch/utils/data"
    package.mkdir(parents=True)
    (tmp_path / "torch/__init__.py").touch()
    (package / "dataloader.py").write_text("print('imported')")
    result = stridefs("run", image, folder, "--", sys.executable, "-c",
                      "import torch.utils.data.dataloader", cwd=tmp_path)
    assert result.stdout == "imported\n" and result.stderr.count("steps aside") == 1


def test_an_installed_program_finds_its_hook(image, folder, tmp_path):
    subprocess.run(["make", "-s", "-C", BUILD_DIR, "install", f"DESTDIR={tmp_path}/root"],
                   check=True, capture_output=True)
    program, = (path for path in tmp_path.glob("root/**/bin/stridefs"))
    script = "import stridefs_hook.epoch as module; print(module.__file__)"
    output = subprocess.check_output([program, "run", image, folder, "--", sys.executable, "-c",
                                      script], text=True, timeout=60)
    assert output.startswith(f"{tmp_path}/root/")
