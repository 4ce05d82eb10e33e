"""The least that a client of S3 could do, as a yardstick."""

import http.client
import re
import subprocess
import tempfile
from contextlib import closing

from .s3_server import S3Server
from .system import need_tool


def fetch_all(port: int, paths: list[str], in_flight: int) -> None:
    """By curl, since Python's own work for each request would be the limit."""
    need_tool("curl", "Debian's curl")
    with tempfile.NamedTemporaryFile("w") as urls:
        for path in paths:
            url = S3Server(port).presign(path.split("/", 2)[2])
            print(f'url = "{url}"\noutput = "/dev/null"', file=urls)
        urls.flush()
        subprocess.run(["curl", "--silent", "--fail", "--fail-early", "--noproxy", "*",
                        "--parallel",
                        "--parallel-immediate", "--parallel-max", str(in_flight), "--config",
                        urls.name], check=True, stderr=subprocess.DEVNULL)


def list_in_turn(port: int, bucket: str, prefix: str) -> int:
    """Gives the number of keys. It signs nothing, and parses only what it must."""
    count, token = 0, ""
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        while True:
            connection.request("GET", f"{bucket}?list-type=2&prefix={prefix}{token}")
            page = connection.getresponse().read()
            count += page.count(b"<Key>")
            if not (found := re.search(b"<NextContinuationToken>(.*?)<", page[-500:])):
                return count
            token = f"&continuation-token={found[1].decode()}"
