"""nginx on loopback, with the configuration that stridefs ships for a cluster's range cache."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import socket
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator

from .s3_server import free_ports
from .system import SOURCE_DIR, Failure, need_tool


def _configuration(origin: str, port: int, edits: dict[str, str]) -> str:
    """Edited as its user would. `origin` is SCHEME://HOST:PORT."""
    text = (SOURCE_DIR / "install/nginx-range-cache.conf").read_text()
    scheme, _, host = origin.partition("://")
    usual = {"BUCKET.*:443": host, "!= BUCKET.*com": "!= 127.0.0.1", "10.0.0.0/8": "127.0.0.1",
             "https://origin": f"{scheme}://origin", "listen 8380": f"listen 127.0.0.1:{port}",
             " min_free=5g": ""}
    for pattern, replacement in {**usual, **edits}.items():
        text, count = re.subn(pattern, replacement, text)
        if count != 1:
            raise Failure(f"the range cache's configuration has '{pattern}' {count} times")
    # Root's workers would otherwise be nobody, who cannot reach the folder.
    return "daemon off;" + "user root;" * (os.geteuid() == 0) + text


@dataclass
class RangeCache:
    folder: Path
    port: int
    process: subprocess.Popen[bytes] | None = None

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def start(self) -> None:
        self.process = subprocess.Popen(
            ["nginx", "-p", self.folder, "-c", "nginx.conf", "-e", "error.log"],
            cwd=self.folder, start_new_session=True)
        while self.process.poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            time.sleep(0.02)
        raise Failure(f"nginx has ended: {(self.folder / 'error.log').read_text()}")

    def signal(self, number: int) -> None:
        """To all its processes."""
        if self.process and self.process.poll() is None:
            os.killpg(self.process.pid, number)

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        if self.process:
            self.process.wait()


@contextlib.contextmanager
def range_cache(folder: Path, origin: str,
                edits: dict[str, str] | None = None) -> Iterator[RangeCache]:
    """`edits` replace further patterns in the configuration."""
    need_tool("nginx", "Debian's nginx-light")
    cache = RangeCache(folder, free_ports(1)[0])
    folder.mkdir(exist_ok=True)
    (folder / "nginx.conf").write_text(_configuration(origin, cache.port, edits or {}))
    try:
        cache.start()
        yield cache
    finally:
        cache.kill()
