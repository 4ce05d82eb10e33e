"""Reading from and writing to SeaweedFS, which checks every signature."""

import base64
import hashlib
import os
import random
import re
import shutil
import signal
import subprocess
import tarfile
from pathlib import Path
from urllib.parse import quote
from xml.sax.saxutils import escape

import pytest
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from bench.proxy import Fault, reply
from bench.s3_server import ACCESS_KEY, SECRET_KEY, free_ports
from stores import CONTENT, Store, StoreError, failing, first
from support import MIB, STRIDEFS, need, pack, stridefs, wait_until
from trees import assert_same_tree, make_tree

IMAGE = "s3://data/image"


def test_an_epoch_with_one_request_in_ten_failing_gives_the_right_bytes(s3):
    s3.fault = failing(10)
    with Store(IMAGE) as store:
        store.epoch()
    assert all(ACCESS_KEY in request.headers["authorization"] for request in s3.requests)


@pytest.mark.parametrize("key", ["a b+c", "100%25?x=1&y#z", "日本語/é~!*'()", "new\tline=,;:@$"])
def test_any_key_is_signed_as_the_server_expects(s3, seaweed, key):
    seaweed.request("PUT", f"/data/{key}", CONTENT[:9000])
    with Store(f"s3://data/{key}") as store:
        store.check([(0, 9000)])


def botocore_authorization(request, token):
    names = re.search(r"SignedHeaders=([^,]+)", request.headers["authorization"])[1].split(";")
    headers = {name: value for name, value in request.headers.items()
               if name in names or name.startswith("x-amz-") or name == "content-md5"}
    url = f"http://{request.headers['host']}{request.target}"
    theirs = AWSRequest(request.method, url, headers)
    theirs.context["timestamp"] = request.headers["x-amz-date"]
    signer = S3SigV4Auth(Credentials(ACCESS_KEY, SECRET_KEY, token), "s3", "eu-west-3")
    text = signer.string_to_sign(theirs, signer.canonical_request(theirs))
    signer._inject_signature_to_request(theirs, signer.signature(text, theirs))
    return theirs.headers["authorization"]


def test_odd_keys_and_queries_are_signed_as_botocore_signs_them(web, tmp_path, monkeypatch):
    rng, tree = random.Random(0), make_tree(tmp_path / "tree", seed=3, entries=2)
    letters = [*map(chr, range(32, 127)), *"é日\t\n", "//", "/../", "/./", "%2B", "%2f", "+"]
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", ACCESS_KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
    for _ in range(25):
        key, upload = ("".join(rng.choices(letters, k=30)) + "x" for _ in range(2))
        bucket, token = rng.choice(["data", "lab:data"]), rng.choice(["", "a+b/c=="])
        monkeypatch.setenv("AWS_SESSION_TOKEN", token)
        web.requests.clear()
        web.fault = lambda request: reply(404 if request.method == "GET" else 200,
                                          f"<UploadId>{escape(upload)}</UploadId>".encode(),
                                          ETag='"1"')
        stridefs("pack", f"-os3_endpoint={web.url},s3_region=eu-west-3", tree,
                 f"s3://{bucket}/{key}")
        assert web.requests[-1].target == (f"/{quote(bucket)}/{quote(key)}"
                                           f"?uploadId={quote(upload, safe='')}")
        for request in web.requests:
            assert request.headers["authorization"] == botocore_authorization(request, token)


@pytest.mark.parametrize("version", ["oldest", "newest"])
def test_other_versions_of_libcurl_read_and_write(s3, seaweed, tmp_path, monkeypatch, version):
    weed = os.path.realpath(shutil.which("weed"))
    folder = Path(weed).parents[2] / f"curl-{version}/lib"
    need(folder.exists(), "the libcurl that scripts/test installs with micromamba")
    tree, location = make_tree(tmp_path / "tree", seed=5, entries=5), f"s3://data/{version} a+b"
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder))
    stridefs("pack", tree, location)
    stridefs("verify", location)
    with Store(IMAGE) as store:
        assert f"{folder}/libcurl" in Path(f"/proc/{store.process.pid}/maps").read_text()
        s3.fault = failing(10)
        store.epoch()


