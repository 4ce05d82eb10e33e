"""Running programs, mounting file systems and minding the page cache."""

import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

SOURCE_DIR = Path(__file__).resolve().parents[1]
BUILD_DIR = Path(os.environ.get("BUILD_DIR", SOURCE_DIR / "build")).resolve()
STRIDEFS = BUILD_DIR / "stridefs"
_PYTHON_NAME = os.environ.get("PYTHON", "/usr/bin/python3")
PYTHON = os.path.abspath(shutil.which(_PYTHON_NAME) or _PYTHON_NAME)
MIB = 1 << 20


class Failure(Exception):
    """Something that the user should read about, without a traceback."""


def run(*command: object) -> str:
    """Gives the command's output. Paths among its arguments must be absolute."""
    words = [str(word) for word in command]
    result = subprocess.run(words, capture_output=True, text=True, errors="replace",
                            cwd=SOURCE_DIR)
    if result.returncode != 0:
        raise Failure(f"{' '.join(words)} gave status {result.returncode}: "
                      f"{result.stderr.strip()}")
    return result.stdout


def unmount(folder: Path) -> None:
    """Gives a daemon that is still closing its files two seconds, and then detaches."""
    command = ["umount"] if os.geteuid() == 0 else ["fusermount3", "-u"]
    for _ in range(20):
        if subprocess.run([*command, folder], capture_output=True).returncode == 0:
            return
        time.sleep(0.1)
    subprocess.run([*command, "--lazy", folder], capture_output=True)


@contextmanager
def kernel_mount(kind: str, device: str, folder: Path, options: str = "rw") -> Iterator[None]:
    folder.mkdir(exist_ok=True)
    run("mount", "-t", kind, "-o", options, device, folder)
    try:
        yield
    finally:
        unmount(folder)


def need_tool(name: str, package: str) -> None:
    if not shutil.which(name):
        raise Failure(f"{name} is missing: install {package}")


def python_command(module: str, *arguments: object) -> list[str]:
    """Runs a module of bench.torch_side with PYTHON. The working folder must be SOURCE_DIR."""
    return [PYTHON, "-B", "-m", f"bench.torch_side.{module}", *map(str, arguments)]


def peak_resident_bytes(pid: int) -> int:
    """0 once the process has ended."""
    with suppress(OSError):
        if found := re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text()):
            return int(found[1]) * 1024
    return 0


def processor_seconds(pid: int) -> float:
    """Of all its threads, in user space and in the kernel. 0 once the process has ended."""
    with suppress(OSError):
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
    return 0


def _busy_ticks() -> int:
    user, nice, system = Path("/proc/stat").read_text().split()[1:4]
    return int(user) + int(nice) + int(system)


def is_quiet() -> bool:
    """Whether the machine uses under a quarter of a core, at some point in the next second."""
    for _ in range(5):
        before = _busy_ticks()
        time.sleep(0.2)
        if _busy_ticks() - before < 0.25 * 0.2 * os.sysconf("SC_CLK_TCK"):
            return True
    return False


def bytes_reclaimed_unasked() -> int:
    """Page cache that was taken although memory was not short. Linux counts it from 6.15 on."""
    counts = dict(line.split() for line in Path("/proc/vmstat").read_text().splitlines())
    return int(counts.get("pgsteal_proactive", 0)) * os.sysconf("SC_PAGE_SIZE")


def load_into_page_cache(path: Path) -> None:
    """Skips the holes of a sparse file."""
    with open(path, "rb") as file, open(os.devnull, "wb") as nowhere:
        offset = 0
        with suppress(OSError):  # SEEK_DATA fails past the last data
            while True:
                offset = os.lseek(file.fileno(), offset, os.SEEK_DATA)
                end = os.lseek(file.fileno(), offset, os.SEEK_HOLE)
                while offset < end:
                    offset += os.sendfile(nowhere.fileno(), file.fileno(), offset, end - offset)


def drop_from_page_cache(path: Path) -> None:
    with open(path, "rb") as file:
        os.fdatasync(file)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
