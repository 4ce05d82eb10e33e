"""`stridefs run` without FUSE, most of it as an ordinary user in a container."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys

import pytest

from bench.cgroup import memory_cgroup
from support import (MIB, SOURCE_DIR, STRIDEFS, is_sanitized, need_root, pack, stats, stridefs,
                     tool, wait_until)
from test_run import FORWARDED, SHELL, Task, assert_nothing_stays, each, processes_of
from trees import assert_same_tree, make_image_folder, make_tree

TESTS = SOURCE_DIR / "tests"
NOTICE = "stridefs: FUSE cannot be used here, so only the command will see data\n"


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    source = tmp_path_factory.mktemp("trap") / "source"
    rng = random.Random(1)
    (source / "sub/deep").mkdir(parents=True)
    make_tree(source / "random", seed=1)
    for name, size in ("sub/small", 70_000), ("medium", 5 * MIB + 1), ("large", 70 * MIB):
        (source / name).write_bytes(rng.randbytes(size))
    (source / "wide").mkdir()
    for number in range(2000):
        (source / f"wide/{number:04}").write_text(str(number))
    for name, target in {"sub/up": "..", "sub/out": "../../beside", "loop": "loop",
                         "to_deep": "sub/deep", "sub/deep/dangling": "absent"}.items():
        (source / name).symlink_to(target)
    subprocess.run(["chmod", "-R", "a+rX", source], check=True)
    return source, pack(source)


@pytest.fixture
def image(packed):
    return packed[1]


@pytest.fixture
def container(packed, tmp_path):
    """Runs a script where `source` has been packed into `source.sqfs`. Gives its two outputs."""
    need_root()
    subprocess.run(["cp", "-al", *packed, tmp_path], check=True)
    for program in STRIDEFS, TESTS / "trapped.py":
        shutil.copy(program, tmp_path)
    (tmp_path / "hook/stridefs_hook").mkdir(parents=True)
    (tmp_path / "beside").write_text("beside")
    for name in "source", "data":
        (tmp_path / f"{name}.link").symlink_to(name)

    def run(script, lacks="nothing", status=0):
        result = subprocess.run([sys.executable, TESTS / "container.py", tmp_path, lacks, "bash",
                                 "-eo", "pipefail", "-c", script], capture_output=True, text=True,
                                errors="surrogateescape", timeout=120)
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout, result.stderr

    return run


def job(script):
    return f"stridefs run -o memory=64M source.sqfs data -- bash -eo pipefail <<'.'\n{script}\n."


def check(name):
    return job(f"{sys.executable} trapped.py {name} source data")


@pytest.mark.parametrize("lacks", ["nothing", "recent calls", "only the right to mount"])
def test_the_usual_tools_see_the_tree(container, tmp_path, lacks):
    output, errors = container(job(f"""
        diff -r --no-dereference source data
        cp -a data copied
        mkdir unpacked && tar -C data -c . | tar -C unpacked --warning=none -xp
        list() {{ (cd $1 && find . -mindepth 1 -type f -printf '%p %s %m\\n' -o -print | sort); }}
        diff <(list source) <(list data.link)
        diff <(cd source; ls -R) <(cd data; ls -R)
        find data/sub -name small -execdir cmp {{}} /mnt/source/sub/small ';' -print
        cmp source/large - < data/large
        cmp source/medium /dev/stdin < data/medium
        (exec 3< data/medium; cmp source/medium - <&3)
        {tool("busybox")} sh -ec 'cd data/to_deep; pwd -P; cat ../out
            cmp ../../large /mnt/source/large'
    """), lacks)
    assert output == "data/sub/small\n/mnt/data/sub/deep\nbeside"
    assert errors.startswith(NOTICE + "stridefs: readers waited") and "warning" not in errors
    for copy in "copied", "unpacked":
        assert_same_tree(tmp_path / "source", tmp_path / copy)
    assert not (tmp_path / "data").exists()


def test_a_large_file_is_read_through_any_descriptor_and_under_a_low_limit(container):
    container("mkdir tars && tar -C source -czf tars/medium.tgz medium\n"
              "stridefs pack tars tars.sqfs\n" + job(f"""
        stridefs run tars.sqfs other -- tar -xzf other/medium.tgz
        cmp medium source/medium
        {sys.executable} -c 'import os; os.write(1, os.read(os.dup(0), 99))' < data/large |
            cmp -n 99 - source/large
        (ulimit -n 1024; cmp source/large data/large; ls data/wide > /dev/null)
        stridefs run tars.sqfs data/sub -- true && exit 1 || true
    """))


def test_paths_lead_where_they_would_on_a_folder(container):
    container(check("paths"))


@pytest.mark.parametrize("name", ["descriptors", "writes", "signals", "threads"])
def test_calls_behave(container, name):
    container(check(name))


def test_a_file_past_the_budget_is_read_but_not_mapped(container):
    _, errors = container(check("past_the_budget"))
    assert "cannot map /mnt/data/large" in errors and "raise the setting memory" in errors


def test_a_process_that_cannot_be_served_gets_errors_and_is_named(container):
    assert "does not see the dataset" in container(check("unreadable"))[1]


def test_a_folder_that_exists_is_hidden_and_left_as_it_was(container, tmp_path):
    container("mkdir -p data/sub && echo own > data/own && ln -s own data/link")
    output, _ = container(job("cd data/to_deep; test ! -e ../../own; cat ../out"))
    assert output == "beside"
    assert sorted(path.name for path in (tmp_path / "data").rglob("*")) == ["link", "own", "sub"]


@pytest.mark.parametrize("command, lacks, cause, way", [
    ("mount source.sqfs .", "nothing", "/dev/fuse is missing", "use 'stridefs run'"),
    ("mount source.sqfs .", "only the right to mount", "cannot mount", "use 'stridefs run'"),
    ("mount -o fuse=no source.sqfs .", "nothing", "fuse=no", "'stridefs run'"),
    ("run -o fuse=yes source.sqfs data -- true", "nothing", "/dev/fuse is missing", "--device"),
    ("run -o allow_other source.sqfs data -- true", "nothing", "/dev/fuse is missing", "--device"),
    ("run source.sqfs data -- true", "seccomp", "seccomp's user notification", "stridefs extract"),
    ("run source.sqfs data -- true", "adding descriptors", "Linux 5.9", "stridefs extract"),
    ("run absent.sqfs data -- true", "nothing", "absent.sqfs", "No such file"),
    ("run source.sqfs /usr/data -- true", "nothing", "cannot make the folder", "denied"),
])
def test_what_is_missing_is_named(container, tmp_path, command, lacks, cause, way):
    _, errors = container(f"stridefs {command}", lacks, status=1)
    assert cause in errors and way in errors and not (tmp_path / "data").exists()


def test_nested_runs_serve_each_dataset_for_as_long_as_its_command(container, tmp_path):
    output, errors = container(job("""
        stridefs pack data/sub sub.sqfs > /dev/null
        mkdir elsewhere && cd elsewhere
        stridefs run -c <(echo memory = 80M) ../sub.sqfs other -- sh -ec '
            cmp other/small ../data/sub/small; stridefs stats --json other
            stridefs run ../sub.sqfs other -- test -d other/deep; test -d other/deep
            ! stridefs run ../source.sqfs other -- true'
        test ! -e other
        ! AWS_PROFILE=other stridefs run s3://bucket/key other -- true
    """).replace("stridefs run", "AWS_ENDPOINT_URL=http://127.0.0.1:1 stridefs run", 1))
    assert json.loads(output)["budget_bytes"] == 80 * MIB
    assert errors.count("FUSE cannot") == 1
    assert "already shows another image" in errors and "AWS_ variables" in errors


@pytest.mark.parametrize("topic", ["mount", "changes", "listing", "announce",
                                   *([] if is_sanitized() else ["libraries", "hook"])])
def test_the_behaviour_of_a_mount_holds(topic, image, tmp_path, tmp_path_factory):
    """With WITHOUT_FUSE set, mounted() nests a run in this one."""
    hook_tests = ("any_sampler_and_dataset", "dry_run", "under_torchrun", "unforked_workers")
    chosen = "not test_hook" + "".join(f" or {name} and current" for name in hook_tests)
    result = stridefs("run", "-o", "fuse=no", image, tmp_path / "unused", "--", "env", "-u",
                      "STRIDEFS_MOUNTS", "WITHOUT_FUSE=1", sys.executable, "-m", "pytest", "-q",
                      f"--basetemp={tmp_path_factory.mktemp('t')}", "-mnot fuse_only", "-k", chosen,
                      TESTS / f"test_{topic}.py", status=None)
    assert result.returncode == 0, result.stdout[-6000:]


ENDING_CHILDREN = """
import ctypes, os, subprocess, torch
list(torch.utils.data.DataLoader(range(2), num_workers=1))
access, failures = ctypes.CDLL(None).access, 0
for _ in range(300):
    child = subprocess.Popen(["true"])
    while child.poll() is None:
        failures += sum(access(b"/", os.F_OK) != 0 for _ in range(50))
