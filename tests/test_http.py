"""Reading over HTTP from nginx, through a proxy that counts and misbehaves."""

import errno
import os
import re
import subprocess
from pathlib import Path

import pytest

from bench.proxy import Fault, Proxy, reply
from bench.s3_server import free_ports
from stores import CONTENT, Store, StoreError, failing, first, nginx, pieces
from support import MIB, need_root, tool


def test_opening_takes_one_request_which_brings_the_footer(web):
    with Store(web.image) as store:
        store.check([(len(CONTENT) - 4096, 4096)])
    assert len(web.requests) == 1


def test_many_requests_are_in_flight_on_connections_that_last(web):
    web.delay_s = 0.3
    with Store(web.image) as store:
        for seed in range(3):
            store.check(pieces(seed, 100))
    assert 64 <= len({request.connection for request in web.requests}) <= 101
    assert web.body_bytes <= 3 * len(CONTENT) + 4096


def test_one_request_in_five_failing_still_gives_the_right_bytes(web):
    web.fault = failing(5, list(Fault))
    with Store(web.image) as store:
        store.check(pieces(0))
        assert store.counters().retries >= 15


@pytest.mark.parametrize("fault", [Fault.CUT_BODY, Fault.STALL_BODY])
def test_a_broken_body_is_resumed_where_it_broke(web, fault):
    with Store(web.image) as store:
        web.fault = first(fault)
        store.check([(100, 4 * MIB)])
    assert web.requests[-1].headers["range"] == f"bytes={100 + 2 * MIB}-{99 + 4 * MIB}"


def test_a_straggler_is_reissued_on_another_connection(web):
    with Store(web.image) as store:
        web.fault = first(Fault.STALL)
        store.check([(0, 1000)])
    stalled, reissued = web.requests[-2:]
    assert stalled.headers == reissued.headers and stalled.connection != reissued.connection


@pytest.mark.parametrize("fault", [Fault.UNAVAILABLE, Fault.STALL, Fault.IGNORE_RANGE])
def test_patience_runs_out_and_reads_work_again_afterwards(web, fault):
    with Store(web.image, "patience=1") as store:
        web.fault = lambda request: fault
        with pytest.raises(StoreError, match="giving up") as failure:
            store.check([(0, 1000)])
        assert failure.value.code == errno.ETIMEDOUT and len(web.requests) < 12
        web.fault = first()
        store.check([(0, 1000)])


@pytest.mark.parametrize("content_range, body", [("bytes 1-10/{}", 10), ("bytes 0-9/{}", 11),
                                                 ("bytes 0-4/{}", 10), ("nonsense", 10)])
def test_bytes_of_another_range_are_never_taken(web, content_range, body):
    with Store(web.image) as store:
        status = (web.folder / "image").stat()
        web.fault = first(reply(206, bytes(body), Content_Range=content_range.format(len(CONTENT)),
                                ETag=f'"{int(status.st_mtime):x}-{status.st_size:x}"'))
        store.check([(0, 10)])


@pytest.mark.parametrize("path", ["/image", "/plain/image"], ids=["etag", "no etag"])
def test_a_replaced_or_deleted_object_is_noticed(web, path):
    with Store(web.url + path) as store:
        (web.folder / "image").write_bytes(bytes(len(CONTENT)))
        os.utime(web.folder / "image", (1, 1))
        with pytest.raises(StoreError, match="was replaced"):
            store.check([(0, 1000)])
        (web.folder / "image").unlink()
        with pytest.raises(StoreError, match="was deleted") as failure:
            store.check([(0, 1000)])
        assert failure.value.code == errno.ESTALE


@pytest.mark.parametrize("path, cause", [("/whole/image", "ignores requests for byte ranges"),
                                         ("/absent", "no such object"), ("/empty", "empty"),
                                         ("/a b", "malformed")])
def test_opening_fails_with_the_cause(web, path, cause):
    (web.folder / "empty").touch()
    with pytest.raises(StoreError, match=cause):
        Store(web.url + path)
    assert len(web.requests) <= 2


def test_a_server_without_suffix_ranges_serves(web):
    web.fault = lambda request: Fault.IGNORE_RANGE if "=-" in request.headers["range"] else None
    with Store(web.image) as store:
        store.epoch()


def test_a_redirect_is_remembered_and_gets_no_password(web):
    with Proxy(web.server_port) as front:
        front.fault = lambda request: reply(302, Location=f"{web.image}?signature")
        with Store(f"http://user:hunter2@127.0.0.1:{front.port}/moved") as store:
            store.epoch()
            assert len(front.requests) == 1
            web.fault = first(reply(403))  # the signature has expired
            store.check([(0, 10)])
    assert len(front.requests) == 2 and "authorization" in front.requests[0].headers
    assert not any("authorization" in request.headers for request in web.requests)


def test_names_and_errors_hold_no_secret(web):
    with Store(f"http://user:hunter2@127.0.0.1:{web.port}/image?token=hunter2") as store:
        assert store.name == web.image
    for host in f"127.0.0.1:{web.port}", f"127.0.0.1:{free_ports(1)[0]}", "127.0.0.1:port":
        with pytest.raises(StoreError) as failure:
            Store(f"http://user:hunter2@{host}/absent?token=hunter2")
        assert "hunter2" not in str(failure.value)


def test_tls_needs_a_trusted_certificate(tmp_path, monkeypatch, no_personal_network_settings):
    (tmp_path / "image").write_bytes(CONTENT)
    with nginx(tmp_path, tls=True) as port:
        url = f"https://127.0.0.1:{port}/image"
        with pytest.raises(StoreError, match="certificate"):
            Store(url)
        with Store(url, f"ca_bundle={tmp_path}/cert.pem") as store:
            store.epoch()
        monkeypatch.setenv("AWS_CA_BUNDLE", "cert.pem")
        with Store("s3://www/../image", f"s3_endpoint=127.0.0.1:{port}", cwd=tmp_path) as store:
            store.check([(0, 10)])


def test_the_system_certificates_are_read_once_for_all_connections(tmp_path,
                                                                   no_personal_network_settings):
    need_root()
    (tmp_path / "image").write_bytes(CONTENT)
    system = Path(subprocess.check_output([tool("curl-config"), "--ca"], text=True).strip())
    bundle = tmp_path / "bundle"
    with nginx(tmp_path, tls=True) as port:
        bundle.write_bytes(system.read_bytes() + (tmp_path / "cert.pem").read_bytes())
        with_bundle = [tool("unshare"), "-m", "sh", "-c",
                       f"mount --bind '{bundle}' '{system}' && exec \"$@\"", "sh"]
        with Store(f"https://127.0.0.1:{port}/image", wrapper=with_bundle) as store:
            def bytes_read():
                return int(re.search(r"\d+", Path(f"/proc/{store.process.pid}/io").read_text())[0])

            before = bytes_read()
            store.check([(offset, 10) for offset in range(32)])
            assert len(os.listdir(f"/proc/{store.process.pid}/fd")) > 16
            assert bytes_read() - before < bundle.stat().st_size
