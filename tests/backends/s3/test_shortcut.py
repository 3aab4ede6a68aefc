"""Requests that go past botocore's client are the ones that it would have sent."""

import io
import ssl
import threading
import time
from datetime import UTC, datetime, timedelta

import botocore.client
import botocore.httpsession
import botocore.session
import pytest
import trustme
from botocore.awsrequest import AWSResponse
from botocore.credentials import RefreshableCredentials
from urllib3 import HTTPResponse

from sessync.backends.base import MissingObjectError, Page
from sessync.backends.s3 import shortcut
from sessync.backends.s3.backend import S3Backend
from sessync.backends.s3.connections import Connections
from sessync.config import load_settings
from sessync.errors import AccessDeniedError, StoreUnavailableError
from tests.support.machine import NOWHERE
from tests.support.slow_link import SlowLink
from tests.support.wait import wait_until

EMPTY = b"<ListBucketResult><IsTruncated>false</IsTruncated></ListBucketResult>"
ODD = "a b+c%2F~d=e&f/ü"


class Wire:
    """Takes the place of both kinds of connection, so that nothing leaves the process."""

    def __init__(self):
        self.sent, self.replies = [], []

    def for_client(self, request):
        headers = {
            name.lower(): value.decode() if isinstance(value, bytes) else value
            for name, value in request.headers.items()
            if not name.lower().startswith("amz-sdk-")  # These count botocore's retries.
        }
        body = b"".join(iter(lambda: request.body.read(99), b"")) if request.body else b""
        status, text, headers = self._answer(request.method, request.url, headers, body)
        raw = HTTPResponse(io.BytesIO(text), preload_content=False)
        return AWSResponse(request.url, status, headers, raw)

    def for_shortcut(self, server, method, target, headers, body, _name):
        yield False
        url = f"{'https' if server.uses_tls else 'http'}://{server.host}{target}"
        return self._answer(method, url, headers, body or b"")[:2]

    def _answer(self, method, url, headers, body):
        self.sent.append((method, url, headers, body))
        usual = 200, EMPTY if "list-type" in url else b"", {}
        return self.replies.pop(0) if self.replies else usual


@pytest.fixture
def wire(monkeypatch):
    wire = Wire()
    monkeypatch.setattr(botocore.httpsession.URLLib3Session, "send", wire.for_client)
    monkeypatch.setattr(
        Connections, "send", lambda own, *rest: wire.for_shortcut(own.server, *rest)
    )
    monkeypatch.delenv("AWS_ENDPOINT_URL", raising=False)
    return wire


@pytest.fixture(params=["only variables", "a folder of settings"])
def _either_route(request, scratch_home):
    """With that folder, the route is learned from botocore."""
    if request.param == "a folder of settings":
        (scratch_home / ".aws").mkdir()


@pytest.fixture
def by_client(monkeypatch):
    """The operations that botocore's client has carried out."""
    made, call = [], botocore.client.BaseClient._make_api_call

    def noted(client, operation, params):
        made.append(operation)
        return call(client, operation, params)

    monkeypatch.setattr(botocore.client.BaseClient, "_make_api_call", noted)
    return made


def refusal(status, code, **headers):
    return status, f"<Error><Code>{code}</Code></Error>".encode(), headers


def opened(store="s3://bucket/p", **flags):
    backend = S3Backend(load_settings(store=store, **flags))
    backend.list("meta/")
    return backend


def comparable(sent):
    method, url, headers, body = sent
    address, _, query = url.replace(":443/", "/").partition("?")
    return method, address, sorted(query.split("&")), headers | {"host": ""}, body


