"""The hard disk and network models: a slow file, and ext4 on a loop device over it."""

import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from .system import BUILD_DIR, Failure, kernel_mount, run

Timing = Literal["hard-disk", "network", "far-network", "none"]
STREAMING_BYTES_PER_SECOND = 180e6
READAHEAD_KIB = 128


@dataclass(frozen=True)
class Counters:
    requests: int
    seeks: int
    bytes: int
    busy_ns: int
    late_ns: int
    most_in_flight: int

    def since(self, start: "Counters") -> "Counters":
        return Counters(self.requests - start.requests, self.seeks - start.seeks,
                        self.bytes - start.bytes, self.busy_ns - start.busy_ns,
                        self.late_ns - start.late_ns, self.most_in_flight)


@dataclass(frozen=True)
class Model:
    path: Path

    def counters(self) -> Counters:
        return Counters(**json.loads(os.getxattr(self.path, "user.counters")))


@contextmanager
def slow_file(backing: Path, path: Path, timing: Timing = "hard-disk",
              bad: range = range(0)) -> Iterator[Model]:
    """Shows `backing` as the file `path`, where the bytes in `bad` give EIO. Needs no root.

    The model's process reads `backing`, so those pages are charged to the caller's cgroup and
    never to a reader's.
    """
    path.touch()
    command = ["env", "--default-signal=TERM",  # which the caller may have blocked
               BUILD_DIR / "storage-model", timing, backing, path, bad.start, bad.stop]
    # In its own session, Ctrl-C does not take the device from under a mounted file system.
    with subprocess.Popen([str(word) for word in command], stdout=subprocess.PIPE,
                          start_new_session=True) as server:
        try:
            if not (server.stdout and server.stdout.readline()):
                raise Failure(f"the storage model could not serve {backing}")
            yield Model(path)
        finally:
            server.terminate()
            server.wait()
            path.unlink()


@contextmanager
def queue_settings(device: str, **values: int) -> Iterator[None]:
    """A loop device keeps its settings for its next user, so they are put back."""
    queue = Path("/sys/block", Path(device).name, "queue")
    before = {name: (queue / name).read_text() for name in values}
    try:
        for name, value in values.items():
            (queue / name).write_text(str(value))
        yield
    finally:
        for name, text in before.items():
            (queue / name).write_text(text)


@contextmanager
def loop_device(file: Path, *options: str) -> Iterator[str]:
    device = run("losetup", "--find", "--show", *options, file).strip()
    try:
        yield device
    finally:
        run("losetup", "--detach", device)


@contextmanager
def new_volume(volume: Path, folder: Path, data_bytes: int, files: int = 1) -> Iterator[Path]:
    """Makes the sparse file `volume` an ext4, and mounts it at full speed for filling."""
    with open(volume, "wb") as file:
        file.truncate(int(data_bytes * 1.1) + files * 8192 + (64 << 20))
    run("mkfs.ext4", "-q", "-b4096", "-m0", f"-N{files + files // 4 + 1024}", "-O^has_journal",
        "-Elazy_itable_init=0", volume)
    with loop_device(volume) as device, kernel_mount("ext4", device, folder):
        (folder / "lost+found").rmdir()
        yield folder
        # Unmounting writes nothing while another mount namespace has a copy of the mount.
        run("mount", "-o", "remount,ro", folder)


@contextmanager
def slow_volume(volume: Path, folder: Path, timing: Timing = "hard-disk") -> Iterator[Model]:
    """Mounts the ext4 in `volume` on `folder`, read-only, with nothing cached. Needs root."""
    with ExitStack() as stack:
        model = stack.enter_context(slow_file(volume, Path(f"{folder}.device"), timing))
        device = stack.enter_context(loop_device(model.path, "--direct-io=on", "--read-only"))
        # In this order: recent kernels raise the readahead of a device that becomes rotational.
        stack.enter_context(queue_settings(device, rotational=int(timing == "hard-disk"),
                                           read_ahead_kb=READAHEAD_KIB))
        stack.enter_context(kernel_mount("ext4", device, folder, "ro,no_prefetch_block_bitmaps"))
        yield model
