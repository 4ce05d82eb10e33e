"""SeaweedFS on loopback: a real S3 server, which checks signatures.

    with s3_server(folder) as server:
        server.request("PUT", f"/{BUCKET}/key", data)
        subprocess.run(..., env={**os.environ, **server.environment()})
"""

from __future__ import annotations

import contextlib
import hashlib
import hmac
import http.client
import json
import socket
import subprocess
import time
import urllib.parse
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Iterator

BUCKET = "data"
PUBLIC_BUCKET = "public"  # anyone may read it
REGION = "us-east-1"
ACCESS_KEY = "STRIDEFSTESTKEY"
SECRET_KEY = "loopback/only+secret"
# Buckets answer as BUCKET.localhost too, a name that libcurl resolves to loopback by itself.
DOMAIN = "localhost"
PORT_OPTIONS = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer")
                for kind in ("", ".grpc")]


def free_ports(count: int) -> list[int]:
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports


def _sign(method: str, path: str, query: str, host: str) -> dict[str, str]:
    now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    headers = {"host": host, "x-amz-content-sha256": "UNSIGNED-PAYLOAD", "x-amz-date": now}
    signature = _signature(method, path, query, headers, now)
    return {**headers, "authorization": f"AWS4-HMAC-SHA256 Credential={ACCESS_KEY}/{_scope(now)},"
            f"SignedHeaders={';'.join(headers)},Signature={signature}"}


def _scope(now: str) -> str:
    return f"{now[:8]}/{REGION}/s3/aws4_request"


def _signature(method: str, path: str, query: str, headers: dict[str, str], now: str) -> str:
    lines = [method, path, query, *(f"{name}:{value}" for name, value in headers.items()),
             "", ";".join(headers), "UNSIGNED-PAYLOAD"]
    digest = hashlib.sha256("\n".join(lines).encode()).hexdigest()
    key = f"AWS4{SECRET_KEY}".encode()
    for part in [*_scope(now).split("/"), f"AWS4-HMAC-SHA256\n{now}\n{_scope(now)}\n{digest}"]:
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex()


@dataclass
class S3Server:
    port: int

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def environment(self, endpoint: str | None = None) -> dict[str, str]:
        """What a client needs, to reach the server itself or through a proxy at `endpoint`."""
        return {"AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
                "AWS_REGION": REGION, "AWS_ENDPOINT_URL": endpoint or self.url}

    def request(self, method: str, path: str, body: bytes | BinaryIO = b"", query: str = "",
                size: int | None = None) -> bytes:
        """A signed request. `query` is in canonical form, and a file as `body` needs `size`."""
        path = urllib.parse.quote(path)
        headers = _sign(method, path, query, f"127.0.0.1:{self.port}")
        if size is not None:
            headers["content-length"] = str(size)
        connection = http.client.HTTPConnection("127.0.0.1", self.port, 120, blocksize=1 << 20)
        with contextlib.closing(connection):
            connection.request(method, f"{path}?{query}".rstrip("?"), body, headers)
            response = connection.getresponse()
            content = response.read()
        if response.status >= 300:
            raise OSError(f"{method} {path}: {response.status} {content!r}")
        return content

    def upload(self, file: Path, key: str, bucket: str = BUCKET) -> str:
        with file.open("rb") as body:
            self.request("PUT", f"/{bucket}/{key}", body, size=file.stat().st_size)
        return f"s3://{bucket}/{key}"

    def presign(self, key: str, port: int | None = None) -> str:
        """A URL for GET that carries its own signature, at this server or a proxy's `port`."""
        now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        host, path = f"127.0.0.1:{port or self.port}", urllib.parse.quote(f"/{BUCKET}/{key}")
        query = urllib.parse.urlencode({
            "X-Amz-Algorithm": "AWS4-HMAC-SHA256",
            "X-Amz-Credential": f"{ACCESS_KEY}/{_scope(now)}",
            "X-Amz-Date": now, "X-Amz-Expires": "3600", "X-Amz-SignedHeaders": "host"})
        signature = _signature("GET", path, query, {"host": host}, now)
        return f"http://{host}{path}?{query}&X-Amz-Signature={signature}"


def _start(folder: Path, ports: list[int]) -> subprocess.Popen[bytes]:
    (folder / "s3.json").write_text(json.dumps({"identities": [
        {"name": "owner", "actions": ["Admin", "Read", "Write", "List"],
         "credentials": [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]},
        {"name": "anonymous", "actions": [f"Read:{PUBLIC_BUCKET}"]}]}))
    command = [
        "weed", "server", "-s3", "-s3.config=s3.json", "-dir=.", "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1", "-master.telemetry=false", f"-s3.domainName={DOMAIN}",
        "-s3.port.iceberg=0", "-volume.max=100", "-master.volumeSizeLimitMB=4096",
        "-master.peers=none",
        "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock",
        *(f"-{option}={port}" for option, port in zip(PORT_OPTIONS, ports))]
    with (folder / "weed.log").open("wb") as log:
        return subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)


def _put_when_ready(process: subprocess.Popen[bytes], server: S3Server, path: str,
                    body: bytes) -> None:
    deadline = time.monotonic() + 120
    while True:
        try:
            server.request("PUT", path, body)
            return
        except OSError:
            if process.poll() is not None or time.monotonic() > deadline:
                raise
            time.sleep(0.2)


@contextlib.contextmanager
def s3_server(folder: Path, **objects: bytes) -> Iterator[S3Server]:
    """Runs `weed` from the PATH with its data and its log in `folder`, and makes both buckets.

    `objects` go into the private one with retries: even after one upload, the next may get a 500.
    """
    folder.mkdir(parents=True, exist_ok=True)
    ports = free_ports(len(PORT_OPTIONS))
    process, server = _start(folder, ports), S3Server(ports[0])
    try:
        for bucket in BUCKET, PUBLIC_BUCKET:
            _put_when_ready(process, server, f"/{bucket}", b"")
        for key, body in {"ready": bytes(4096), **objects}.items():
            _put_when_ready(process, server, f"/{BUCKET}/{key}", body)
        yield server
    finally:
        process.kill()
        process.wait()
        for option, port in zip(PORT_OPTIONS, ports):  # it has no option to put these elsewhere
            Path(f"/tmp/seaweedfs-{option.split('.')[0]}-grpc-{port}.sock").unlink(missing_ok=True)
