"""Finding keys as the AWS tools do, and reloading them. Every service here is a local mock."""

import json
import os
import shutil
import subprocess
import time

import pytest

from bench.proxy import Proxy, reply
from bench.s3_server import ACCESS_KEY, SECRET_KEY
from stores import Store, StoreError
from support import SOURCE_DIR, STRIDEFS, tool, wait_until

TOKEN = "token/" * 300 + "=="
ROLES = "/latest/meta-data/iam/security-credentials/"


def document(key, lifetime_s=3600, token_name="SessionToken"):
    expiry = time.strftime("%Y-%m-%dT%H:%M:%S.000+02:00",
                           time.gmtime(time.time() + 7200 + lifetime_s))
    return json.dumps({"Version": 1, "AccessKeyId": key, "SecretAccessKey": f"secret/{key}",
                       token_name: TOKEN, "Expiration": expiry}).replace("/", "\\/")


def keys(name, section="default"):
    return f"[{section}]\naws_access_key_id = {name}\naws_secret_access_key = secret-{name}\n"


@pytest.fixture
def aws(tmp_path):
    (tmp_path / ".aws").mkdir()
    return tmp_path / ".aws"


@pytest.fixture
def bucket(web, monkeypatch):
    """nginx as a store that takes any key, and a way to ask which one signs now."""
    (web.folder / "data").symlink_to(".")
    monkeypatch.setenv("AWS_ENDPOINT_URL", web.url)

    def signer(store):
        store.check([(0, 10)])
        return web.requests[-1].headers["authorization"].split("Credential=")[1].split("/")[0]

    web.signer = signer
    web.open = lambda *settings, **options: Store("s3://data/image", *settings, **options)
    return web


def signer_of_new_store(bucket, *settings):
    with bucket.open(*settings) as store:
        return bucket.signer(store)


@pytest.mark.parametrize("text", [
    "[default]\naws_access_key_id={}\naws_secret_access_key={}",
    "\ufeff[ default ] # me\r\n;\r\nAWS_Access_Key_Id : {} \r\naws_secret_access_key={}\r\n",
    "[other]\nbroken\n[default]\n  aws_access_key_id = '{}'\n  aws_secret_access_key = \"{}\"\n",
    "[default]\raws_access_key_id =\u00a0{} # mine\raws_secret_access_key = '{}' ; old\r"],
    ids=["clean", "windows", "indented and quoted", "commented"])
def test_a_credentials_file_signs_as_people_save_it(s3, aws, monkeypatch, text):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    (aws / "credentials").write_text(text.format(ACCESS_KEY, SECRET_KEY), encoding="utf-8")
    with Store("s3://data/image") as store:
        store.check([(0, 10)])


def test_sources_rank_as_in_the_aws_tools(bucket, aws, monkeypatch):
    (aws / "config").write_text(keys("CONFIG") + keys("WORK", "profile work"))
    assert signer_of_new_store(bucket) == "CONFIG"
    (aws / "credentials").write_text(keys("FILE"))
    assert signer_of_new_store(bucket) == "FILE"
    monkeypatch.setenv("AWS_PROFILE", "work")
    assert signer_of_new_store(bucket) == "WORK"
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "ENVIRONMENT")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
    assert signer_of_new_store(bucket) == "ENVIRONMENT"
    assert signer_of_new_store(bucket, "s3_profile=default") == "FILE"


def test_a_home_that_is_closed_to_us_has_no_profile(bucket, aws):
    shutil.copy(SOURCE_DIR / "tests/data/format1.sqfs", bucket.folder)
    unprivileged = [tool("setpriv"), "--bounding-set=-all"] if os.geteuid() == 0 else []
    command = [*unprivileged, STRIDEFS, "info", "s3://data/format1.sqfs"]
    (aws / "config").touch(0)
    assert b"config: Permission denied" in subprocess.run(command, capture_output=True).stderr
    aws.chmod(0)
    subprocess.run(command, check=True)


def test_a_long_session_token_is_sent_whole_and_signed(bucket, aws):
    (aws / "config").write_text(keys("KEY") + f"aws_session_token = {TOKEN}\nregion = mars-1\n")
    bucket.open().close()
    headers = bucket.requests[0].headers
    assert headers["x-amz-security-token"] == TOKEN
    assert "x-amz-security-token" in headers["authorization"]
    assert "/mars-1/s3/" in headers["authorization"]


def test_secrets_reach_neither_another_host_nor_a_message(bucket, aws):
    (aws / "config").write_text(keys("KEY") + f"aws_session_token = {TOKEN}\n")
    with Proxy(bucket.server_port) as other:
        bucket.fault = lambda request: reply(
            307, f"<Error><Code>TemporaryRedirect</Code><Message>{TOKEN}</Message>".encode(),
            Location=f"{other.url}/image")
        with pytest.raises(StoreError, match="another endpoint") as failure:
            bucket.open()
    assert other.requests == [] and "token" not in str(failure.value)


