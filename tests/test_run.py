"""`stridefs run`: the life of the mount, signals, and the way to the hook."""

import contextlib
import os
import pty
import shutil
import signal
import subprocess
import sys

import pytest

from support import BUILD_DIR, STRIDEFS, daemon_pid, mounted, need, pack, stridefs, wait_until

# Announces itself, and on a signal takes a while to save a checkpoint made from the mount.
JOB = """
import os, signal, sys, time
got = []
for number in signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGHUP:
    signal.signal(number, lambda number, _: got.append(number))
print(os.getpid(), flush=True)
while not got:
    time.sleep(0.01)
time.sleep(0.5)
open(sys.argv[2], "w").write(open(sys.argv[1] + "/file").read() + str(got))
sys.exit(3)
"""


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


def is_mounted(folder):
    with open("/proc/self/mounts") as table:
        return str(folder).replace(" ", "\\040") + " " in table.read()


@contextlib.contextmanager
def running_job(image, folder, checkpoint, wrapper=()):
    command = [STRIDEFS, "run", image, folder, "--", *wrapper, sys.executable, "-c", JOB, folder,
               checkpoint]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as run:
        try:
            run.job = int(run.stdout.readline())
            yield run
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(run.pid, signal.SIGKILL)


def test_the_command_sees_the_mount_and_gives_the_status(image, folder):
    result = stridefs("run", image, folder, "--", "sh", "-c", 'cat "$0/file" -; exit 7', folder,
                      input=" and input", status=7)
    assert result.stdout == "content and input"
    assert "readers waited" in result.stderr and "hit rate" in result.stderr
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


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGHUP])
def test_signals_are_forwarded_once(image, folder, tmp_path, number):
    with running_job(image, folder, tmp_path / "checkpoint") as run:
        run.send_signal(number)
        assert run.wait(30) == 3
    assert (tmp_path / "checkpoint").read_text() == f"content[{number:d}]"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
def test_the_mount_outlives_a_signal_to_every_process(image, folder, tmp_path, number):
    with running_job(image, folder, tmp_path / "checkpoint") as run:
        os.kill(daemon_pid(folder), number)
        os.killpg(run.pid, number)
        assert run.wait(30) == 3
    assert (tmp_path / "checkpoint").read_text().startswith("content")


def test_the_mount_outlives_a_shell_that_dies_before_its_job(image, folder, tmp_path):
    with running_job(image, folder, tmp_path / "checkpoint", ["sh", "-c", '"$@"; :', "sh"]) as run:
        os.killpg(run.pid, signal.SIGTERM)
        assert run.wait(30) == 128 + signal.SIGTERM
    assert (tmp_path / "checkpoint").read_text().startswith("content")


def test_ctrl_c_reaches_the_command_once(image, folder, tmp_path):
    terminal, other_end = pty.openpty()
    command = ["setsid", "--ctty", "--wait", STRIDEFS, "run", image, folder, "--", sys.executable,
               "-c", JOB, folder, tmp_path / "checkpoint"]
    with subprocess.Popen(command, stdin=other_end, stdout=subprocess.PIPE) as run:
        run.stdout.readline()
        os.write(terminal, b"\3")
        assert run.wait(30) == 3
    os.close(terminal)
    os.close(other_end)
    assert (tmp_path / "checkpoint").read_text() == "content[2]"


def test_a_killed_run_leaves_no_mount(image, folder, tmp_path):
    with running_job(image, folder, tmp_path / "checkpoint") as run:
        run.kill()
        run.wait(30)
        wait_until(lambda: not is_mounted(folder))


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


def test_the_run_that_mounted_waits_for_the_others(image, folder, tmp_path):
    with running_job(image, folder, tmp_path / "first") as first:
        with running_job(image, folder, tmp_path / "second") as second:
            os.kill(first.job, signal.SIGUSR1)
            wait_until(lambda: not os.path.exists(f"/proc/{first.job}"))
            os.kill(second.job, signal.SIGUSR1)
            assert second.wait(30) == first.wait(30) == 3
    assert (tmp_path / "second").read_text().startswith("content")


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
