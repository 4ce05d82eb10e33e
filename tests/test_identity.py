"""Signing as whoever botocore would sign as. STS and SSO are local mocks."""

import collections
import hashlib
import http.server
import json
import os
import random
import re
import shutil
import subprocess
import threading
import time
import urllib.parse

import botocore.auth
import botocore.awsrequest
import botocore.credentials
import botocore.exceptions
import botocore.loaders
import botocore.session
import pytest

from stores import FRESH, Store, StoreError
from support import need, stridefs, wait_until

ROLE = "arn:aws:iam::000000000000:role/"
DEBIAN_AWS = "/usr/bin/aws"


def in_seconds(count):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + count))


class Services(http.server.BaseHTTPRequestHandler):
    """A store of one byte, STS and SSO. The keys that they issue tell what was asked for."""

    def log_message(self, *arguments):
        pass

    def send(self, status, body, **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body.encode())

    def do_GET(self):
        if self.path.startswith("/federation/credentials"):
            return self.send(200, json.dumps({"roleCredentials": {
                "accessKeyId": "SSO", "secretAccessKey": "secret", "expiration": 4e12,
                "sessionToken": self.headers["x-amz-sso_bearer_token"]}}))
        self.server.reads.append(self.headers)
        self.send(206, "x", Content_Range="bytes 0-0/1", ETag='"1"')

    def do_POST(self):
        form = dict(urllib.parse.parse_qsl(
            self.rfile.read(int(self.headers["Content-Length"])).decode()))
        self.server.forms.append(form)
        if self.server.refusals:
            status, code = self.server.refusals.pop(0)
            return self.send(status, f"<ErrorResponse><Error><Code>{code}</Code></Error>"
                                     "</ErrorResponse>")
        action, role = form["Action"], form["RoleArn"].removeprefix(ROLE)
        proof = form.get("WebIdentityToken") or access_key(self.headers)
        session = re.sub("^(botocore|stridefs).*", "unnamed", form["RoleSessionName"])
        self.send(200, f"""<{action}Response><{action}Result><Credentials>
            <AccessKeyId>{role}</AccessKeyId><SecretAccessKey>secret/+{role}</SecretAccessKey>
            <SessionToken>{session}/{proof.strip()}</SessionToken>
            <Expiration>{in_seconds(self.server.lifetime_s)}</Expiration>
            </Credentials></{action}Result></{action}Response>""")


def access_key(headers):
    return re.search("Credential=([^/]*)", headers["Authorization"])[1]


def is_signed_by(keys, headers):
    """Botocore signs the request again."""
    if not keys or "Authorization" not in headers:
        return not keys and "Authorization" not in headers
    names = re.search("SignedHeaders=([^,]*)", headers["Authorization"])[1].split(";")
    request = botocore.awsrequest.AWSRequest("GET", f"http://{headers['Host']}/data/image",
                                             {name: headers[name] for name in names})
    request.context["timestamp"] = headers["x-amz-date"]
    signer = botocore.auth.S3SigV4Auth(keys, "s3", "us-east-1")
    signature = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)),
                                 request)
    return (headers["Authorization"].endswith(signature) and access_key(headers) == keys.access_key
            and headers["x-amz-security-token"] == (keys.token or None))


@pytest.fixture
def services(tmp_path, monkeypatch, no_personal_network_settings):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Services) as server:
        server.reads, server.forms, server.refusals, server.lifetime_s = [], [], [], 3600
        server.url = f"http://127.0.0.1:{server.server_port}"
        # Older AWS tools take an endpoint only from their models. The proxy stops all else.
        write(tmp_path / "models/endpoints.json", json.dumps({"version": 3, "partitions": [{
            "partition": "aws", "regionRegex": ".*", "dnsSuffix": "", "regions": {}, "services": {},
            "defaults": {"hostname": server.url.removeprefix("http://"), "protocols": ["http"],
                         "signatureVersions": ["v4"]}}]}))
        for service in "sts/2011-06-15", "sso/2019-06-10":
            write(tmp_path / "models" / service / "endpoint-rule-set-1.json", json.dumps({
                "version": "1.0", "parameters": {}, "rules": [
                    {"type": "endpoint", "conditions": [], "endpoint": {"url": server.url}}]}))
        for name, value in dict(
                AWS_ENDPOINT_URL=server.url, AWS_DATA_PATH=tmp_path / "models",
                AWS_DEFAULT_REGION="us-east-1", AWS_EC2_METADATA_DISABLED="true",
                AWS_STS_REGIONAL_ENDPOINTS="regional",
                http_proxy="http://127.0.0.1:1", https_proxy="http://127.0.0.1:1",
                no_proxy="127.0.0.1", PATH=tmp_path / "bin").items():
            monkeypatch.setenv(name, str(value))
        monkeypatch.chdir(tmp_path)
        (tmp_path / "bin").mkdir()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o700)