@pytest.mark.parametrize("config, settings, cause", [
    ("", ["s3_profile=absent"], "no profile 'absent'"),
    ("[default]\naws_access_key_id = KEY\n", [], "no secret access key"),
    ("[default]\nhunter2\n", [], "config:2: expected KEY = VALUE"),
    ("aws_access_key_id = hunter2\n", [], r"config:1: expected a \[section\]"),
    (keys("A") + keys("B"), [], "config:4: this section is given twice"),
    (keys("A") + "aws_access_key_id = B\n", [], "config:4: this key is given twice"),
    ("[default]\ncredential_process = keys\n  --as=hunter2\n", [], "config:3: the indent"),
    (keys("A") + "login_session = me\n", [], "login_session and other credentials"),
    ("[default]\ncredential_process = echo hunter2; exit 3\n", [], "failed with status 3"),
    ("[default]\ncredential_process = echo hunter2\n", [], "not JSON"),
    ("[default]\ncredential_process = exec sleep 60\n", ["patience=1"], "did not finish"),
    ("", ["s3_role=container"], "AWS_CONTAINER_CREDENTIALS_FULL_URI")])
def test_bad_credentials_fail_with_the_cause(bucket, aws, config, settings, cause):
    (aws / "config").write_text(config)
    with pytest.raises(StoreError, match=cause) as failure:
        bucket.open(*settings)
    assert "hunter2" not in str(failure.value) and bucket.requests == []


def test_a_credential_process_runs_again_before_its_keys_expire(bucket, aws):
    (aws / "config").write_text("[default]\ncredential_process = echo >> runs; cat 'the keys'\n")
    (aws / "the keys").write_text(document("FIRST", lifetime_s=3))
    with bucket.open(cwd=aws) as store:
        (aws / "the keys").write_text(document("SECOND"))
        wait_until(lambda: bucket.signer(store) == "SECOND")
        store.epoch()
    assert "FIRST" in bucket.requests[0].headers["authorization"]
    assert bucket.requests[-1].headers["x-amz-security-token"] == TOKEN
    assert (aws / "runs").read_text() == "\n\n"


def test_keys_that_are_refused_in_mid_run_are_reloaded(bucket, aws):
    (aws / "credentials").write_text(keys("OLD"))
    expired = reply(400, b"<Error><Code>ExpiredToken</Code></Error>")
    with bucket.open() as store:
        (aws / "credentials").write_text(keys("NEW"))
        bucket.fault = lambda request: (expired if "OLD" in request.headers["authorization"]
                                        else None)
        store.epoch()
        assert bucket.signer(store) == "NEW"


def test_a_reload_does_not_move_on_to_other_keys(bucket, aws):
    (aws / "credentials").write_text(keys("OURS"))
    (aws / "config").write_text(keys("OTHER"))
    with bucket.open("patience=2") as store:
        (aws / "credentials").write_text("")
        bucket.fault = lambda request: (reply(403) if "OURS" in request.headers["authorization"]
                                        else None)
        time.sleep(1)  # keys that were loaded a moment ago are not reloaded
        with pytest.raises(StoreError):
            bucket.signer(store)


@pytest.fixture
def metadata(bucket):
    """Both metadata services."""
    def answer(request):
        if (request.method, request.target) == ("PUT", "/latest/api/token"):
            return reply(200, b"session")
        if request.target == "/task" and request.headers.get("authorization") == "password":
            return reply(200, document("CONTAINER", token_name="Token").encode())
        if request.headers.get("x-aws-ec2-metadata-token") != "session":
            return reply(401)
        pages = {ROLES: "trainer\n", ROLES + "trainer": document("INSTANCE", token_name="Token")}
        return reply(200, pages[request.target].encode())

    with Proxy(bucket.server_port) as mock:
        mock.fault = answer
        yield mock


def test_an_instance_role(bucket, metadata):
    assert signer_of_new_store(bucket, "s3_role=instance",
                               f"s3_role_address={metadata.url}/") == "INSTANCE"
    assert bucket.requests[-1].headers["x-amz-security-token"] == TOKEN


def test_a_container_role(bucket, metadata, monkeypatch, tmp_path):
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{metadata.url}/task")
    with pytest.raises(StoreError, match="HTTP 401"):
        bucket.open("s3_role=container")
    monkeypatch.setenv("AWS_CONTAINER_AUTHORIZATION_TOKEN", "password")
    assert signer_of_new_store(bucket, "s3_role=container") == "CONTAINER"

    (tmp_path / "token").write_text("password\n")
    monkeypatch.setenv("AWS_CONTAINER_AUTHORIZATION_TOKEN", "outranked")
    monkeypatch.setenv("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", str(tmp_path / "token"))
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "/task")
    assert signer_of_new_store(bucket, "s3_role=container",
                               f"s3_role_address={metadata.url}") == "CONTAINER"


def test_no_metadata_service_is_asked_unless_wanted(bucket, metadata, monkeypatch):
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{metadata.url}/task")
    monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", metadata.url)
    bucket.open(f"s3_role_address={metadata.url}").close()
    assert metadata.requests == []
