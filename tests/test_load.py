"""Many processes read, map and list under a tight budget, and are killed at random.

LOAD_SECONDS=600 makes it the long version.
"""

import faulthandler
import mmap
import multiprocessing
import os
import random
import signal
import subprocess
import time
from pathlib import Path

import pytest

from bench.storage import slow_file
from support import KIB, MIB, daemon_pid, is_sanitized, mounted, pack, stats, stridefs, wait_until
from trees import random_bytes

SECONDS = int(os.environ.get("LOAD_SECONDS", "8"))
PROCESSES = 64


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    source, rng = tmp_path_factory.mktemp("load") / "source", random.Random(1)
    contents = {}
    for number in range(1500):
        size = 8 * MIB if number % 150 == 0 else rng.choice([700, 9 * KIB, 150 * KIB])
        data = random_bytes(rng, size) if number % 4 == 1 else rng.randbytes(size)
        contents[f"{number // 100:02}/{number:04}.jpg"] = data
        (source / f"{number // 100:02}").mkdir(parents=True, exist_ok=True)
        (source / f"{number // 100:02}/{number:04}.jpg").write_bytes(data)
    return pack(source), contents


def read_forever(mount, contents, seed, progress):
    """Ends only by a failure. Some readers go in order, so that plans come and go too."""
    faulthandler.disable()  # a mapped read gets SIGBUS once the daemon is killed
    rng, names = random.Random(seed), list(contents)
    at = rng.randrange(len(names))
    while True:
        at = (at + 1) % len(names) if seed % 3 == 0 else rng.randrange(len(names))
        path, data, action = mount / names[at], contents[names[at]], rng.random()
        start = rng.randrange(len(data))
        end = start + rng.randrange(1, 300 * KIB)
        with open(path, "rb") as file:
            if action < 0.5:
                assert file.read() == data
            elif action < 0.7:
                assert os.pread(file.fileno(), end - start, start) == data[start:end]
            elif action < 0.95:
                with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
                    assert mapped[start:end] == data[start:end]
            else:
                assert len(os.listdir(path.parent)) == 100
        progress[seed % PROCESSES] += 1


class Readers:
    def __init__(self, mount, contents):
        self.arguments = mount, contents
        self.progress = multiprocessing.RawArray("q", PROCESSES)
        self.processes = [self.start(seed) for seed in range(PROCESSES)]
        self.started = PROCESSES

    def start(self, seed):
        process = multiprocessing.get_context("fork").Process(
            target=read_forever, args=(*self.arguments, seed, self.progress))
        process.start()
        return process

    def replace(self, slot):
        self.processes[slot].kill()
        self.processes[slot].join(60)
        assert self.processes[slot].exitcode == -signal.SIGKILL
        self.started += 1
        self.processes[slot] = self.start(self.started * PROCESSES + slot)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
        for process in self.processes:
            process.join(5)
        self.exit_codes = {process.exitcode for process in self.processes}


@pytest.mark.timeout(SECONDS + 200)
def test_no_wrong_byte_no_deadlock_and_no_growth(dataset, tmp_path):
    image, contents = dataset
    rng, log = random.Random(2), tmp_path / "log"
    with (slow_file(image, tmp_path / "disk", "network") as disk,
          mounted(disk.path, tmp_path / "mount", "memory=64M", f"log_file={log}") as mount):
        descriptors = Path(f"/proc/{daemon_pid(mount)}/fd")
        descriptors_before = len(os.listdir(descriptors))
        peak_bytes, deadline = 0, time.monotonic() + SECONDS
        with Readers(mount, contents) as readers:
            while time.monotonic() < deadline or not all(readers.progress):
                readers.replace(rng.randrange(PROCESSES))
                peak_bytes = max(peak_bytes, stats(mount)["daemon_bytes"])
                time.sleep(0.05)
        assert readers.exit_codes == {-signal.SIGKILL}
        assert stats(mount)["failed_reads"] == 0
        assert len(os.listdir(descriptors)) <= descriptors_before + 2
        print(f"{sum(readers.progress)} operations, {peak_bytes / MIB:.1f} MiB at the peak")
        assert peak_bytes <= 64 * MIB or is_sanitized()
    assert log.read_text() == ""


def test_killing_a_busy_daemon_frees_its_readers(dataset, tmp_path):
    image, contents = dataset
    with mounted(image, tmp_path / "mount", "memory=64M") as mount:
        for _ in range(max(SECONDS // 8, 1)):
            pid = daemon_pid(mount)
            with Readers(mount, contents) as readers:
                time.sleep(0.3)
                os.kill(pid, signal.SIGKILL)
                try:
                    wait_until(lambda: not any(reader.is_alive() for reader in readers.processes))
                except AssertionError:
                    subprocess.run(["umount", "-f", mount])  # or nothing would ever end them
                    raise
            assert "has ended" in stridefs("mount", image, mount, "-omemory=64M").stderr