def first_read(services, *settings):
    services.reads.clear()
    Store("s3://data/image", *settings).close()
    return services.reads[0]


def printer(key):
    keys = json.dumps({"Version": 1, "AccessKeyId": key, "SecretAccessKey": "secret"})
    return f"#!/bin/sh\n/bin/cat <<END\n{keys}\nEND\n"


def some_of(rng, chances):
    return {key: value for chance, group in chances if rng.random() < chance
            for key, value in group.items()}


def random_section(rng, title, place):
    pairs = list(some_of(rng, [
        (.4, {"aws_access_key_id": f"key-{place}", "aws_secret_access_key": f"s #;{place}"}),
        (.03, {"aws_access_key_id": rng.choice([f"half-{place}", ""])}),
        (.05, {"aws_secret_access_key": f"stray-{place}"}),
        (.3, {"aws_session_token": f"token-{place}=="}),
        (.1, {"aws_security_token": f"old-token-{place}"}),
        (.15, {"credential_process": rng.choice(
            ['"my tools/keys"', f"'my tools/keys' \"{place} #1\"", f"my\\ tools/keys {place}"])}),
        (.1, {"role_arn": ROLE + place, "source_profile": "base"}),
        (.06, {"role_arn": ROLE + place, "source_profile": "base",
               "web_identity_token_file": "profile.jwt"}),
        (.03, {"web_identity_token_file": rng.choice(["profile.jwt", "absent"])}),
        (.2, {"role_session_name": f"session-{place}"}),
        (.06, {"sso_start_url": "http://127.0.0.1:1", "sso_region": "us-east-1",
               "sso_account_id": "0", "sso_role_name": place}),
        (.2, {"s3": "\n    aws_access_key_id = nested\n    role_arn = nested"}),
    ]).items())
    rng.shuffle(pairs)
    indent, equals = rng.choice(["", "", "  "]), rng.choice([" = ", "=", ": "])
    return f"[{title}]\n" + "".join(
        f"{indent}{rng.choice([key, key.upper()])}{equals}{value}\n" for key, value in pairs)


def random_file(rng, name, titles):
    sections = [random_section(rng, title, f"{name}{number}")
                for number, (chance, title) in enumerate(titles) if rng.random() < chance]
    rng.shuffle(sections)
    return "; a comment\n".join(sections).replace("\n", rng.choice(["\n", "\n\n", "\r\n"]))


def random_setup(rng):
    """Files, environment, and a profile that is chosen explicitly."""
    files = {
        ".aws/config": "[profile base]\naws_access_key_id=base\naws_secret_access_key=s\n"
        + random_file(rng, "config", [(.7, "default"), (.15, "profile default"), (.2, "work"),
                                      (.8, rng.choice(["profile work", "profile  'work'"]))]),
        ".aws/credentials": random_file(rng, "credentials", [
            (.5, "default"), (.5, "work"), (.2, "profile work"), (.1, "DEFAULT"), (.1, "Work")]),
        "other": random_file(rng, "other", [(.8, "default"), (.8, "work")]),
        ".boto": random_file(rng, "boto", [(.5, "Credentials")])}
    environment = some_of(rng, [
        (.15, {"AWS_ACCESS_KEY_ID": "key-environment", "AWS_SECRET_ACCESS_KEY": "secret"}),
        (.06, {"AWS_ACCESS_KEY_ID": rng.choice(["half", ""])}),
        (.05, {"AWS_SECRET_ACCESS_KEY": "stray"}),
        (.3, {"AWS_SESSION_TOKEN": "token-environment"}),
        (.2, {"AWS_SECURITY_TOKEN": rng.choice(["old-token", ""])}),
        (.15, {"AWS_WEB_IDENTITY_TOKEN_FILE": "pod.jwt", "AWS_ROLE_ARN": ROLE + "pod"}),
        (.08, {"AWS_WEB_IDENTITY_TOKEN_FILE": rng.choice(["pod.jwt", ""])}),
        (.05, {"AWS_ROLE_ARN": ROLE + "stray"}),
        (.3, {"AWS_ROLE_SESSION_NAME": "me+you@pod"}),
        (.4, {rng.choice(["AWS_PROFILE", "AWS_DEFAULT_PROFILE"]): "work"}),
        (.1, {"AWS_SHARED_CREDENTIALS_FILE": rng.choice(["other", "~/other", "absent"])})])
    # Botocore refuses to be told "default" where there is no such profile. We do not.
    default = "default" if "default]" in files[".aws/config"] else None
    return files, environment, rng.choice([None, None, None, "work", default])


