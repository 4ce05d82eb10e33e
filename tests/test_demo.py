"""scripts/demo, with a small dataset."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from support import SOURCE_DIR, need_root, tool, wait_until


@pytest.fixture
def demo(tmp_path):
    """Starts it as a terminal would, and checks afterwards that it left nothing behind."""
    need_root()
    work = tmp_path / "work"
    work.mkdir()

    def start(files, *launcher):
        return subprocess.Popen([*launcher, SOURCE_DIR / "scripts/demo", str(files)], text=True,
                                stdout=subprocess.PIPE, start_new_session=True,
                                env={**os.environ, "TMPDIR": str(work)})
    yield start
    assert str(work) not in Path("/proc/mounts").read_text()
    assert str(work) not in subprocess.check_output([tool("losetup")], text=True)
    assert list(work.iterdir()) == []


def test_it_prints_both_rates(demo):
    with demo(200) as process:
        output = process.stdout.read()
    assert process.returncode == 0
    seeks = dict(re.findall(r"^  (\w+).* files/s .* (\d+) seeks$", output, re.M))
    assert int(seeks["stridefs"]) < 150 < int(seeks["loose"])
    assert "times the rate of loose files" in output


@pytest.mark.parametrize("mounted_on, number", [
    ("loose", signal.SIGINT), ("loose.device", signal.SIGTERM), ("mount", signal.SIGINT)])
def test_a_signal_ends_it_cleanly(demo, tmp_path, mounted_on, number):
    mount = re.compile(f" {re.escape(str(tmp_path))}/work/[^/]+/{mounted_on} ")
    with demo(150) as process:
        wait_until(lambda: mount.search(Path("/proc/mounts").read_text()))
        os.killpg(process.pid, number)
        assert "times the rate" not in process.stdout.read()
    assert process.returncode == 130


def test_without_the_right_to_mount_it_says_what_it_left_out(demo):
    with demo(20, tool("setpriv"), "--bounding-set=-sys_admin") as process:
        output = process.stdout.read()
    assert process.returncode == 0
    assert re.search(r"loose files +left out: it needs root", output)
    assert re.search(r"stridefs +left out: it needs FUSE", output)
    assert "extracted instead. Every byte was right" in output