def test_a_store_that_quotes_the_session_token_does_not_show_it(s3, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "hunter2/+=")
    s3.fault = first(reply(403, b"<Error><Message>bad token hunter2/+=</Message></Error>"))
    assert "bad token **********)" in stridefs("info", IMAGE, status=1).stderr


@pytest.mark.parametrize("answer, payer", [("yes", "requester"), ("no", None)])
def test_the_requester_pays_only_if_told_to(s3, tmp_path, answer, payer):
    arguments = f"-os3_requester_pays={answer}", f"s3://data/pays-{answer}"
    stridefs("pack", make_tree(tmp_path / "tree", seed=1, entries=5), *arguments)
    stridefs("verify", *arguments)
    assert {request.headers.get("x-amz-request-payer") for request in s3.requests} == {payer}


def test_virtual_host_style(s3):
    with Store(IMAGE, f"s3_endpoint=http://localhost:{s3.port}", "s3_addressing=virtual") as store:
        store.check([(0, 10)])
    assert s3.requests[-1].headers["host"] == f"data.localhost:{s3.port}"
    assert s3.requests[-1].target == "/image"


def test_a_presigned_url_needs_no_keys_and_is_never_shown(s3, seaweed):
    with Store(seaweed.presign("image", s3.port), env={}) as store:
        store.epoch()
        assert store.name == f"{s3.url}/data/image"


def test_anonymous_access(s3, seaweed, monkeypatch):
    seaweed.request("PUT", "/public/image", CONTENT[:9000])
    Store("s3://public/image", "s3_anonymous").close()
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    Store("s3://public/image").close()
    with pytest.raises(StoreError, match="no credentials were found.*s3_role=instance"):
        Store(IMAGE)
    assert not any("authorization" in request.headers for request in s3.requests)


@pytest.mark.parametrize("location, variable, value, cause", [
    ("s3://data/absent", "", "", "no such key"),
    ("s3://absent/image", "", "", "no such bucket"),
    (IMAGE, "AWS_ACCESS_KEY_ID", "STRANGER", "does not know the access key"),
    (IMAGE, "AWS_SECRET_ACCESS_KEY", "hunter2", "check the secret key"),
    (IMAGE, "AWS_ENDPOINT_URL", "http://127.0.0.1:{}", "cannot reach the endpoint")])
def test_a_mistake_fails_at_once_with_its_cause(s3, monkeypatch, location, variable, value, cause):
    if variable:
        monkeypatch.setenv(variable, value.format(*free_ports(1)))
    message = stridefs("info", location, status=1).stderr
    assert cause in message and location in message
    assert "hunter2" not in message and SECRET_KEY not in message
    assert len(s3.requests) <= 1


@pytest.mark.parametrize("refusal", [
    reply(301, x_amz_bucket_region="eu-north-1", Location="http://127.0.0.1:1/"),
    reply(400, b"<Error><Code>AuthorizationHeaderMalformed</Code><Region>eu-north-1</Region>")],
    ids=["header", "body"])
def test_a_wrong_region_is_named_and_an_unset_one_is_learnt(s3, monkeypatch, refusal):
    s3.fault = lambda request: None if "eu-north-1" in request.headers["authorization"] else refusal
    with pytest.raises(StoreError, match="in region eu-north-1, not in us-east-1"):
        Store(IMAGE)
    monkeypatch.delenv("AWS_REGION")
    with Store(IMAGE) as store:
        store.check([(0, 10)])
    assert len(s3.requests) == 4


