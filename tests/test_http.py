"""Reading over HTTP from nginx, through a proxy that counts and misbehaves."""

import errno
import os
import re
import subprocess
import time
from base64 import b64encode
from email.utils import formatdate
from pathlib import Path
from urllib.parse import parse_qs, urlencode

import pytest

from bench.proxy import Fault, Proxy, reply
from bench.s3_server import free_ports
from stores import CONTENT, Store, StoreError, failing, first, nginx, pieces
from support import MIB, need_root, stridefs, tool


def test_opening_takes_one_request_which_brings_the_superblock(web):
    with Store(web.image) as store:
        store.check([(0, 4096)], flags=0)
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


def test_reads_that_follow_one_that_gave_up_get_little_patience_until_one_works(web):
    """The kernel queues readers behind each other. Two seconds allow 7 attempts, a 16th of it 4."""
    def count_attempts():
        web.requests.clear()
        with pytest.raises(StoreError, match="giving up"):
            store.check([(0, 10)])
        return len(web.requests)

    with Store(web.image, "patience=2") as store:
        web.fault = lambda request: Fault.UNAVAILABLE
        count_attempts()
        assert min(count_attempts() for _ in range(3)) <= 4
        web.fault = first()
        store.check([(0, 10)])
        web.fault = first(*[Fault.UNAVAILABLE] * 4)
        store.check([(0, 10)])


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
    assert len(web.requests) <= 1


@pytest.mark.parametrize("scheme", ["gs", "hf", "s3a", "file", "git+ssh", "HTPS"])
def test_another_kind_of_url_is_not_taken_for_a_path(web, scheme):
    url = f"{scheme}://me:hunter2@127.0.0.1:{web.port}/image"
    message = stridefs("info", url, status=1).stderr
    assert f"{scheme}:// is not supported" in message and "hunter2" not in message
    assert "to s3://BUCKET/KEY" in stridefs("pack", web.folder, url, status=1).stderr
    assert web.requests == []


def test_a_shorter_object_that_comes_whole_is_noticed(web):
    with Store(web.image) as store:
        web.fault = first(reply(200, b"new", ETag='"new"'))
        with pytest.raises(StoreError, match="was replaced"):
            store.check([(0, 10)])


def test_another_size_is_noticed_where_the_server_names_no_version(web):
    web.fault = first(*(reply(206, bytes(10), Content_Range=f"bytes 0-9/{size}")
                        for size in (100, 101)))
    with Store(web.image) as store, pytest.raises(StoreError, match="was replaced"):
        store.check([(0, 10)])


def test_a_login_page_is_called_a_web_page(web):
    web.fault = first(reply(200, b"<html>Sign in</html>", Content_Type="text/html; charset=utf-8"))
    with pytest.raises(StoreError, match="web page"):
        Store(web.image)


def test_no_request_needs_more_of_the_server_than_the_first(web):
    """Servers refuse ranges from the end, HEAD and conditions."""
    with Store(web.image) as store:
        store.epoch()
    for request in web.requests:
        assert request.method == "GET" and re.fullmatch(r"bytes=\d+-\d+", request.headers["range"])
        assert request.headers.keys() == web.requests[0].headers.keys()


@pytest.fixture
def hub(web):
    """A second server, whose `fault` redirects."""
    with Proxy(web.server_port) as proxy:
        yield proxy


def query_of(request):
    return {key: values[0] for key, values in parse_qs(request.target.partition("?")[2]).items()}


def test_a_redirect_is_remembered_and_gets_no_password(web, hub):
    hub.fault = lambda request: reply(302, Location=f"{web.image}?signature")
    with Store(f"http://user:hunter2@127.0.0.1:{hub.port}/moved") as store:
        store.epoch()
    assert len(hub.requests) == 1 and "authorization" in hub.requests[0].headers
    assert not any("authorization" in request.headers for request in web.requests)


@pytest.mark.parametrize("text", ["hunter2", "hunter2\n", "\ufeff hunter2 \r\n\r\n"])
def test_a_bearer_token_goes_to_the_named_server_alone(web, hub, tmp_path, text):
    (tmp_path / "token").write_text(text)
    hub.fault = lambda request: reply(302, Location=web.image if "?" in request.target else "/a?b")
    with Store(f"{hub.url}/a", f"bearer_token_file={tmp_path}/token") as store:
        web.fault = first(reply(403))
        store.check([(0, 10)])
    Store("s3://./image", f"s3_endpoint={web.url}", f"bearer_token_file={tmp_path}/token").close()
    assert [request.headers["authorization"] for request in hub.requests] == ["Bearer hunter2"] * 4
    assert not any("authorization" in request.headers for request in web.requests)


def test_a_host_whose_name_only_begins_alike_gets_no_password(web, monkeypatch):
    monkeypatch.setenv("http_proxy", web.url)  # which answers for both names
    web.fault = first(reply(302, Location="http://hub.invalid.invalid/image"), reply(404))
    with pytest.raises(StoreError, match="no such object"):
        Store("http://me:hunter2@hub.invalid/image")
    assert ["authorization" in request.headers for request in web.requests] == [True, False]