print(failures)
"""


def test_a_child_that_ends_breaks_off_no_call_beside_a_loader(image, tmp_path):
    assert stridefs("run", "-ofuse=no", image, tmp_path / "data", "--", sys.executable, "-c",
                    ENDING_CHILDREN).stdout == "0\n"


def test_open_files_keep_to_the_budget(source, tmp_path):
    need_root()
    image = pack(make_image_folder(source, 400, MIB, classes=1))
    with memory_cgroup() as group, subprocess.Popen(
            [STRIDEFS, "run", "-o", "fuse=no,memory=100M", image, tmp_path / "data", "--",
             sys.executable, TESTS / "trapped.py", "hold_open", source, tmp_path / "data"],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, preexec_fn=group.join) as run:
        assert run.stdout.readline() == b"400\n"
        counts = stats(tmp_path / "data")
        assert 10 * MIB < counts["kernel_bytes"] < 40 * MIB
        python_bytes = 25 * MIB
        assert is_sanitized() or group.charged_bytes() < 100 * MIB + python_bytes


@pytest.fixture
def small(source, tmp_path, monkeypatch):
    """An image for a Task, which the settings keep off FUSE."""
    (source / "sub").mkdir(parents=True)
    (source / "file").write_text("content")
    (source / "sub/other").write_bytes(random.Random(1).randbytes(MIB))
    (tmp_path / "config/stridefs").mkdir(parents=True)
    (tmp_path / "config/stridefs/stridefs.conf").write_text("fuse = no")
    return pack(source), tmp_path / "data"


def test_stats_and_warm_reach_a_job_from_outside(small):
    with Task(*small) as task:
        folder = small[1]
        assert not (folder / "file").exists() and stats(folder)["reads"] == 0
        stridefs("warm", folder / "sub")
        assert stats(folder)["kernel_bytes"] >= MIB
        assert "No such file" in stridefs("warm", folder / "absent", status=1).stderr
        assert "only its job" in stridefs("announce", folder, input="file", status=1).stderr
        task.assert_checkpoints()
    assert "No such file" in stridefs("stats", folder, status=1).stderr


def test_statuses_are_a_shells(small):
    for status, *command in [(7, "sh", "-c", "exit 7"), (127, "no-such-one"), (126, small[0]),
                             (137, "sh", "-c", "kill -KILL $$"), (126, small[1] / "file")]:
        stridefs("run", *small, "--", *command, status=status)
    assert_nothing_stays(small[1])


@each(FORWARDED)
def test_a_signal_is_forwarded_once_and_ends_no_service(small, number):
    with Task(*small) as task:
        task.send_signal(number)
        assert task.next_number() == number
        os.kill(supervisor_of(task), number)
        assert task.checkpoint() == (["content"], 3)


def supervisor_of(task):
    with open(f"/proc/{task.pid}/task/{task.pid}/children") as children:
        return int(children.read())


def test_the_job_is_served_to_its_end_when_run_is_killed(small):
    with Task(*small) as task:
        task.kill()
        assert task.next_number() == signal.SIGTERM
        task.assert_checkpoints(-signal.SIGKILL)
    assert_nothing_stays(small[1])


def test_the_dataset_outlives_a_shell_that_dies_before_its_job(small):
    with Task(*small, inner=SHELL) as task:
        os.killpg(task.pid, signal.SIGTERM)
        task.await_notice("waiting for the programs")
        task.assert_checkpoints(128 + signal.SIGTERM)
    assert_nothing_stays(small[1])


def test_the_job_is_told_when_the_supervisor_is_killed(small):
    with subprocess.Popen([STRIDEFS, "run", *small, "--", sys.executable, "-c",
                           "import signal; print(flush=True); signal.pause()"],
                          stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        run.stdout.readline()
        os.kill(supervisor_of(run), signal.SIGKILL)
        assert run.wait(30) == 128 + signal.SIGTERM and "the mount ended" in run.stderr.read()
    stridefs("run", *small, "--", "cat", small[1] / "file")
    assert_nothing_stays(small[1])


def test_what_the_command_leaves_running_keeps_nobody_waiting_and_goes_on(small, tmp_path):
    os.mkfifo(tmp_path / "go")
    script = '(read word < go; cat source/file > copied) > /dev/null 2>&1 &'
    stridefs("run", *small, "--", "sh", "-c", script, cwd=tmp_path, timeout=30)
    assert not small[1].exists()
    (tmp_path / "go").write_text("go\n")
    wait_until(lambda: not processes_of(small[1]))
    assert (tmp_path / "copied").read_text() == "content"


def test_runs_may_share_a_folder(small):
    enter = ["sh", "-c", 'cd "$0" && exec "$@"', small[1] / "sub"]
    with Task(*small, inner=enter) as first, Task(*small, inner=enter) as second:
        first.assert_checkpoints()
        assert os.readlink(f"/proc/{second.job}/cwd") == str(small[1] / "sub")
        second.assert_checkpoints()
    assert_nothing_stays(small[1])
