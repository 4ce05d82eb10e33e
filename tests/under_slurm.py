"""The batch script of docs/clusters.md, under a real Slurm. scripts/test-platforms runs this."""

import contextlib
import itertools
import json
import os
import re
import signal
import subprocess
import time
import zlib
from pathlib import Path

import pytest

from node import (SHARED, as_user, commands_under, make_home, mount_points, temporary_files,
                  users_processes)
from support import MIB, need, pack, wait_until
from trees import make_image_folder

LIMIT_MIB = 600
MUNGE = SHARED / "munge"

SITES = {
    "cgroup": "ProctrackType=proctrack/cgroup\nTaskPlugin=task/cgroup",
    "linuxproc": "ProctrackType=proctrack/linuxproc\nTaskPlugin=task/none",
    "tmpfs": "ProctrackType=proctrack/cgroup\nJobContainerType=job_container/tmpfs\n"
             "PrologFlags=Contain",
}

PLACES = list(itertools.product(["cgroup", "linuxproc"], ["yes", "no"]))
SLOW_KINDS = {
    "warned": ["--time=3"],
    "unwarned": ["--time=1", "--signal=CONT@1"],  # in place of the page's, and does nothing
    "cancelled and killed": [],
    "requeued": [],
    "requeued and killed": [],
}

# The node claims more than it has, so that all jobs run at once.
CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost
SlurmctldPort={port}
SlurmdPort={port}1
FirstJobId={port}000
AuthInfo=socket={munge}/socket,cred_expire=10
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
MailProg=/bin/true
KillWait=20
MinJobAge=3600
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
NodeName=localhost CPUs=64 RealMemory=2000000
PartitionName=all Nodes=ALL Default=YES
"""

# Reads nothing until it gets a signal or is told to go on, so no cache can stand in for the mount.
TRAIN = """
import json, os, pathlib, random, signal, subprocess, sys, time, zlib
data = pathlib.Path(sys.argv[2])
task = os.environ.get("SLURM_RESTART_COUNT", "0") + "." + os.environ["SLURM_PROCID"]

def tell(name, **facts):
    pathlib.Path(task).write_text(json.dumps(facts))
    os.rename(task, f"{name}.{task}")

if "UNPREPARED" not in os.environ:
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
tell("ready", device=data.stat().st_dev)
got = None
while not got and not os.path.exists(f"go.{task}"):
    got = signal.sigtimedwait([signal.SIGTERM] if "UNPREPARED" not in os.environ else [], 0.1)
if got:
    time.sleep(2)  # for whatever else the signal does
files = sorted(data.glob("*/*"))
random.shuffle(files)
total = sum(zlib.crc32(file.read_bytes()) for file in files)
tell("checkpoint", total=total, signal=got and got.si_signo,
     stats=json.loads(subprocess.check_output(["stridefs", "stats", "--json", data])))
while got and os.environ.get("STUBBORN"):
    time.sleep(1)
