"""A memory cgroup, v1 or v2, that limits and accounts for what is started in it."""

import os
import re
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from .system import Failure, peak_resident_bytes

ROOT = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Cgroup:
    folder: Path
    version: int

    @property
    def members_file(self) -> Path:
        return self.folder / "cgroup.procs"

    def wrap(self, *command: object) -> list[str]:
        """The command line that runs `command` as a member."""
        return ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(self.members_file),
                *map(str, command)]

    def join(self) -> None:
        self.members_file.write_text("0")

    def members(self) -> list[int]:
        return [int(pid) for pid in self.members_file.read_text().split()]

    def limit(self, limit_bytes: int) -> None:
        name = "memory.limit_in_bytes" if self.version == 1 else "memory.max"
        (self.folder / name).write_text(str(limit_bytes))
        with suppress(OSError):  # absent where swap is not accounted for
            (self.folder / ("memory.swappiness" if self.version == 1 else "memory.swap.max")
             ).write_text("0")

    def charged_bytes(self) -> int:
        """Process memory, page cache and kernel objects together."""
        name = "memory.usage_in_bytes" if self.version == 1 else "memory.current"
        return int((self.folder / name).read_text())

    def page_cache_bytes(self) -> int:
        counts = dict(map(str.split, (self.folder / "memory.stat").read_text().splitlines()))
        return int(counts["cache" if self.version == 1 else "file"])

    def peak_resident_bytes(self) -> int:
        """Summed over the members that are still running."""
        return sum(map(peak_resident_bytes, self.members()))

    def remove(self) -> None:
        """Lets daemons finish on their own for five seconds."""
        for attempt in range(200):
            with suppress(OSError):
                return self.folder.rmdir()
            for pid in self.members() if attempt >= 100 else []:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.05)
        raise Failure(f"processes are stuck in {self.folder}")


@contextmanager
def memory_cgroup(limit_bytes: int | None = None) -> Iterator[Cgroup]:
    name = f"stridefs-benchmark-{os.getpid()}"
    own = re.search(r"^\d+:memory:/(.*)$", Path("/proc/self/cgroup").read_text(), re.MULTILINE)
    # In v2 a group that has processes cannot hand out memory, so ours goes under the root.
    group = Cgroup(ROOT / "memory" / own[1] / name, 1) if own else Cgroup(ROOT / name, 2)
    try:
        group.folder.mkdir()
    except OSError as error:
        raise Failure(f"cannot make a memory cgroup: {error}") from None
    try:
        if limit_bytes:
            group.limit(limit_bytes)
        yield group
    finally:
        group.remove()
