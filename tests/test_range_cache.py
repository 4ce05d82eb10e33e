"""Many machines behind nginx, with the configuration that we ship, before a private bucket."""

import contextlib
import errno
import http.client
import json
import os
import random
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from bench.proxy import Fault, Proxy, reply
from bench.range_cache import range_cache
from bench.s3_server import PUBLIC_BUCKET, SECRET_KEY
from stores import CONTENT, FRESH, Store, StoreError, failing, first, nginx, pieces
from support import BUILD_DIR, KIB, MIB, mounted, pack, stats, stridefs, tool, wait_until
from trees import make_image_folder

IMAGE = "s3://data/image"


@pytest.fixture
def cache(s3, tmp_path):
    tool("nginx")
    with range_cache(tmp_path / "nginx", s3.url) as started:
        yield started


def node(cache, image=IMAGE, *settings):
    store = Store(image, f"s3_range_cache={cache.url}", *settings)
    store.flags = 0
    return store


def slices(cache):
    return [path for path in (cache.folder / "slices").rglob("*") if path.is_file()]


def get(cache, host, **headers):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", cache.port)) as connection:
        connection.request("GET", "/data/image", None, {
            "Host": host, "Range": "bytes=0-99",
            **{name.replace("_", "-"): value for name, value in headers.items()}})
        return connection.getresponse().status


def test_the_origin_sends_an_image_once_to_four_machines_in_three_epochs(s3, cache):
    def train(number):
        with node(cache) as store:
            for epoch in range(3):
                store.epoch(3 * number + epoch)
            return store.counters()

    s3.delay_s = 0.03
    with ThreadPoolExecutor(4) as machines:
        counters = list(machines.map(train, range(4)))
    assert len(CONTENT) <= s3.body_bytes <= 1.01 * len(CONTENT)
    for each in counters:
        assert each.range_cache_bytes > 2.99 * len(CONTENT) and each.range_cache_failures == 0


@pytest.mark.parametrize("key, host, settings", [
    ("a b+c%41?é#", "localhost", []), ("image", "data.localhost", ["s3_addressing=virtual"]),
    ("image", "localhost", ["s3_anonymous"])])
def test_any_key_and_address_passes_through_with_its_signature(s3, seaweed, tmp_path, key, host,
                                                               settings, monkeypatch):
    bucket = PUBLIC_BUCKET if "s3_anonymous" in settings else "data"
    seaweed.request("PUT", f"/{bucket}/{key}", CONTENT)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://localhost:{s3.port}")
    with range_cache(tmp_path / "nginx", s3.url, {"!= BUCKET.*com": f"!= {host}"}) as cache, \
            node(cache, f"s3://{bucket}/{key}", *settings) as store:
        store.check([(5000, len(CONTENT) - 5000)])
        assert store.counters().range_cache_bytes == len(CONTENT) - 5000


def test_what_is_signed_for_another_host_does_not_reach_the_origin(s3, seaweed, cache):
    with node(cache, IMAGE, f"s3_endpoint=http://localhost:{seaweed.port}") as store:
        store.epoch()
        assert store.counters().range_cache_failures > 0 and not s3.requests


@pytest.mark.parametrize("is_trusted", [True, False])
def test_the_origins_certificate_is_checked(s3, tmp_path, monkeypatch, is_trusted):
    folder = tmp_path / "tls"
    folder.mkdir()
    passing = f"location / {{ proxy_pass {s3.url}; proxy_set_header Host $http_host; }}"
    edits = {r"/etc/ssl/\S*crt": f"{folder}/cert.pem"} if is_trusted else {}
    edits["!= BUCKET.*com"] = "!= localhost"
    with nginx(folder, passing, tls=True) as port, \
            range_cache(tmp_path / "nginx", f"https://127.0.0.1:{port}", edits) as cache:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"https://localhost:{port}")
        with node(cache, IMAGE, f"ca_bundle={folder}/cert.pem") as store:
            store.epoch()
            assert bool(store.counters().range_cache_bytes) == is_trusted


def test_what_is_cached_is_closed_to_whoever_has_not_read_the_object(s3, cache, monkeypatch):
    host = s3.url.removeprefix("http://")
    with Proxy(cache.port) as wire, node(wire) as store:
        store.epoch()
    token = wire.requests[0].headers["x-stridefs-token"]
    assert get(cache, host, X_Stridefs_Token=token) == 206
    assert get(cache, host) == get(cache, host, X_Stridefs_Token="0" * 16) == 403
    assert not any("x-stridefs-token" in request.headers for request in s3.requests)
    assert not any(SECRET_KEY in str(request.headers) for request in wire.requests)

    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(StoreError, match="signature is refused"):
        node(cache)


def test_an_address_outside_the_cluster_is_refused(s3, tmp_path):
    with range_cache(tmp_path / "nginx", s3.url, {"10.0.0.0/8": "10.0.0.0/8"}) as cache, \
            node(cache) as store:
        store.epoch()
        assert store.counters().range_cache_bytes == 0 and not slices(cache)


def test_versions_of_an_object_never_mix(s3, seaweed, cache):
    # The first bytes are the same too, so that only the ETag tells them apart.
    newer = CONTENT[:8 * KIB] + random.Random(2).randbytes(len(CONTENT) - 8 * KIB)
    seaweed.request("PUT", "/data/replaced", CONTENT)
    with node(cache, "s3://data/replaced") as old:
        old.check([(MIB, MIB)])
        seaweed.request("PUT", "/data/replaced", newer)
        with node(cache, "s3://data/replaced") as new:
            new.check(pieces(0), content=newer)
            assert new.counters().range_cache_failures == 0
        old.check([(2 * MIB, MIB)])
        with pytest.raises(StoreError, match="replaced while in use") as failure:
            old.check([(3 * MIB, 2 * MIB)])
        assert failure.value.code == errno.ESTALE

    # The cache now holds a new slice under the old token.
    seaweed.request("PUT", "/data/replaced", CONTENT)
    with node(cache, "s3://data/replaced") as restored:
        restored.epoch()