"""


class Dataset:
    def __init__(self, name, files, size):
        source = make_image_folder(SHARED / name, files, size)
        self.total = sum(zlib.crc32(file.read_bytes()) for file in source.glob("*/*"))
        self.image = pack(source)


class Job:
    def __init__(self, site, fuse, dataset, *options, **variables):
        self.site, self.fuse, self.dataset, self.home = site, fuse, dataset, make_home(TRAIN)
        (self.home / "job").write_text(
            commands_under("Slurm").replace("/shared/train.sqfs", str(dataset.image)))
        (self.home / "stridefs").mkdir()
        (self.home / "stridefs/stridefs.conf").write_text(f"fuse = {fuse}\n")
        self.id = self.slurm("sbatch", "--parsable", "--output=log", "--open-mode=append", *options,
                             "job", XDG_CONFIG_HOME=self.home, **variables).strip()
        self.folder = f"/tmp/train-{self.id}"

    def slurm(self, *command, **variables):
        return as_user(self.home, *command, SLURM_CONF=SHARED / self.site / "slurm.conf",
                       **variables).stdout

    def log(self):
        return (self.home / "log").read_text()

    def state(self):
        return re.search(r"JobState=(\w+)", self.slurm("scontrol", "show", "job", self.id))[1]

    def is_over(self):
        return self.state() not in ("PENDING", "RUNNING", "COMPLETING")

    def told(self, name):
        path = self.home / name
        wait_for_slurm(lambda: path.exists() or self.is_over())
        assert path.exists(), self.log()
        return json.loads(path.read_text())

    def await_two_tasks(self):
        self.told("ready.0.0")
        self.told("ready.0.1")

    def go(self, *tasks):
        for task in tasks:
            (self.home / f"go.{task}").touch()

    def assert_checkpoint(self, task, after=None):
        checkpoint = self.told(f"checkpoint.{task}")
        assert (checkpoint["total"], checkpoint["signal"]) == (self.dataset.total, after)
        return checkpoint["stats"]

    def processes(self):
        return [name for name, variables in users_processes().items()
                if f"SLURM_JOB_ID={self.id}" in variables]

    def assert_ends(self, state):
        wait_for_slurm(self.is_over)
        assert self.state() == state, self.log()
        wait_until(lambda: not self.processes())

    def assert_ends_cleanly(self, state):
        self.assert_ends(state)
        assert self.folder not in mount_points(), self.log()
        assert not os.path.lexists(self.folder), self.log()


def start_two_tasks(where, dataset, *options, **variables):
    job = Job(*where, dataset, "--ntasks=2", *options, **variables)
    job.await_two_tasks()
    return job


def wait_for_slurm(condition):
    """It looks at time limits twice a minute."""
    deadline = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.3)


@contextlib.contextmanager
def daemon(*command, **variables):
    with subprocess.Popen(command, env={**os.environ, **variables}, stdin=subprocess.DEVNULL,
                          stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def sites():
    """Those that can run here. This Slurm needs systemd for version 2 of cgroups."""
    has_cgroups = sorted(os.listdir("/sys/fs/cgroup")) == ["freezer", "memory"]
    names = [name for name in SITES if has_cgroups or name == "linuxproc"]
    MUNGE.mkdir()
    subprocess.run(["mungekey", f"--keyfile={MUNGE}/key"], check=True)
    with contextlib.ExitStack() as stack:
        stack.enter_context(daemon("munged", "--foreground", f"--socket={MUNGE}/socket", *(
            f"--{name}-file={MUNGE}/{name}" for name in ("key", "pid", "seed"))))
        wait_until((MUNGE / "socket").exists)
        for port, name in enumerate(names, 2001):
            folder = SHARED / name
            folder.mkdir()
            (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\nConstrainRAMSpace=yes\n")
            (folder / "job_container.conf").write_text(
                f"AutoBasePath=true\nBasePath={folder}/jobs\n")
            (folder / "slurm.conf").write_text(
                CONFIGURATION.format(port=port, folder=folder, munge=MUNGE) + SITES[name] + "\n")
            for program in "slurmctld", "slurmd":
                stack.enter_context(daemon(program, "-D", SLURM_CONF=folder / "slurm.conf"))
        yield names


@pytest.fixture(scope="module")
def small():
    return Dataset("small", 100, 30_000)


@pytest.fixture(scope="module")
def large():
    return Dataset("large", 3 * LIMIT_MIB, MIB // 2)


@pytest.fixture(scope="module", autouse=True)
def slow_jobs(sites, small):
    """They run beside the other tests. All start first, as none does on a node where one ends."""
    jobs = {(where, kind): Job(*where, small, "--ntasks=2", *options,
                               STUBBORN="yes" * ("killed" in kind))
            for where in PLACES if where[0] in sites for kind, options in SLOW_KINDS.items()}
    for job in jobs.values():
        job.await_two_tasks()
    for (_, kind), job in jobs.items():
        if "cancelled" in kind:
            job.slurm("scancel", job.id)
        elif "requeued" in kind:
            job.go("1.0", "1.1")
            job.slurm("scontrol", "requeue", job.id)
    return jobs


@pytest.fixture(params=PLACES, ids="{0[0]}-fuse={0[1]}".format)
def where(request, sites):
    need(request.param[0] in sites, "version 1 of cgroups")
    return request.param


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0)], ids=str)
def test_tasks_share_a_mount_and_end_in_any_order(where, small, order):
    job = Job(*where, small, "--ntasks=3")
    devices = {job.told(f"ready.0.{task}")["device"] for task in order}
    assert mount_points().count(job.folder) == (job.fuse == "yes")
    assert job.fuse == "no" or len(devices) == 1
    for ended, task in enumerate(order, 1):
        job.go(f"0.{task}")
        job.assert_checkpoint(f"0.{task}")
        wait_until(lambda: sum(name == "python\n" for _, name in job.processes()) == 3 - ended)
    job.assert_ends_cleanly("COMPLETED")


def test_data_larger_than_the_memory_limit_are_read_within_it(where, large):
    job, limit = start_two_tasks(where, large, f"--mem={LIMIT_MIB}M"), LIMIT_MIB * MIB
    enforced = Path("/sys/fs/cgroup").glob(f"memory/slurm*/*/job_{job.id}/memory.limit_in_bytes")
    assert [int(path.read_text()) for path in enforced] == [limit] * (job.site == "cgroup")
    job.go("0.0", "0.1")
    caches = 1 if job.fuse == "yes" else 2
    for stats in map(job.assert_checkpoint, ["0.0", "0.1"]):
        assert stats["read_bytes"] > limit and not stats["data_fit"]
        for figure in "budget_bytes", "memory_bytes":
            assert limit / 8 < stats[figure] * caches <= limit * 2 / 3
    job.assert_ends_cleanly("COMPLETED")


def test_a_cancelled_job_writes_its_checkpoint(where, small):
    job = start_two_tasks(where, small)
    job.slurm("scancel", job.id)
    for task in "0.0", "0.1":
        job.assert_checkpoint(task, after=signal.SIGTERM)
    job.assert_ends_cleanly("CANCELLED")


def test_a_cancelled_job_that_handles_no_signal_leaves_nothing(where, small):
    job = start_two_tasks(where, small, UNPREPARED="1")
    job.slurm("scancel", job.id)
    job.assert_ends_cleanly("CANCELLED")


def test_a_site_with_a_private_tmp_clears_what_sigkill_leaves(sites, small):
    need("tmpfs" in sites, "version 1 of cgroups")
    job = start_two_tasks(("tmpfs", "yes"), small)
    assert job.told("ready.0.0") == job.told("ready.0.1")
    job.go("0.1")
    job.assert_checkpoint("0.1")
    assert job.folder in mount_points() and not os.path.lexists(job.folder)
    [private] = SHARED.glob(f"tmpfs/**/{job.id}")
    job.slurm("scancel", "--signal=KILL", f"{job.id}.0")
    job.assert_ends_cleanly("FAILED")
    wait_until(lambda: not private.exists())


def test_what_sigkill_leaves_can_be_cleared(where, slow_jobs):
    job = slow_jobs[where, "cancelled and killed"]
    for task in "0.0", "0.1":
        job.assert_checkpoint(task, after=signal.SIGTERM)
    job.assert_ends("CANCELLED")
    # proctrack/linuxproc knows only descendants, and the cleaner is none.
    assert (job.folder in mount_points()) == (where == ("cgroup", "yes"))
    assert os.path.basename(job.folder) in temporary_files() or where == ("linuxproc", "yes")
    if job.folder in mount_points():
        as_user(job.home, "stridefs", "unmount", job.folder)
    as_user(job.home, "stridefs", "run", f"-ofuse={job.fuse}", job.dataset.image, job.folder, "--",
            "true")
    job.assert_ends_cleanly("CANCELLED")


@pytest.mark.parametrize("kind", ["requeued", "requeued and killed"])
def test_a_requeued_job_mounts_again(where, slow_jobs, kind):
    job = slow_jobs[where, kind]
    for task in "01":
        job.assert_checkpoint(f"0.{task}", after=signal.SIGTERM)
        job.assert_checkpoint(f"1.{task}")
    job.assert_ends_cleanly("COMPLETED")
    assert ("daemon has ended" in job.log()) == ("killed" in kind and where == ("cgroup", "yes"))


@pytest.mark.parametrize("kind, state", [("warned", "COMPLETED"), ("unwarned", "TIMEOUT")])
def test_a_checkpoint_is_written_at_the_time_limit(where, slow_jobs, kind, state):
    job = slow_jobs[where, kind]
    for task in "0.0", "0.1":
        job.assert_checkpoint(task, after=signal.SIGTERM)
    job.assert_ends_cleanly(state)


def test_the_node_is_left_as_it_was(slow_jobs):
    wait_for_slurm(lambda: all(job.is_over() for job in slow_jobs.values()))
    assert (mount_points(), temporary_files(), list(users_processes())) == ([], [], [])
