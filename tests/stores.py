"""Driving a store directly, and the servers that the tests put behind it."""

import contextlib
import json
import os
import random
import re
import shutil
import socket
import subprocess
from types import SimpleNamespace

import pytest

from bench.proxy import Fault, Proxy
from bench.s3_server import free_ports, s3_server
from support import BUILD_DIR, MIB, need, tool, wait_until

CONTENT = random.Random(1).randbytes(12 * MIB + 777)
FRESH = 2


class StoreError(Exception):
    def __init__(self, code, message):
        super().__init__(message)
        self.code = code


class Store:
    """An open store, in a process of its own."""

    def __init__(self, location, *settings, identity=1, wrapper=(), **options):
        command = [*wrapper, BUILD_DIR / "tests/unit/store_driver", location, str(identity),
                   ",".join(settings)]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                        **options)
        # A server is asked even for the first bytes, which opening has brought already.
        is_direct = "://" in str(location) and "cache_dir" not in command[-1]
        self.flags = FRESH if is_direct else 0
        code, self.name = self._answer()
        if code:
            self.close()
            raise StoreError(code, self.name)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def close(self):
        if self.process.returncode is None:
            self.process.communicate(timeout=60)
            assert self.process.returncode == 0

    def _send(self, *words):
        self.process.stdin.write(" ".join(map(str, words)).encode() + b"\n")
        self.process.stdin.flush()

    def _answer(self):
        code, _, text = self.process.stdout.readline().decode().rstrip("\n").partition(" ")
        return -int(code), text

    def start_reading(self, ranges, flags=None):
        self._send("read", self.flags if flags is None else flags,
                   *(number for pair in ranges for number in pair))

    def check(self, ranges, flags=None, content=CONTENT):
        """Reads the ranges, all at once, and compares them."""
        self.start_reading(ranges, flags)
        failure = None
        for offset, length in ranges:
            code, message = self._answer()
            if code:
                failure = StoreError(code, message)
            elif self.process.stdout.read(length) != content[offset:offset + length]:
                pytest.fail(f"wrong bytes at {offset}+{length}")
        if failure:
            raise failure

    def epoch(self, seed=0, **options):
        ranges = pieces(seed)
        for start in range(0, len(ranges), 16):
            self.check(ranges[start:start + 16], **options)

    def counters(self):
        self._send("count")
        return SimpleNamespace(**json.loads(self.process.stdout.readline()))

    def fill(self, length=len(CONTENT)):
        """Reads the start in one request. Gives the errno of the disk cache, or 0."""
        self.check([(0, length)])
        return self.counters().disk_cache_error


def pieces(seed, count=100):
    """All of CONTENT, cut at random and shuffled."""
    rng = random.Random(seed)
    cuts = [0, *sorted(rng.sample(range(1, len(CONTENT)), count - 1)), len(CONTENT)]
    return rng.sample([(start, end - start) for start, end in zip(cuts, cuts[1:])], count)


def failing(share, faults=(Fault.UNAVAILABLE, Fault.RESET, Fault.CUT_BODY)):
    """A fault hook that fails one request in `share`, with each of the faults in turn."""
    numbers = iter(range(1, 1 << 62))

    def fault(request):
        turn, rest = divmod(next(numbers), share)
        return None if rest else faults[turn % len(faults)]
    return fault


def first(*faults):
    """A fault hook for the next few requests."""
    remaining = iter(faults)
    return lambda request: next(remaining, None)


@pytest.fixture
def no_personal_network_settings(monkeypatch, tmp_path):
    for name in list(os.environ):
        if re.fullmatch("(AWS|SSL_CERT)_.*|.*_(PROXY|CA_BUNDLE)", name.upper()):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def nginx(folder, locations="", tls=False):
    """Serves `folder`, with TLS under the certificate folder/cert.pem. Yields the port."""
    port, = free_ports(1)
    if tls:
        subprocess.run([tool("openssl"), "req", "-x509", "-newkey", "ec", "-pkeyopt",
                        "ec_paramgen_curve:P-256", "-nodes", "-subj", "/CN=test", "-addext",
                        "subjectAltName=IP:127.0.0.1,DNS:localhost", "-keyout", "key.pem",
                        "-out", "cert.pem"],
                       cwd=folder, check=True, capture_output=True)
    temporary = "".join(f"{kind}_temp_path temp;"
                        for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid nginx.pid; events {{ worker_connections 1000; }}
        http {{ {temporary} access_log off; sendfile on; keepalive_requests 100000;
            server {{ listen 127.0.0.1:{port} {"ssl" * tls}; root .; {locations}
                {"ssl_certificate cert.pem; ssl_certificate_key key.pem;" * tls} }} }}""")
    process = subprocess.Popen([tool("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"])
    try:
        wait_until(lambda: process.poll() is not None or is_listening(port))
        yield port
    finally:
        process.kill()
        process.wait()


@pytest.fixture
def web(tmp_path, no_personal_network_settings):
    """A proxy before nginx, which serves `web.folder`. `web.image` is the URL of CONTENT."""
    folder = tmp_path / "www"
    folder.mkdir()
    (folder / "image").write_bytes(CONTENT)
    locations = """location /plain/ { alias ./; etag off; }
                   location /whole/ { alias ./; max_ranges 0; }"""
    with nginx(folder, locations) as port, Proxy(port) as proxy:
        proxy.folder, proxy.image = folder, f"{proxy.url}/image"
        yield proxy


@pytest.fixture(scope="session")
def seaweed(tmp_path_factory):
    need(shutil.which("weed"), "weed, the S3 server that scripts/test installs with micromamba")
    folder = tmp_path_factory.mktemp("seaweed")
    with s3_server(folder, image=CONTENT) as server:
        yield server
    shutil.rmtree(folder)


@pytest.fixture
def s3(seaweed, monkeypatch, no_personal_network_settings):
    """A proxy before SeaweedFS, with the environment set up for it. s3://data/image is CONTENT."""
    with Proxy(seaweed.port) as proxy:
        for name, value in seaweed.environment(proxy.url).items():
            monkeypatch.setenv(name, value)
        yield proxy