@pytest.mark.parametrize("text, cause", [
    ("", "nothing else"), ("Bearer hunter2", "nothing else"), ("hunter2\nA: b", "nothing else"),
    ("hunter2\x7f", "nothing else"), ("hunter2", "(HTTP 401: Bearer *******)")])
def test_a_bad_bearer_token_is_not_shown(web, tmp_path, text, cause):
    (tmp_path / "token").write_text(text)
    web.fault = lambda request: reply(401, request.headers["authorization"].encode())
    message = stridefs("info", f"-obearer_token_file={tmp_path}/token", web.image, status=1).stderr
    assert cause in message and "hunter2" not in message


def test_a_token_in_place_of_its_file_is_not_shown(web):
    message = stridefs("info", "-obearer_token_file=hunter2", web.image, status=1).stderr
    assert "bearer_token_file: No such file" in message and "hunter2" not in message


@pytest.mark.parametrize("hops", [1, 3])
@pytest.mark.parametrize("whole", [None, reply(400)], ids=["served whole", "too large for that"])
def test_a_target_that_is_signed_for_one_range_and_expires_is_resolved_seldom(web, hub, hops,
                                                                              whole):
    def redirect(request):
        if request.target.count("x") < hops:
            return reply(307, Location=f"{request.target}x")
        signed = {"range": request.headers.get("range", ""), "epoch": epoch}
        return reply(302, Location=f"{web.image}?{urlencode(signed)}")

    def check(request):
        signed, asked = query_of(request), request.headers.get("range")
        if signed["epoch"] != str(epoch) or signed.get("range", asked) != asked:
            return reply(403)
        return None if asked else whole

    hub.fault, web.fault, epoch = redirect, check, 0
    with Store(f"{hub.url}/x") as store:
        for epoch in range(3):
            store.check(pieces(epoch, 30))
    assert len(hub.requests) == 4 * hops


def test_targets_that_serve_once_are_not_kept(web, hub):
    numbers, used = iter(range(1000)), set()
    hub.fault = lambda request: reply(302, Location=f"{web.image}?{next(numbers)}")
    web.fault = lambda request: reply(410) if request.target in used else used.add(request.target)
    with Store(f"{hub.url}/once") as store:
        store.check([(0, 10)])
        web.requests.clear()
        store.check(pieces(0, 30))
    assert len(web.requests) <= 30


def test_a_dead_mirror_is_left_and_a_busy_one_is_not(web, hub):
    with Proxy(web.server_port) as mirror:
        hub.fault = lambda request: reply(302, Location=f"{mirror.url}/image")
        with Store(f"{hub.url}/moved") as store:
            mirror.fault = first(Fault.UNAVAILABLE, Fault.RESET)
            store.check([(0, 10)])
            assert len(hub.requests) == 1
            mirror.fault = lambda request: Fault.RESET
            hub.fault = lambda request: reply(302, Location=web.image)
            store.check([(0, 10)])


@pytest.mark.parametrize("location", ["/image", "{}/image", "/im age é"])
def test_later_requests_have_the_password_and_cookie_that_the_first_needed(web, location):
    def guard(request):
        if request.headers.get("authorization") != f"Basic {b64encode(b'me:p@ss:').decode()}":
            return reply(401)
        if request.target == "/login":
            return reply(302, Location=location.format(web.url), Set_Cookie="session=1; Path=/")
        return None if request.headers.get("cookie") == "session=1" else reply(403)

    os.link(web.folder / "image", web.folder / "im age é")
    web.fault = guard
    with Store(f"http://me:p%40ss%3A@127.0.0.1:{web.port}/login") as store:
        store.check([(offset, 10) for offset in range(20)])
    assert len(web.requests) == 22


@pytest.mark.parametrize("location, cause", [("/again", "over 10 times"),
                                             ("file://{}/image", "no HTTPS URL")])
def test_a_redirect_that_leads_nowhere_fails(web, location, cause):
    web.fault = lambda request: reply(302, Location=location.format(web.folder))
    with pytest.raises(StoreError, match=cause):
        Store(web.image)


def test_a_redirect_never_leaves_tls(web, tmp_path):
    with nginx(tmp_path, f"location / {{ return 302 {web.image}; }}", tls=True) as port:
        with pytest.raises(StoreError, match="no HTTPS URL"):
            Store(f"https://127.0.0.1:{port}/image", f"ca_bundle={tmp_path}/cert.pem")
    assert web.requests == []


@pytest.mark.parametrize("refusal", [
    lambda: reply(429, Retry_After="1"),
    lambda: reply(503, Retry_After=formatdate(time.time() + 3, usegmt=True)),
    lambda: reply(429, RateLimit='"resolvers";r=0;t=1')], ids=["seconds", "date", "RateLimit"])
