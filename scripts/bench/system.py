"""Running programs and mounting file systems."""

import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

SOURCE_DIR = Path(__file__).resolve().parents[2]
BUILD_DIR = Path(os.environ.get("BUILD_DIR", SOURCE_DIR / "build")).resolve()


class Failure(Exception):
    """Something that the user should read about, without a traceback."""


def run(*command: object) -> str:
    words = [str(word) for word in command]
    result = subprocess.run(words, capture_output=True, text=True, errors="replace")
    if result.returncode != 0:
        raise Failure(f"{' '.join(words)} gave status {result.returncode}: "
                      f"{result.stderr.strip()}")
    return result.stdout


def unmount(folder: Path) -> None:
    """Gives a daemon that is still closing its files two seconds, and then detaches."""
    for _ in range(20):
        if subprocess.run(["umount", folder], capture_output=True).returncode == 0:
            return
        time.sleep(0.1)
    subprocess.run(["umount", "--lazy", folder], capture_output=True)


@contextmanager
def kernel_mount(kind: str, device: str, folder: Path, options: str = "rw") -> Iterator[None]:
    folder.mkdir(exist_ok=True)
    run("mount", "-t", kind, "-o", options, device, folder)
    try:
        yield
    finally:
        unmount(folder)