@pytest.mark.parametrize("fault", [
    Fault.RESET, Fault.CUT_BODY, Fault.UNAVAILABLE, Fault.IGNORE_RANGE, reply(403), reply(404),
    reply(416), reply(302, Location="/"), reply(429, Retry_After="3600"), reply(200, b"<html>")],
    ids=lambda fault: getattr(fault, "name", None) or fault[9:12].decode())
def test_whatever_a_cache_answers_the_origin_has_the_last_word(s3, cache, fault):
    with Proxy(cache.port) as wire, node(wire, IMAGE, "patience=5") as store:
        wire.fault = lambda request: fault
        store.epoch()
        assert store.counters().range_cache_failures > 0
    assert len(wire.requests) < 30


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "silent"])
def test_a_cache_that_dies_is_passed_by_and_used_again_when_it_is_back(s3, cache, ending):
    def is_used():
        before = store.counters().range_cache_bytes
        store.check([(MIB, KIB)])
        return store.counters().range_cache_bytes > before

    with node(cache, IMAGE, "patience=2") as store:
        store.check(pieces(0)[:3])
        cache.signal(ending)
        store.epoch()
        assert 0 < store.counters().range_cache_failures < 30
        cache.kill()
        cache.start()
        wait_until(is_used)
        assert is_used()


def test_an_origin_that_throttles_the_cache_costs_no_read(s3, cache):
    with node(cache) as store:
        s3.fault = failing(2, [Fault.UNAVAILABLE])
        store.check(pieces(0, 12))
        assert store.counters().retries > 0


def test_the_origins_pause_holds_up_no_read_from_the_cache(s3, cache):
    with Proxy(cache.port) as wire, node(wire, IMAGE, "patience=1h") as store:
        store.check([(MIB, KIB)])
        wire.fault, s3.fault = first(reply(404)), first(reply(429, Retry_After="3000"))
        store.start_reading([(MIB, KIB)] + [(2 * MIB, KIB)] * 1000)
        try:
            wait_until(lambda: len(wire.requests) == 1002)
        finally:
            store.process.kill()
            store.process.wait()


def test_a_truncated_slice_gives_no_wrong_byte_and_leaves_the_others_in_use(s3, cache):
    with node(cache) as store:
        store.check([(MIB, MIB)])
        # nginx answers while it fetches the rest, into a file with a suffix.
        wait_until(lambda: [path.suffix for path in slices(cache)] == [""])
        os.truncate(*slices(cache), 3 * MIB)
        store.check([(2 * MIB, 4 * MIB)])
        store.check([(8 * MIB, MIB)])
        counters = store.counters()
    assert (counters.range_cache_failures, counters.range_cache_bytes) == (1, 2 * MIB)


def test_a_read_that_must_be_fresh_goes_to_the_origin(s3, cache):
    with node(cache) as store:
        store.epoch(flags=FRESH)
    assert not slices(cache)


@pytest.mark.parametrize("is_packed", [True, False], ids=["image", "loose"])
def test_mounts_share_a_cache_but_not_its_damage(s3, seaweed, cache, tmp_path, is_packed):
    def read_all():
        with mounted(source, tmp_path / "mount", f"s3_range_cache={cache.url}") as mount:
            for name in names:
                assert (mount / name).read_bytes() == (tree / name).read_bytes()
            assert "through the range cache" in stridefs("stats", mount).stdout
            return stats(mount)

    tree = make_image_folder(tmp_path / "tree", 60, 100 * KIB)
    names = [path.relative_to(tree) for path in sorted(tree.glob("*/*"))]
    source = seaweed.upload(pack(tree), "shared") if is_packed else "s3://data/unpacked/"
    for name in [] if is_packed else names:
        seaweed.upload(tree / name, f"unpacked/{name}")
    read_all()
    s3.requests.clear()
    assert read_all()["range_cache_bytes"] > 4 * MIB and s3.body_bytes < 100 * KIB

    for path in slices(cache):
        with path.open("r+b") as file:
            file.seek(-4 * KIB, os.SEEK_END)  # in an image's last slice, that is its footer
            file.write(bytes(4 * KIB))
    setting = f"-os3_range_cache={cache.url}"
    s3.requests.clear()
    if is_packed:
        read_all()
        assert 8 * KIB < s3.body_bytes < 2 * MIB
        stridefs("verify", setting, source)
    else:
        stridefs("pack", setting, source, tmp_path / "packed")
    assert s3.body_bytes > 4 * MIB, "a cache's copy was taken for the original"


@pytest.mark.parametrize("url", ["cache:8380", "ftp://cache", "http://", "http://cache/path",
                                 "http://user:secret@cache", "http://cache:port"])
def test_a_malformed_address_is_refused(s3, url):
    with pytest.raises(StoreError, match="s3_range_cache must be http://HOST:PORT or https"):
        Store(IMAGE, f"s3_range_cache={url}")
    assert not s3.requests


@pytest.mark.parametrize("nodes", [4, 16, 64])
def test_simulated_machines_share_a_throttled_origin_evenly(nodes):
    result = json.loads(subprocess.check_output(
        [BUILD_DIR / "cluster-model", str(nodes), "1000000", "100000", "4"]))
    assert result["slowest_share"] > 0.8 and result["refused_share"] < 0.25
    assert result["files"] / result["seconds"] > 5000