def ask_botocore(profile, loader):
    """Gives the source and its keys. For a role or SSO they are those of the stand-in for aws."""
    session = botocore.session.Session(profile=profile)
    session.register_component("data_loader", loader)
    try:
        found = session.get_credentials()
        if found and found.method in ("assume-role", "sso"):
            return found.method, botocore.credentials.Credentials(
                f"--profile={session.profile or 'default'}", "secret")
        keys = found and found.get_frozen_credentials()
        return ("error", None) if keys and not keys.access_key else (found and found.method, keys)
    except (botocore.exceptions.BotoCoreError, FileNotFoundError):
        return "error", None


def test_random_setups_sign_as_botocore_does(services, tmp_path, monkeypatch):
    write(tmp_path / "bin/aws", printer("$5"))
    write(tmp_path / "my tools/keys", printer("process-$1"))
    write(tmp_path / "pod.jwt", "pod.a+b/c=\n")
    write(tmp_path / "profile.jwt", "profile" * 500)
    loader = botocore.loaders.create_loader(os.environ["AWS_DATA_PATH"])
    sources = collections.Counter()
    for seed in range(int(os.environ.get("IDENTITY_SETUPS", 120))):
        files, environment, profile = random_setup(random.Random(seed))
        with monkeypatch.context() as patch:
            for name, text in files.items():
                write(tmp_path / name, text)
            for name, value in environment.items():
                patch.setenv(name, value)
            source, keys = ask_botocore(profile, loader)
            sources[source] += 1
            try:
                headers = first_read(services, f"s3_profile={profile or ''}")
                assert source != "error" and is_signed_by(keys, headers), (
                    seed, source, keys, headers["Authorization"])
            except StoreError as error:
                assert source == "error" and services.reads == [], (seed, source, error)
    assert len(sources) == 10, "eight sources, none, and an error"


@pytest.fixture
def pod(services, tmp_path, monkeypatch):
    """As EKS sets up a pod, with someone else's keys in reach."""
    write(tmp_path / "token", "first")
    write(tmp_path / ".aws/credentials", "[default]\naws_access_key_id=a\naws_secret_access_key=b")
    monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", "token")
    monkeypatch.setenv("AWS_ROLE_ARN", ROLE + "pod")


def test_a_rotated_web_identity_token_is_exchanged_before_the_keys_expire(services, pod, tmp_path):
    def token_in_use():
        store.check([(0, 1)], FRESH, b"x")
        return services.reads[-1]["x-amz-security-token"]

    services.lifetime_s = 2
    with Store("s3://data/image") as store:
        assert services.reads[0]["x-amz-security-token"] == "unnamed/first"
        write(tmp_path / "token", "second")
        wait_until(lambda: token_in_use() == "unnamed/second")


def test_a_mount_in_the_background_shows_what_the_aws_command_says(services, tmp_path):
    write(tmp_path / ".aws/config", "[default]\nsso_session = work\n")
    write(tmp_path / "bin/aws", "#!/bin/sh\necho Token has expired >&2; exit 253")
    (tmp_path / "mount").mkdir()
    said = stridefs("mount", "s3://data/image", "mount", status=1).stderr
    assert "Token has expired" in said and "failed with status 253" in said


