"""The node that scripts/test-platforms sets up for under_slurm.py and under_apptainer.py."""

import contextlib
import os
import re
import subprocess
import tempfile
from pathlib import Path

from support import SOURCE_DIR

NOBODY = 65534
SHARED = Path("/mnt")

assert Path("/run/fuse").exists(), "only scripts/test-platforms can run these tests"


def commands_under(heading):
    page = (SOURCE_DIR / "docs/clusters.md").read_text()
    return re.search(f"^## {heading}\n.*?```sh\n(.*?)```", page, re.S | re.M)[1]


def make_home(script):
    """A folder of the user's, with train.py, and a `python` that is Debian's."""
    home = Path(tempfile.mkdtemp(dir=SHARED))
    os.chown(home, NOBODY, NOBODY)
    (home / "train.py").write_text(script)
    (home / "python").symlink_to("/usr/bin/python3")
    return home


def as_user(home, *command, **variables):
    result = subprocess.run(
        command, cwd=home, user=NOBODY, group=NOBODY, extra_groups=[], text=True, timeout=200,
        stdin=subprocess.DEVNULL, capture_output=True,
        env={"HOME": home, "PATH": f"{home}:/usr/local/bin:/usr/bin:/mnt/apptainer/bin",
             **variables})
    assert result.returncode == 0, result.stderr
    return result


def users_processes():
    """The environment of each, by its number and name."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if f"\nUid:\t{NOBODY}\t" in (process / "status").read_text():
                name = process.name, (process / "comm").read_text()
                found[name] = (process / "environ").read_text().split("\0")
    return found


def mount_points():
    """Of stridefs, in any namespace."""
    mounts = set()
    for table in Path("/proc").glob("[0-9]*/mountinfo"):
        with contextlib.suppress(OSError):
            mounts.update(re.findall(r" (\d+:\d+) / (\S+) .* - fuse.stridefs ", table.read_text()))
    return [path for _, path in mounts]


def temporary_files():
    return os.listdir("/tmp") + os.listdir("/dev/shm")
