"""The commands of docs/clusters.md, under a real Apptainer. scripts/test-platforms runs this."""

import json
import re
import shutil
import subprocess
import zlib

import pytest

from node import (SHARED, as_user, commands_under, make_home, mount_points, temporary_files,
                  users_processes)
from support import pack, wait_until
from trees import make_image_folder

FILES = 3000
MOUNTS = "--env STRIDEFS_MOUNTS=/tmp/train"
CONTAINED = "--containall --bind $HOME --pwd $HOME"
# The container borrows this machine's programs, but not /usr/local, where the hook is.
BORROWED = "/usr/bin,/usr/lib,/usr/lib64,/etc/alternatives"

# The sampler's order follows from no seed, so only the hook can tell it.
TRAIN = """
import glob, json, os, random, sys, zlib
import torch.utils.data

class Files(torch.utils.data.Dataset):
    paths = sorted(glob.glob("/tmp/train/*/*"))

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        with open(self.paths[index], "rb") as file:
            return zlib.crc32(file.read())

files = Files()
order = random.SystemRandom().sample(range(len(files)), len(files))
how = {"shuffle": True} if os.path.exists("shuffle") else {"sampler": order}
loader = torch.utils.data.DataLoader(files, batch_size=20, num_workers=2, **how)
print(json.dumps({"total": sum(int(batch.sum()) for batch in loader),
                  "container": os.path.exists("/is-container"),
                  "path": os.environ["PYTHONPATH"],
                  "clean": "OF_THE_HOST" not in os.environ,
                  "fuse": "/tmp/train fuse.stridefs" in open("/proc/mounts").read()}))
"""


@pytest.fixture(scope="module")
def total():
    source = make_image_folder(SHARED / "train", FILES, 40_000)
    pack(source)
    return sum(zlib.crc32(file.read_bytes()) for file in source.glob("*/*"))


@pytest.fixture(scope="module")
def container():
    home = make_home("")
    root = home / "root"
    for folder in "usr/local/bin", "etc", "tmp", "proc", "sys", "dev", ".singularity.d/env":
        (root / folder).mkdir(parents=True)
    for name in "bin", "lib", "lib64":
        (root / name).symlink_to(f"usr/{name}")
    for name in "is-container", "etc/passwd", "etc/group":
        (root / name).touch()
    (root / "usr/local/bin/python").symlink_to("/usr/bin/python3")
    (root / ".singularity.d/env/90-environment.sh").write_text("export PYTHONPATH=/its/own\n")
    subprocess.run(["cp", "-a", "/usr/local", root / "opt"], check=True)
    as_user(home, "apptainer", "build", "torch.sif", root)
    return home / "torch.sif"


@pytest.fixture
def train(total, container):
    """Runs commands, checks what train.py read, and gives what it saw and what `run` said."""
    home = make_home(TRAIN)
    (home / "train.sqfs").symlink_to(SHARED / "train.sqfs")
    (home / "torch.sif").symlink_to(container)
    (home / ".config/stridefs").mkdir(parents=True)
    shutil.chown(home / ".config", "nobody")

    def run(commands, fuse="auto"):
        (home / ".config/stridefs/stridefs.conf").write_text(f"memory = 64M\nfuse = {fuse}\n")
        if "--shuffle" in commands:
            (home / "shuffle").touch()
        result = as_user(home, "sh", "-ec", commands, APPTAINER_BIND=BORROWED, OF_THE_HOST="1")
        saw = json.loads(result.stdout)
        assert saw["container"] and saw["total"] == total, result.stderr
        assert saw["clean"] == bool(re.search("--cleanenv|--containall", commands))
        return saw, result.stderr
    yield run
    wait_until(lambda: not users_processes())
    assert (mount_points(), temporary_files()) == ([], [])


def foreseen_percent(report):
    reads, percent = re.search(r"of (\d+) reads, ([\d.]+)% foreseen", report).groups()
    assert int(reads) >= FILES
    return float(percent)


def page_with(options="", run_options=""):
    return (commands_under("Apptainer").replace("apptainer exec", f"apptainer exec {options}")
            .replace("stridefs run", f"stridefs run {run_options}"))


@pytest.mark.parametrize("options", ["", f"--cleanenv {MOUNTS}", f"{CONTAINED} {MOUNTS}"])
def test_the_order_is_told_from_inside(train, options):
    saw, report = train(page_with(options))
    assert saw["fuse"] and saw["path"] == "/usr/local/share/stridefs/hook"
    assert "stridefs: warning" not in report
    assert foreseen_percent(report) > 90 and "training was busy" in report


def test_a_clean_environment_tells_nothing_by_itself(train):
    _, report = train(page_with("--cleanenv"))
    assert foreseen_percent(report) < 50 and "training was busy" not in report


@pytest.mark.parametrize("options", ["", f"--cleanenv {MOUNTS} --env STRIDEFS_WINDOW=0"])
def test_extents_are_shuffled_inside(train, options):
    _, report = train(page_with(options, "--shuffle extents"))
    assert foreseen_percent(report) > 90
    assert "sorted by class" in report  # which only the hook says, as it replaces a shuffle


@pytest.mark.parametrize("options", ["", "--cleanenv", CONTAINED])
def test_run_does_without_fuse_inside(train, options):
    saw, report = train(f"apptainer exec {options} --bind /mnt torch.sif /opt/bin/stridefs "
                        "run -o memory=64M train.sqfs /tmp/train -- python train.py")
    assert saw["path"] == "/opt/share/stridefs/hook:/its/own"
    assert not saw["fuse"] and "FUSE cannot be used here" in report
    assert foreseen_percent(report) > 90 and "stridefs: warning" not in report


def test_the_host_needs_no_fuse_for_the_dataset(train):
    saw, report = train(page_with(), fuse="no")
    assert not saw["fuse"]
    assert foreseen_percent(report) > 90 and "stridefs: warning" not in report
