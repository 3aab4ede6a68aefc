"""The S3 backend against scripted replies, for what other providers and bad networks do."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from botocore.utils import JSONFileCache

from sessync.backends.base import MAX_OBJECT_BYTES, Page
from sessync.backends.s3.backend import S3Backend
from sessync.config import load_settings
from sessync.errors import AccessDeniedError, DamagedError, StoreUnavailableError


class Scripted(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.command, self.path, self.headers, body))
        status, text, headers = self.server.replies.pop(0)
        self.send_response_only(status)
        for name, value in {"Content-Length": len(text), "Connection": "close", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())

    do_GET = do_PUT = do_POST = do_DELETE = answer  # noqa: N815


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.seen, server.replies = [], []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def backend(server, scratch_home):
    """With this folder, botocore sends every request up to the first listing."""
    (scratch_home / ".aws").mkdir()
    endpoint = f"http://127.0.0.1:{server.server_port}"
    return S3Backend(load_settings(store="s3://bucket/p", endpoint=endpoint))


def ok(text="", **headers):
    return 200, text, {name.replace("_", "-"): value for name, value in headers.items()}


def refusal(status, code, message=""):
    return status, f"<Error><Code>{code}</Code><Message>{message}</Message></Error>", {}


def listing(inner, more="false"):
    return ok(f"<ListBucketResult><IsTruncated>{more}</IsTruncated>{inner}</ListBucketResult>")


def test_a_put_is_one_plain_request(server, backend):
    server.replies = [ok()]
    backend.put("a", b"data")
    [(_, path, headers, body)] = server.seen
    assert (path, body) == ("/bucket/p/a", b"data")
    assert not [name for name in headers if name == "Expect" or "checksum" in name.lower()]


def test_a_long_first_upload_is_preceded_by_a_quick_request(server, backend):
    server.replies = [listing(""), ok(), ok()]
    backend.put("a", bytes(100_000))
    backend.put("b", bytes(100_000))
    assert [verb for verb, *_ in server.seen] == ["GET", "PUT", "PUT"]


def test_time_is_the_servers(server, backend):
    server.replies = [ok(Date="Sun, 09 Sep 2001 01:46:40 GMT"), ok(Date="nonsense"), ok()]
    for _ in range(3):
        backend.put("a", b"")
        assert 1e9 <= backend.now() < 1e9 + 60


def test_a_cut_reply_is_tried_again_and_is_never_damage(server, backend):
    cut = ok("ha", Content_Length=4)
    server.replies = [cut, ok("half"), cut, cut]
    assert backend.get("a") == b"half"
    with pytest.raises(StoreUnavailableError, match="cut short"):
        backend.get("a")


@pytest.mark.parametrize(
    "cut", [ok("ha", Content_Length=4), ok("4\r\nha", Transfer_Encoding="chunked")]
)
def test_a_cut_reply_to_the_shortcut_is_not_taken_for_whole(server, backend, cut):
    server.replies = [listing(""), cut, ok("half")]
    backend.list("")
    assert backend.get("a") == b"half"


@pytest.mark.parametrize("is_first", [True, False])
def test_an_oversized_object_is_refused_unread(server, backend, is_first):
    server.replies = [*[listing("")] * (not is_first), ok(Content_Length=MAX_OBJECT_BYTES + 1)]
    if not is_first:
        backend.list("")
    with pytest.raises(DamagedError, match="big"):
        backend.get("big")


def test_an_empty_page_does_not_end_a_listing(server, backend):
    server.replies = [
        listing("<NextContinuationToken>next</NextContinuationToken>", more="true"),
        listing("<Contents><Key>p/a</Key></Contents>"),
    ]
    assert backend.list("") == Page(["a"], more=False)
    assert "continuation-token=next" in server.seen[1][1]


def test_a_web_page_is_not_an_empty_store(server, backend):
    server.replies = [ok("<html><body>Sign in</body></html>")]
    with pytest.raises(StoreUnavailableError, match="--endpoint"):
        backend.list("")


def test_deletes_go_a_thousand_to_a_request(server, backend):
    server.replies = [ok("<DeleteResult/>")] * 2
    backend.delete([str(n) for n in range(1001)])
    assert [body.count(b"<Key>") for *_, body in server.seen] == [1000, 1]


def test_one_failed_key_fails_a_delete(server, backend):
    error = "<Error><Key>p/a</Key><Code>InternalError</Code></Error>"
    server.replies = [ok(f"<DeleteResult>{error}</DeleteResult>")]
    with pytest.raises(StoreUnavailableError, match="InternalError"):
        backend.delete(["a", "b"])


@pytest.mark.parametrize("no", [refusal(501, "NotImplemented"), refusal(400, "MissingContentMD5")])
def test_deletes_go_singly_where_batches_are_rejected(server, backend, no):
    server.replies = [no, ok(), refusal(404, "NoSuchKey"), ok()]
    backend.delete(["a", "b"])
    backend.delete(["c"])
    assert [verb for verb, *_ in server.seen] == ["POST", "DELETE", "DELETE", "DELETE"]


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (refusal(400, "ExpiredToken"), "Renew them"),
        (refusal(403, "RequestTimeTooSkewed"), "Set the clock"),
        (refusal(500, "InternalError"), "Try again later"),
        ((403, "<html>Blocked by proxy</html>", {}), "--endpoint"),
        ((404, "", {}), "--endpoint"),
        (refusal(400, "KMS.DisabledException", "key/1 is disabled."), "is disabled.*KMS key"),
        ((413, "<html>nginx</html>", {}), "take 32 MiB"),
        (refusal(403, "InvalidObjectState"), "lifecycle rule"),
        (refusal(400, "Odd", "two\nlines\x7f" + " long" * 500), "Odd: two lines long"),
    ],
)
def test_a_refusal_is_short_and_is_neither_denial_nor_absence(server, backend, reply, words):
    server.replies = [reply] * 3
    with pytest.raises(StoreUnavailableError, match=words) as caught:
        backend.get("a")
    assert caught.type is not AccessDeniedError
    assert len(str(caught.value)) < 300


def test_a_put_carries_the_checksum_that_object_lock_demands(server, backend):
    server.replies = [ok()]
    backend.put("a", b"data")
    assert server.seen[0][2]["Content-MD5"] == "jXd/OF09/siBXSD3SWAm3A=="


def test_too_many_requests_is_retried_with_the_whole_body(server, backend):
    server.replies = [(429, "", {}), refusal(429, "TooManyRequests"), ok()]
    backend.put("a", b"data")
    assert [body for *_, body in server.seen] == [b"data"] * 3


KMS_DENIAL = (
    "User: arn:aws:sts::111122223333:assumed-role/AWSReservedSSO_Developer_0123456789abcdef/"
    "dev@example.com is not authorized to perform: {} on resource: arn:aws:kms:eu-west-1:"
    "111122223333:key/1234abcd-12ab-34cd-56ef-1234567890ab "
    "because no identity-based policy allows it"
)


def test_a_denial_by_kms_is_quoted_and_not_blamed_on_s3(server, backend):
    calls = {"kms:GenerateDataKey": lambda name: backend.put(name, b""), "kms:Decrypt": backend.get}
    for needed, call in calls.items():
        server.replies = [refusal(403, "AccessDenied", KMS_DENIAL.format(needed))]
        with pytest.raises(AccessDeniedError, match=f"Allow these credentials {needed}") as caught:
            call("a")
        assert KMS_DENIAL.format(needed) in str(caught.value)
        assert "Object" not in str(caught.value)


def keys(*names):
    return "".join(f"<Contents><Key>p/{name}</Key></Contents>" for name in names)


def test_a_page_in_no_order_is_refused_unless_it_is_the_whole_listing(server, backend):
    server.replies = [listing(keys("b", "a")), listing(keys("c", "a"), more="true")]
    assert backend.list("").names == ["a", "b"]
    with pytest.raises(StoreUnavailableError, match="in order"):
        backend.list("")


@pytest.mark.parametrize("token", ["", "<NextContinuationToken>same</NextContinuationToken>"])
def test_a_listing_that_never_gets_further_is_refused(server, backend, token):
    server.replies = [listing(keys("a") + token, more="true")] * 2
    with pytest.raises(StoreUnavailableError, match="page after page"):
        backend.list("", after="a")


def test_a_directory_bucket_is_refused_by_its_name(server):
    endpoint = f"http://127.0.0.1:{server.server_port}"
    backend = S3Backend(load_settings(store="s3://fast--use1-az4--x-s3", endpoint=endpoint))
    with pytest.raises(StoreUnavailableError, match="general purpose bucket"):
        backend.list("")
    assert server.seen == []


def test_a_sign_in_by_aws_login_is_used(server, backend, scratch_home, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    aws, session = scratch_home / ".aws", "arn:aws:iam::111122223333:user/me"
    (aws / "config").write_text(f"[default]\nlogin_session = {session}\n")
    with pytest.raises(StoreUnavailableError, match="Run `aws login`"):
        backend.put("a", b"")

    token = {"accessKeyId": "signed-in", "secretAccessKey": "s", "sessionToken": "t"}
    token |= {"accountId": "111122223333", "expiresAt": "2999-01-01T00:00:00Z"}
    cached = {"accessToken": token, "refreshToken": "r", "dpopKey": "k", "clientId": "c"}
    JSONFileCache(aws / "login/cache")[hashlib.sha256(session.encode()).hexdigest()] = cached
    server.replies = [ok()]
    backend.put("a", b"")
    assert "Credential=signed-in/" in server.seen[0][2]["Authorization"]