@pytest.mark.parametrize(
    ("flags", "env", "is_plain"),
    [
        ({"region": "eu-west-1"}, {"AWS_SESSION_TOKEN": "token/+="}, True),
        ({}, {"AWS_DEFAULT_REGION": "us-east-1"}, True),
        ({"endpoint": "http://127.0.0.1:9000/below"}, {}, True),
        ({}, {"AWS_ENDPOINT_URL": "http://127.0.0.1:9000/", "AWS_REGION": "garage"}, True),
        ({"endpoint": "https://LOCALHOST:443", "region": "auto"}, {}, True),
        (
            {"endpoint": "https://[::1]:8443"},
            {"SESSYNC_CONFIG": "sse: aws:kms\nkms_key_id: k"},
            True,
        ),
        ({}, {}, False),
        ({"store": "s3://with.dots/p q", "region": "eu-west-1"}, {}, False),
        ({"region": "cn-north-1"}, {}, False),
        ({"region": "us-gov-west-1"}, {}, False),
        ({"endpoint": "https://s3.eu-west-1.amazonaws.com", "region": "eu-west-1"}, {}, False),
        ({"region": "us-east-2"}, {"AWS_USE_DUALSTACK_ENDPOINT": "true"}, False),
        ({"region": "us-east-2"}, {"AWS_SECURITY_TOKEN": "token"}, False),
    ],
)
@pytest.mark.parametrize(
    "call",
    [
        lambda backend: backend.put(ODD, b"data"),
        lambda backend: backend.put("empty", b""),
        lambda backend: backend.get(ODD),
        lambda backend: backend.list(ODD, after=f"{ODD}/", limit=7, shallow=True),
    ],
    ids=["put", "put-empty", "get", "list"],
)
def test_address_headers_and_signature_are_botocores(
    wire, by_client, monkeypatch, scratch_home, flags, env, is_plain, call
):
    for name, value in env.items():
        if name == "SESSYNC_CONFIG":
            (config := scratch_home / "config.yaml").write_text(value)
        monkeypatch.setenv(name, str(config) if name == "SESSYNC_CONFIG" else value)

    settings = load_settings(**{"store": "s3://bucket/p"} | flags)
    (scratch_home / ".aws").mkdir()
    call(S3Backend(settings))
    backend, moment = opened(**flags), wire.sent[0][2]["x-amz-date"]
    assert len(by_client) == 2  # The first call, and the listing that shows the way.
    with monkeypatch.context() as patch:
        patch.setattr(time, "gmtime", lambda: time.strptime(moment, "%Y%m%dT%H%M%SZ"))
        call(backend)
        assert len(by_client) == 2
        assert comparable(wire.sent[2]) == comparable(wire.sent[0])

        (scratch_home / ".aws").rmdir()
        call(S3Backend(settings))
    assert len(by_client) == (2 if is_plain else 3)
    if is_plain:
        assert comparable(wire.sent[3]) == comparable(wire.sent[0])


@pytest.mark.usefixtures("_either_route")
@pytest.mark.parametrize("provider", ["minio", "moto", "garage"])
def test_real_servers_accept_them(request, provider, open_s3, by_client, monkeypatch):
    bucket = request.getfixturevalue(provider).new_bucket()
    for name, value in bucket.env.items():
        monkeypatch.setenv(name, value)
    backend = open_s3(bucket)
    backend.list("meta/")
    by_client.clear()

    backend.put(ODD, b"data")
    assert backend.get(ODD) == b"data"
    assert backend.list("", shallow=True) == Page([ODD[:-1]], more=False)
    page = backend.list("a ")
    assert (page.names, page.size_of(ODD)) == ([ODD], 4)
    with pytest.raises(MissingObjectError):
        backend.get("missing")
    assert by_client == []


