"""Requests that go past botocore's client are the ones that it would have sent."""

import io
import time

import botocore.client
import botocore.httpsession
import pytest
from botocore.awsrequest import AWSResponse
from urllib3 import HTTPResponse

from sessync.backends.base import MissingObjectError, Page
from sessync.backends.s3.backend import S3Backend
from sessync.config import load_settings
from sessync.errors import AccessDeniedError

EMPTY = b"<ListBucketResult><IsTruncated>false</IsTruncated></ListBucketResult>"
ODD = "a b+c%2F~d=e&f/ü"


class Wire:
    """Takes the place of botocore's connections, so that nothing leaves the process."""

    def __init__(self):
        self.sent, self.replies = [], []

    def send(self, request):
        headers = {
            name.lower(): value.decode() if isinstance(value, bytes) else value
            for name, value in request.headers.items()
            if not name.lower().startswith("amz-sdk-")  # These count botocore's retries.
        }
        body = b"".join(iter(lambda: request.body.read(99), b"")) if request.body else b""
        self.sent.append((request.method, request.url, headers, body))
        usual = 200, EMPTY if "list-type" in request.url else b"", {}
        status, text, headers = self.replies.pop(0) if self.replies else usual
        raw = HTTPResponse(io.BytesIO(text), preload_content=False)
        return AWSResponse(request.url, status, headers, raw)


@pytest.fixture
def wire(monkeypatch):
    wire = Wire()
    monkeypatch.setattr(botocore.httpsession.URLLib3Session, "send", wire.send)
    monkeypatch.delenv("AWS_ENDPOINT_URL", raising=False)
    return wire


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
    ("flags", "env"),
    [
        ({"region": "eu-west-1"}, {"AWS_SESSION_TOKEN": "token/+="}),
        ({"store": "s3://with.dots/p q"}, {"AWS_USE_FIPS_ENDPOINT": "false"}),
        ({"region": "us-east-2"}, {"AWS_USE_DUALSTACK_ENDPOINT": "true"}),
        ({"endpoint": "http://127.0.0.1:9000/below"}, {}),
        ({"endpoint": "https://LOCALHOST:443", "region": "auto"}, {}),
        ({"endpoint": "https://[::1]:8443"}, {"SESSYNC_CONFIG": "sse: aws:kms\nkms_key_id: k"}),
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
    wire, by_client, monkeypatch, tmp_path, flags, env, call
):
    for name, value in env.items():
        if name == "SESSYNC_CONFIG":
            (config := tmp_path / "config.yaml").write_text(value)
        monkeypatch.setenv(name, str(config) if name == "SESSYNC_CONFIG" else value)

    call(S3Backend(load_settings(**{"store": "s3://bucket/p"} | flags)))
    backend, moment = opened(**flags), wire.sent[0][2]["x-amz-date"]
    monkeypatch.setattr(time, "gmtime", lambda: time.strptime(moment, "%Y%m%dT%H%M%SZ"))
    call(backend)

    assert len(by_client) == 2  # The first call, and the listing that shows the way.
    assert comparable(wire.sent[2]) == comparable(wire.sent[0])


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


def test_they_go_to_the_region_that_the_bucket_is_in(wire, by_client):
    wire.replies = [refusal(301, "PermanentRedirect", **{"x-amz-bucket-region": "eu-north-1"})]
    opened(region="us-west-2").put("a", b"data")
    _, url, headers, _ = wire.sent[-1]
    assert url == "https://bucket.s3.eu-north-1.amazonaws.com/p/a"
    assert "/eu-north-1/s3/aws4_request," in headers["authorization"]
    assert by_client == ["ListObjectsV2"]


@pytest.mark.parametrize("failure", [refusal(200, "InternalError"), (200, EMPTY[:-9], {})])
@pytest.mark.parametrize("is_first", [True, False])
def test_a_listing_that_fails_after_its_status_is_asked_for_again(wire, failure, is_first):
    backend = S3Backend(load_settings(store="s3://bucket/p")) if is_first else opened()
    wire.replies = [failure]
    assert backend.list("") == Page([], more=False)
