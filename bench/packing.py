"""Times a packer."""

import os
import select
import subprocess
import tempfile
import time
from pathlib import Path
from typing import IO

from .results import Row
from .system import Failure, peak_resident_bytes
from .workspace import Packer


def _watch_memory(process: "subprocess.Popen[bytes]") -> int:
    """Returns when the process ends. Its rusage would include our own size, from before exec."""
    peak = 0
    ending = os.pidfd_open(process.pid)
    while not select.select([ending], [], [], 0.02)[0]:
        peak = max(peak, peak_resident_bytes(process.pid))
    os.close(ending)
    return peak


def timed_pack(packer: Packer, stridefs: Path, source: Path | str, image: Path, files: int,
               tar_stream: IO[bytes] | None = None) -> Row:
    command = [str(word) for word in packer.command(source, image, stridefs)]
    image.unlink(missing_ok=True)
    with tempfile.TemporaryFile("w+") as log:
        start = time.monotonic()
        with subprocess.Popen(command, stdin=tar_stream, stdout=log, stderr=log) as process:
            peak = _watch_memory(process)
        seconds = time.monotonic() - start
        if process.returncode != 0:
            log.seek(0)
            raise Failure(f"{packer.name} failed: {log.read().strip()}")
    return Row(packer.name, files, seconds, resident_bytes=peak,
               details={"image_bytes": image.stat().st_size})