@pytest.fixture
def with_tls(bucket, tmp_path, monkeypatch):
    """Gives a link to MinIO whose certificate is for ``name``, from a trusted authority."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "authority.pem"))

    def link_for(name):
        authority.issue_cert(name).configure_cert(context)
        return SlowLink(bucket.server.port, tls=context)

    return link_for


@pytest.mark.usefixtures("_either_route")
def test_they_work_over_tls(bucket, open_s3, with_tls, by_client):
    data = bytes(range(256)) * 4000
    with with_tls("127.0.0.1") as link:
        backend = open_s3(bucket, endpoint=link.url)
        backend.list("meta/")
        by_client.clear()
        backend.put("a", data)
        assert (backend.get("a"), backend.list("").names, by_client) == (data, ["a"], [])


@pytest.mark.parametrize("fault", ["another name", "another authority"])
def test_a_server_that_is_not_vouched_for_gets_nothing(
    bucket, open_s3, with_tls, monkeypatch, fault
):
    if fault == "another authority":
        monkeypatch.delenv("AWS_CA_BUNDLE")
    with with_tls("localhost" if fault == "another name" else "127.0.0.1") as link:
        with pytest.raises(StoreUnavailableError, match="AWS_CA_BUNDLE"):
            open_s3(bucket, endpoint=link.url).put("a", b"data")
        assert not link.requests


def test_an_authority_that_is_taken_out_of_the_bundle_is_trusted_no_more(
    bucket, open_s3, with_tls, tmp_path
):
    with with_tls("127.0.0.1") as link:
        open_s3(bucket, endpoint=link.url).put("a", b"data")
        trustme.CA().cert_pem.write_to_path(tmp_path / "authority.pem")
        with pytest.raises(StoreUnavailableError, match="AWS_CA_BUNDLE"):
            open_s3(bucket, endpoint=link.url).put("b", b"data")


def test_credentials_are_renewed_in_a_thread_that_can_be_given_up(wire, monkeypatch):
    renewed_in = []

    def soon_expiring():
        renewed_in.append(threading.current_thread().name)
        expiry = (datetime.now(UTC) + timedelta(minutes=12)).isoformat()
        return {"access_key": "a", "secret_key": "b", "token": "c", "expiry_time": expiry}

    keys = RefreshableCredentials.create_from_metadata(soon_expiring(), soon_expiring, "test")
    monkeypatch.setattr(botocore.session.Session, "get_credentials", lambda _: keys)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    backend = opened()
    renewed_in.clear()

    backend.put("a", b"data")

    assert renewed_in == ["sessync-s3-request"]


@pytest.mark.usefixtures("_either_route")
def test_nothing_goes_past_a_proxy(bucket, open_s3, monkeypatch):
    with SlowLink(bucket.server.port) as proxy, SlowLink(bucket.server.port) as direct:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)  # MinIO itself takes a proxy's requests.
        backend = open_s3(bucket, endpoint=direct.url)
        backend.list("meta/")
        backend.put("a", b"data")
        assert backend.get("a") == b"data"
        assert (proxy.requests.total(), direct.requests.total()) == (3, 0)


def test_a_dead_proxy_is_named_by_its_variable(bucket, open_s3, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", NOWHERE)
    with pytest.raises(StoreUnavailableError, match="Check HTTP_PROXY"):
        open_s3(bucket).list("meta/")


def test_a_connection_that_the_server_has_closed_is_not_used(bucket, open_s3, by_client):
    with SlowLink(bucket.server.port) as link:
        backend = open_s3(bucket, endpoint=link.url)
        backend.put("a", b"data")
        link.cut()
        wait_until(lambda: not link.open_connections)
        by_client.clear()
        assert (backend.get("a"), by_client) == (b"data", [])


def test_a_command_with_only_variables_does_without_botocore(machines, bucket):
    done = machines(store=bucket).sessync("list", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "s3.shortcut" in done.stderr
    assert "botocore" not in done.stderr


@pytest.mark.parametrize(
    "failure", [refusal(503, "SlowDown"), refusal(200, "InternalError"), refusal(400, "Odd")]
)
def test_after_a_failure_the_client_sends_everything(wire, by_client, failure):
    backend = opened()
    wire.replies = [failure]
    backend.put("a", b"data")
    backend.put("b", b"more")
    assert [body for *_, body in wire.sent[1:]] == [b"data", b"data", b"more"]
    assert by_client == ["ListObjectsV2", "PutObject", "PutObject"]


def test_a_refusal_is_explained_as_the_clients_are(wire):
    backend = opened()
    wire.replies = [refusal(403, "AccessDenied")] * 2
    with pytest.raises(AccessDeniedError, match="s3:GetObject"):
        backend.get("a")


@pytest.mark.parametrize("has_folder", [True, False])
def test_they_go_to_the_region_that_the_bucket_is_in(
    wire, by_client, scratch_home, monkeypatch, has_folder
):
    monkeypatch.setattr(shortcut, "_REST_SECONDS", 0)
    moved = refusal(301, "PermanentRedirect", **{"x-amz-bucket-region": "eu-north-1"})
    wire.replies = [moved] if has_folder else [moved, moved]
    if has_folder:
        (scratch_home / ".aws").mkdir()
    opened(region="us-west-2").put("a", b"data")
    _, url, headers, _ = wire.sent[-1]
    assert url == "https://bucket.s3.eu-north-1.amazonaws.com/p/a"
    assert "/eu-north-1/s3/aws4_request," in headers["authorization"]
    assert by_client == ["ListObjectsV2"]


@pytest.mark.parametrize("failure", [refusal(200, "InternalError"), (200, EMPTY[:-9], {})])
@pytest.mark.parametrize("is_first", [True, False])
def test_a_listing_that_fails_after_its_status_is_asked_for_again(
    wire, by_client, failure, is_first
):
    backend = S3Backend(load_settings(store="s3://bucket/p")) if is_first else opened()
    wire.replies = [failure]
    assert backend.list("") == Page([], more=False)
    backend.put("a", b"")
    assert is_first or by_client[-1] == "PutObject"