def test_a_busy_sts_is_asked_again_and_a_refusal_is_final(services, pod):
    services.refusals = [(400, "Throttling"), (503, "ServiceUnavailable")]
    assert access_key(first_read(services)) == "pod" and len(services.forms) == 3
    services.refusals = [(400, "InvalidIdentityToken")]
    with pytest.raises(StoreError, match="web identity: .*InvalidIdentityToken"):
        first_read(services)
    assert len(services.forms) == 4 and services.reads == []


def test_sts_may_have_an_endpoint_of_its_own(services, pod, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("AWS_ENDPOINT_URL_STS", services.url)
    assert access_key(first_read(services, f"s3_endpoint={services.url}")) == "pod"
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.delenv("AWS_ENDPOINT_URL_STS")
    write(tmp_path / ".aws/config", "[default]\nservices = own\nendpoint_url = http://127.0.0.1:1\n"
                                    f"[services own]\nsts =\n  endpoint_url = {services.url}\n")
    assert access_key(first_read(services, f"s3_endpoint={services.url}")) == "pod"


@pytest.fixture
def aws_command(services, tmp_path):
    need(shutil.which(DEBIAN_AWS), "awscli")
    (tmp_path / "bin/aws").symlink_to(DEBIAN_AWS)


def test_the_aws_command_assumes_a_role(services, aws_command, tmp_path):
    name = "it's;$(x)"
    write(tmp_path / ".aws/credentials", f"""[{name}]
        role_arn = {ROLE}trainer
        source_profile = {name}
        aws_access_key_id = base
        aws_secret_access_key = secret""")
    headers = first_read(services, f"s3_profile={name}")
    assert access_key(headers) == "trainer" and headers["x-amz-security-token"] == "unnamed/base"


def test_the_aws_command_gives_the_keys_of_sso(services, aws_command, tmp_path):
    write(tmp_path / ".aws/config", f"""[default]
        sso_start_url = {services.url}
        sso_region = us-east-1
        sso_account_id = 0
        sso_role_name = reader
        aws_access_key_id = old
        aws_secret_access_key = secret""")
    write(tmp_path / f".aws/sso/cache/{hashlib.sha1(services.url.encode()).hexdigest()}.json",
          json.dumps({"accessToken": "logged-in", "expiresAt": in_seconds(3600)}))
    headers = first_read(services)
    assert access_key(headers) == "SSO" and headers["x-amz-security-token"] == "logged-in"


def test_an_aws_command_that_cannot_log_in_finds_no_other_keys(services, aws_command, tmp_path):
    write(tmp_path / ".aws/config", "[default]\nlogin_session = me\n")
    write(tmp_path / ".boto", "[Credentials]\naws_access_key_id=a\naws_secret_access_key=b")
    with pytest.raises(StoreError, match="login_session .*export-credentials.*failed"):
        first_read(services)


@pytest.mark.parametrize("key, cause", [("role_arn", "role_arn"), ("sso_session", "SSO"),
                                        ("login_session", "login_session")])
def test_without_the_aws_command_the_error_names_what_needs_it(services, tmp_path, key, cause):
    write(tmp_path / ".aws/config", f"[default]\n{key} = x\n")
    with pytest.raises(StoreError, match=f"{cause} .*aws configure export-credentials.*not found"):
        first_read(services)
    assert services.reads == []


@pytest.mark.parametrize("environment, cause", [
    ({"AWS_PROFILE": "a", "AWS_DEFAULT_PROFILE": "b"}, "AWS_PROFILE and AWS_DEFAULT_PROFILE"),
    ({"AWS_CONFIG_FILE": "$HOME/config"}, "AWS_CONFIG_FILE: .*only ~/ is expanded"),
    ({"AWS_CREDENTIAL_FILE": "keys"}, "AWS_CREDENTIAL_FILE is not supported"),
    ({"AWS_WEB_IDENTITY_TOKEN_FILE": "token"}, "needs AWS_ROLE_ARN"),
    ({"AWS_WEB_IDENTITY_TOKEN_FILE": "absent", "AWS_ROLE_ARN": "x"}, "cannot open .*/absent")])
def test_an_environment_that_cannot_be_followed_is_named(services, monkeypatch, environment, cause):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(StoreError, match=cause):
        first_read(services)


def test_a_container_whose_keys_go_unused_is_told_so(services, monkeypatch):
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{services.url}/task")
    with Store("s3://data/image", stderr=subprocess.PIPE) as store:
        assert b"s3_role=container" in store.process.communicate()[1]
