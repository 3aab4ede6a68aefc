"""The S3 backend against MinIO. Replies that MinIO won't give are in test_replies.py."""

import dataclasses
import socket

import pytest

from sessync.backends.base import MissingObjectError, list_all
from sessync.backends.probe import probe
from sessync.backends.s3 import backend as s3
from sessync.config import load_settings
from sessync.errors import AccessDeniedError, StoreUnavailableError
from tests.support.minio import KMS_KEY_ID
from tests.support.s3 import ACCESS_KEY, SECRET_KEY, Bucket, free_port
from tests.support.slow_link import SlowLink


def assert_unavailable(backend, words):
    for call in (backend.list, backend.get, lambda name: backend.put(name, b"x")):
        with pytest.raises(StoreUnavailableError, match=words) as caught:
            call("s/a")
        assert not isinstance(caught.value, AccessDeniedError)
        assert len(str(caught.value)) < 300


def policy(bucket, *actions):
    arn = f"arn:aws:s3:::{bucket.name}"
    under_prefix = {"StringLike": {"s3:prefix": bucket.key("*")}}
    statements = [
        {"Action": actions, "Resource": f"{arn}/{bucket.key('*')}"},
        {"Action": "s3:ListBucket", "Resource": arn, "Condition": under_prefix},
    ]
    return {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", **s} for s in statements]}


@pytest.fixture
def aws_dir(scratch_home, monkeypatch):
    """Credentials come from here, not from variables."""
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    (scratch_home / ".aws").mkdir()
    return scratch_home / ".aws"


def test_a_missing_bucket_is_not_a_missing_object(bucket, open_s3):
    assert_unavailable(open_s3(bucket, store="s3://absent/p"), "absent does not exist.*Create it")


@pytest.mark.parametrize("variable", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
def test_wrong_credentials_name_the_remedy(bucket, open_s3, monkeypatch, variable):
    monkeypatch.setenv(variable, "wrong")
    assert_unavailable(open_s3(bucket), "rejected the credentials.*--profile")


def test_no_credentials_name_the_remedy(bucket, open_s3, aws_dir):
    assert_unavailable(open_s3(bucket), "Set AWS_ACCESS_KEY_ID")


def test_a_bad_profile_is_named(bucket, open_s3):
    assert_unavailable(open_s3(bucket, profile="typo"), "no AWS profile 'typo'")


@pytest.mark.parametrize(
    "text",
    [
        "not ini",
        "[default]\ncredential_process = /absent",
        "[default]\ncredential_process = echo x",
    ],
)
def test_a_broken_aws_config_is_explained(bucket, open_s3, aws_dir, text):
    (aws_dir / "config").write_text(text)
    with pytest.raises(StoreUnavailableError, match=r"~/\.aws"):
        open_s3(bucket).list("")


def test_renewed_credentials_are_picked_up(bucket, open_s3, aws_dir):
    text = f"[work]\naws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = "
    (aws_dir / "credentials").write_text(text + "stale")
    backend = open_s3(bucket, profile="work")
    with pytest.raises(StoreUnavailableError):
        backend.put("a", b"x")
    (aws_dir / "credentials").write_text(text + SECRET_KEY)
    backend.put("a", b"x")
    assert bucket.read("a") == b"x"


def test_a_refused_connection_names_the_endpoint(bucket, open_s3):
    endpoint = f"http://127.0.0.1:{free_port()}"
    with pytest.raises(StoreUnavailableError, match=f"{endpoint}.*--endpoint"):
        open_s3(bucket, endpoint=endpoint).list("")


def test_a_silent_endpoint_is_given_up_on(bucket, open_s3, monkeypatch):
    monkeypatch.setattr(s3, "FIRST_REPLY_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        backend = open_s3(bucket, endpoint=f"http://127.0.0.1:{silent.getsockname()[1]}")
        assert_unavailable(backend, "did not answer in time")


def test_a_lost_reply_to_a_put_is_retried(bucket, open_s3):
    with SlowLink(bucket.server.port) as link:
        link.lose_put_replies = 1
        open_s3(bucket, endpoint=link.url).put("a", b"x")
    assert (link.requests, bucket.names()) == ({"PUT": 2}, ["a"])


def test_a_policy_limited_to_the_prefix_is_enough(bucket, open_s3, monkeypatch):
    allowed = policy(bucket, "s3:GetObject", "s3:PutObject", "s3:DeleteObject")
    for name, value in bucket.server.add_user(allowed).items():
        monkeypatch.setenv(name, value)
    backend = open_s3(bucket)
    backend.put("s/a", bytes(100_000))
    assert list_all(backend, "") == ["s/a"]
    backend.delete(["s/a"])
    with pytest.raises(MissingObjectError):
        backend.get("s/a")
    with pytest.raises(AccessDeniedError, match="s3:ListBucket"):
        open_s3(bucket, store=f"s3://{bucket.name}/elsewhere").list("")


def test_a_reader_is_denied_writes_and_deletes(bucket, open_s3, monkeypatch):
    bucket.write("a", b"x")
    for name, value in bucket.server.add_user(policy(bucket, "s3:GetObject")).items():
        monkeypatch.setenv(name, value)
    backend = open_s3(bucket)
    with pytest.raises(AccessDeniedError, match="s3:PutObject"):
        backend.put("b", b"")
    with pytest.raises(AccessDeniedError, match="s3:DeleteObject"):
        backend.delete(["a"])
    assert backend.get("a") == b"x"


def test_server_side_encryption_is_asked_for(bucket):
    settings = load_settings(store=bucket.url, endpoint=bucket.server.url)
    s3.S3Backend(dataclasses.replace(settings, sse="aws:kms", kms_key_id=KMS_KEY_ID)).put("a", b"x")
    head = bucket.client.head_object(Bucket=bucket.name, Key=bucket.key("a"))
    assert head["ServerSideEncryption"] == "aws:kms"
    assert head["SSEKMSKeyId"].endswith(KMS_KEY_ID)


def test_a_bucket_with_a_default_retention_works(minio, open_s3):
    bucket = Bucket(minio, "locked", "p")
    minio.client.create_bucket(Bucket=bucket.name, ObjectLockEnabledForBucket=True)
    rule = {"DefaultRetention": {"Mode": "GOVERNANCE", "Days": 1}}
    lock = {"ObjectLockEnabled": "Enabled", "Rule": rule}
    minio.client.put_object_lock_configuration(Bucket=bucket.name, ObjectLockConfiguration=lock)
    assert probe(open_s3(bucket))
    assert bucket.names() == []


def test_a_consoles_folder_marker_is_not_an_object(moto, open_s3):
    bucket = moto.new_bucket()
    for name in ("", "s/", "s/a"):
        bucket.write(name, b"")
    assert open_s3(bucket).list("", limit=1).names == ["s/a"]
