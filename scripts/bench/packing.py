"""Times a packer."""

import os
import subprocess
import time
from pathlib import Path
from typing import IO

from .results import Run
from .system import Failure
from .workspace import Packer


def timed_pack(packer: Packer, source: Path | str, image: Path, files: int,
               tar_stream: IO[bytes] | None = None) -> Run:
    command = [str(word) for word in packer.command(source, image)]
    image.unlink(missing_ok=True)
    start = time.monotonic()
    with subprocess.Popen(command, stdin=tar_stream, stdout=subprocess.DEVNULL,
                          stderr=subprocess.PIPE, text=True) as process:
        complaints = process.stderr.read() if process.stderr else ""
        _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode != 0:
        raise Failure(f"{packer.name} failed: {complaints.strip()}")
    return Run(packer.name, files, time.monotonic() - start, resident_bytes=usage.ru_maxrss * 1024,
               details={"image_bytes": image.stat().st_size})