def test_a_replaced_object_is_noticed(s3, seaweed):
    seaweed.request("PUT", "/data/replaced", CONTENT[:9000])
    with Store("s3://data/replaced") as store:
        seaweed.request("PUT", "/data/replaced", bytes(9000))
        with pytest.raises(StoreError, match="was replaced"):
            store.check([(0, 10)])


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A tree whose image takes four parts."""
    tree = make_tree(tmp_path_factory.mktemp("upload") / "tree", seed=4, entries=30)
    (tree / "large").write_bytes(random.Random(0).randbytes(25 * MIB))
    return tree


def assert_nothing_is_left(seaweed, key):
    assert f"<Key>{key}</Key>".encode() not in seaweed.request("GET", "/data", query="uploads=")
    with pytest.raises(OSError, match="404"):
        seaweed.request("GET", f"/data/{key}")


def test_an_upload_through_faults_is_the_same_image(s3, seaweed, source, tmp_path):
    s3.fault = failing(3)
    stridefs("pack", source, "s3://data/up load")
    assert seaweed.request("GET", "/data/up load") == pack(source, "--force").read_bytes()
    parts = [re.search(r"partNumber=(\d+)", request.target) for request in s3.requests]
    assert {part[1] for part in parts if part} == {"1", "2", "3", "4"}

    s3.fault = failing(10)
    stridefs("verify", "s3://data/up load")
    stridefs("extract", "s3://data/up load", tmp_path / "out")
    assert_same_tree(source, tmp_path / "out")


def test_an_object_is_replaced_only_by_force(s3, seaweed, tmp_path):
    tree = make_tree(tmp_path / "tree", seed=1, entries=5)
    seaweed.request("PUT", "/data/taken", b"old")
    assert "exists already" in stridefs("pack", tree, "s3://data/taken", status=1).stderr
    s3.fault = lambda request: reply(403) if request.method == "GET" else None  # may only write
    assert "exists already" in stridefs("pack", tree, "s3://data/taken", status=1).stderr
    assert seaweed.request("GET", "/data/taken") == b"old"
    stridefs("pack", "--force", tree, "s3://data/taken")
    assert seaweed.request("GET", "/data/taken") == pack(tree).read_bytes()


@pytest.mark.parametrize("status, code", [(400, "NotImplemented"), (400, "InvalidArgument"),
                                          (501, "NotImplemented")])
def test_a_store_without_conditional_writes_takes_an_upload(s3, seaweed, tmp_path, status, code):
    tree, key = make_tree(tmp_path / "tree", seed=1, entries=5), f"{status}{code}"
    refusal = reply(status, f"<Error><Code>{code}</Code></Error>".encode())
    s3.fault = lambda request: refusal if "if-none-match" in request.headers else None
    stridefs("pack", tree, f"s3://data/{key}")
    assert seaweed.request("GET", f"/data/{key}") == pack(tree).read_bytes()


def test_such_a_store_keeps_an_object_that_came_during_the_upload(s3, seaweed, tmp_path):
    def store(request):
        if request.method == "PUT":
            seaweed.request("PUT", "/data/raced", b"theirs")
        return reply(501) if "if-none-match" in request.headers else None

    s3.fault, tree = store, make_tree(tmp_path / "tree", seed=1, entries=5)
    assert "exists already" in stridefs("pack", tree, "s3://data/raced", status=1).stderr
    assert seaweed.request("GET", "/data/raced") == b"theirs"


def test_a_part_has_a_checksum_and_is_sent_again_if_it_was_damaged(s3, seaweed, tmp_path):
    tree, parts = make_tree(tmp_path / "tree", seed=1, entries=5), first(Fault.DAMAGE_UPLOAD)
    s3.fault = lambda request: parts(request) if request.method == "PUT" else None
    stridefs("pack", tree, "s3://data/damaged")
    image = pack(tree).read_bytes()
    assert seaweed.request("GET", "/data/damaged") == image
    assert [base64.b64decode(request.headers["content-md5"]) for request in s3.requests
            if request.method == "PUT"] == [hashlib.md5(image).digest()] * 2


def accept_any_upload(request):
    return reply(200, b"<UploadId>1</UploadId>", ETag='"1"')


@pytest.mark.parametrize("setting, expected", [("auto", [2, 64, 64]), ("100M", [30, 100])])
def test_the_parts_of_a_stream_have_one_size(web, setting, expected):
    web.fault, piece = accept_any_upload, random.Random(0).randbytes(MIB)
    member = tarfile.TarInfo("large")
    member.size = 130 * MIB
    subprocess.run([STRIDEFS, "pack", "--force", "--compress=none", "-", "s3://data/stream",
                    f"-os3_endpoint={web.url},s3_part_size={setting}"],
                   input=member.tobuf() + piece * 130 + bytes(1024), check=True)
    sizes = sorted(int(request.headers["content-length"]) // MIB for request in web.requests
                   if request.method == "PUT")
    assert sizes == expected


@pytest.mark.parametrize("has_archive", [False, True])
def test_more_than_an_upload_holds_is_refused_before_the_first_part(web, tmp_path, has_archive):
    web.fault = accept_any_upload
    (tmp_path / "tree").mkdir()
    for number in range(50):
        with open(tmp_path / f"tree/{number}", "w") as file:
            file.truncate(1 << 40)
    with tarfile.open(tmp_path / "more.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("empty"))
    result = stridefs("pack", "--force", f"-os3_endpoint={web.url}", tmp_path / "tree",
                      *[tmp_path / "more.tar"] * has_archive, "s3://data/huge", status=1)
    assert "an upload holds 48.8 TiB" in result.stderr
    assert "PUT" not in [request.method for request in web.requests]


@pytest.mark.parametrize("step, fault", [
    ("PUT", Fault.UNAVAILABLE), ("PUT", reply(400)),
    ("POST", reply(200, b"<Error><Code>InvalidPart</Code></Error>"))],
    ids=["outage", "refusal", "error inside a 200"])
def test_a_failed_upload_is_aborted(s3, seaweed, source, step, fault):
    s3.fault = lambda request: (fault if request.method == step and "uploadId" in request.target
                                else None)
    result = stridefs("pack", "-opatience=1", source, "s3://data/failed", status=1)
    assert "cannot write s3://data/failed" in result.stderr
    assert_nothing_is_left(seaweed, "failed")


def test_a_part_that_took_longer_than_the_patience_is_sent_again(web, tmp_path):
    """The store is a mock, because a real one may need more than this patience."""
    parts = first(Fault.STALL)
    web.fault = lambda request: (request.method == "PUT" and parts(request)
                                 or accept_any_upload(request))
    stridefs("pack", "--force", f"-opatience=1,s3_endpoint={web.url}",
             make_tree(tmp_path / "tree", seed=3, entries=5), "s3://data/slow")
    assert [request.method for request in web.requests[-3:]] == ["PUT", "PUT", "POST"]


@pytest.mark.parametrize("step", ["PUT", "POST"], ids=["a part", "the last step"])
def test_ctrl_c_aborts_an_upload_that_hangs(s3, seaweed, source, step):
    def hangs(request):
        return request.method == step and "uploadId" in request.target

    s3.fault = lambda request: Fault.STALL if hangs(request) else None
    with subprocess.Popen([STRIDEFS, "pack", "-opatience=1h", source, "s3://data/hung"]) as process:
        wait_until(lambda: any(map(hangs, s3.requests)))
        assert b"<Key>hung</Key>" in seaweed.request("GET", "/data", query="uploads=")
        process.send_signal(signal.SIGINT)
    assert process.returncode == -signal.SIGINT
    assert_nothing_is_left(seaweed, "hung")


def test_a_lost_reply_to_the_last_step_is_no_failure(s3, seaweed, tmp_path):
    tree = make_tree(tmp_path / "tree", seed=2, entries=5)
    last_step = first(Fault.CUT_BODY, reply(404, b"<Error><Code>NoSuchUpload</Code></Error>"))
    s3.fault = lambda request: (last_step(request) if request.method == "POST"
                                and "uploadId" in request.target else None)
    stridefs("pack", tree, "s3://data/lost")
    assert seaweed.request("GET", "/data/lost") == pack(tree).read_bytes()


def test_a_web_server_is_no_place_to_pack_to(source):
    assert "s3://" in stridefs("pack", source, "http://127.0.0.1:1/image", status=1).stderr