def test_no_request_comes_in_a_pause_that_the_server_asked_for(web, refusal):
    with Store(web.image) as store:
        end = time.monotonic() + 1
        web.fault = lambda request: refusal() if time.monotonic() < end else None
        store.check([(0, 10)])
    assert len(web.requests) <= 3


def test_a_pause_beyond_the_patience_is_named_and_does_not_outlast_it(web):
    refusal = reply(429, Retry_After="3600")
    web.fault = first(refusal)
    with pytest.raises(StoreError, match="pause of 3600 s"):
        Store(web.image)
    with Store(web.image, "patience=1") as store:
        web.fault = first(refusal)
        store.epoch()


def test_a_server_that_limits_the_rate_gets_fewer_requests(web):
    refused = []

    def limit(request):
        refused.append(time.monotonic() - start)
        return reply(429) if refused[-1] < 2.5 else None

    with Store(web.image) as store:
        web.fault, start = limit, time.monotonic()
        store.check(pieces(0, 50))
    assert sum(1.2 < moment < 2.2 for moment in refused) <= 30


@pytest.mark.parametrize("body, shown", [
    (b"<Error><Code>AccessDenied</Code><Message>Request has expired</Message></Error>",
     "(HTTP 403 AccessDenied: Request has expired)"),
    (b"<Error><Message>&apos;a&#39; &lt; &#x22;%s&quot; &amp;lt; &amp;</Message></Error>",
     """: 'a' < "%s" &lt; &)"""),
    (b"<Error><Message>a\x7f\nb</Message></Error>", r"a\x7f\x0ab)"),
    (b"a\x1b[2Jb", r"a\x1b[2Jb)"),
    (b"<Error><Message>" + b"cut " * 9000, "access is denied (HTTP 403)"),
    (b"<Error><Message>" + b"long " * 300 + b"</Message></Error>",
     "access is denied (HTTP 403: long long"),
    (b"You are not on the list\r\nof readers", "(HTTP 403: You are not on the list)"),
    (b"<html>Forbidden</html>", "(HTTP 403)")], ids=range(8))
def test_the_servers_own_words_are_shown_as_text(web, body, shown):
    web.fault = first(reply(403, body))
    assert shown in stridefs("info", web.image, status=1).stderr


def test_a_server_that_quotes_the_request_shows_no_secret(web):
    web.fault = lambda request: reply(
        403, f"{request.target} {request.headers['authorization']}".encode())
    with pytest.raises(StoreError) as failure:
        Store(f"http://me:hunter2@127.0.0.1:{web.port}/image?v=1&token=hunter2==&hunter3")
    assert "/image?v=1&token=*********&******* Basic ****************)" in str(failure.value)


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


@pytest.mark.parametrize("variable, name", [
    ("SSL_CERT_FILE", "cert.pem"), ("REQUESTS_CA_BUNDLE", "cert.pem"),
    ("CURL_CA_BUNDLE", "cert.pem"), ("SSL_CERT_DIR", "trusted"), ("REQUESTS_CA_BUNDLE", "trusted")])
def test_the_usual_variables_name_certificates(tmp_path, monkeypatch, variable, name,
                                               no_personal_network_settings):
    (tmp_path / "trusted").mkdir()
    (tmp_path / "trusted/image").write_bytes(bytes(5000))
    with nginx(tmp_path, tls=True) as port:
        os.link(tmp_path / "cert.pem", tmp_path / "trusted/cert.pem")
        subprocess.run([tool("openssl"), "rehash", tmp_path / "trusted"], check=True)
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", "only/on/the/host")
        monkeypatch.setenv(variable, name)
        Store(f"https://127.0.0.1:{port}/trusted/image", cwd=tmp_path).close()
        Store("s3://trusted/image", f"s3_endpoint=127.0.0.1:{port}", cwd=tmp_path).close()


def test_the_system_certificates_are_read_once_for_all_connections(tmp_path,
                                                                   no_personal_network_settings):
    need_root()
    (tmp_path / "image").write_bytes(CONTENT)
    system = Path(subprocess.check_output([tool("curl-config"), "--ca"], text=True).strip())
    bundle = tmp_path / "bundle"
    with nginx(tmp_path, "limit_rate 256k;", tls=True) as port:  # so that the reads overlap
        bundle.write_bytes(system.read_bytes() + (tmp_path / "cert.pem").read_bytes())
        with_bundle = [tool("unshare"), "-m", "sh", "-c",
                       f"mount --bind '{bundle}' '{system}' && exec \"$@\"", "sh"]
        with Store(f"https://127.0.0.1:{port}/image", wrapper=with_bundle) as store:
            def bytes_read():
                return int(re.search(r"\d+", Path(f"/proc/{store.process.pid}/io").read_text())[0])

            before = bytes_read()
            store.check([(offset, 300_000) for offset in range(32)])
            assert len(os.listdir(f"/proc/{store.process.pid}/fd")) > 16
            assert bytes_read() - before < bundle.stat().st_size
