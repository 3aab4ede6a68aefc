"""Send the common requests past botocore's client, which spends 2 ms of CPU on each.

The client's own listings show the bucket's address and region. A request is then signed here, and
sent over the client's connections with its credentials. Whatever doesn't plainly succeed is sent
again by the client, so retries, redirects and errors are all botocore's.
"""

import contextlib
import hashlib
import hmac
import io
import math
import re
import time
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote, urlsplit

import msgspec
import urllib3.exceptions
from botocore.awsrequest import AWSPreparedRequest
from botocore.exceptions import BotoCoreError, ClientError
from botocore.response import StreamingBody

from sessync.backends.s3.listing import parse_listing
from sessync.backends.s3.requests import note_progress

_REST_SECONDS = 60
"""After a failure the client sends everything for this long, so that a store that is in trouble
gets no extra requests."""
_ALGORITHM = "AWS4-HMAC-SHA256"
_SCOPE = re.compile(rf"{_ALGORITHM} Credential=\S+/\d{{8}}/([^/]*/[^/]+/aws4_request),".encode())
_NO_BODY = hashlib.sha256().hexdigest()
_HEADERS = {
    "ContentMD5": "content-md5",
    "ServerSideEncryption": "x-amz-server-side-encryption",
    "SSEKMSKeyId": "x-amz-server-side-encryption-aws-kms-key-id",
}
_QUERY = {
    "Prefix": "prefix",
    "MaxKeys": "max-keys",
    "Delimiter": "delimiter",
    "StartAfter": "start-after",
    "ContinuationToken": "continuation-token",
}


class Route(msgspec.Struct, frozen=True):
    """Where a bucket's requests go, and what they are signed for."""

    scheme: str
    host: str
    path: str
    scope: str
    """The region, the service and ``aws4_request``."""


class Shortcut:
    """Stands in for a botocore client that serves one bucket.

    ``on_reply`` is given the headers of every reply.
    """

    def __init__(
        self, client: Any, credentials: Any, on_reply: Callable[[Mapping[str, str]], None]
    ) -> None:
        self._client, self._credentials, self._on_reply = client, credentials, on_reply
        self._route: Route | None = None
        self._rests_until = -math.inf
        self.delete_object, self.delete_objects = client.delete_object, client.delete_objects
        self.close = client.close
        events = client.meta.events
        events.register("before-send.s3", note_progress)
        events.register("before-send.s3.ListObjectsV2", self._learn_route)
        events.register_first(
            "before-parse.s3", lambda response_dict, **_: on_reply(response_dict["headers"])
        )

    def put_object(self, **params: Any) -> None:
        headers = {_HEADERS[name]: params[name] for name in params.keys() & _HEADERS}
        if not self._send("PUT", params["Key"], "", headers, params["Body"]):
            params["Body"].seek(0)
            self._client.put_object(**params)

    def get_object(self, **params: Any) -> Any:
        if not (reply := self._send("GET", params["Key"], "", {})):
            return self._client.get_object(**params)
        length = reply.headers.get("content-length")
        return {"Body": StreamingBody(reply.raw, length), "ContentLength": int(length or 0)}

    def list_objects_v2(self, **params: Any) -> Any:
        query = {_QUERY[name]: str(params[name]) for name in params.keys() & _QUERY}
        query |= {"list-type": "2", "encoding-type": "url"}
        text = "&".join(f"{name}={quote(query[name], safe='')}" for name in sorted(query))
        reply = self._send("GET", "", text, {})
        return (reply and parse_listing(reply.content)) or self._client.list_objects_v2(**params)

    def _learn_route(self, request: AWSPreparedRequest, **_: object) -> None:
        """Other kinds of signature, as for an access point in many regions, give no route."""
        url, signed = urlsplit(request.url), _SCOPE.match(request.headers.get("Authorization", b""))
        host = url.netloc.lower().removesuffix(":443" if url.scheme == "https" else ":80")
        self._route = signed and Route(url.scheme, host, url.path, signed[1].decode())

    def _send(
        self,
        method: str,
        key: str,
        query: str,
        headers: dict[str, str],
        body: io.BytesIO | None = None,
    ) -> Any:
        """Return a successful reply, or ``None``. Raise for an object that is missing."""
        route = self._route
        if route is None or time.monotonic() < self._rests_until:
            return None
        path = f"{route.path.removesuffix('/')}/{quote(key)}" if key else route.path or "/"
        digest = _NO_BODY
        if body:
            data = body.getvalue()
            is_private = route.scheme == "https"  # The signed MD5 then vouches for the body.
            digest = "UNSIGNED-PAYLOAD" if is_private else hashlib.sha256(data).hexdigest()
        credentials = self._credentials.get_frozen_credentials()
        headers = signed_headers(route, credentials, method, path, query, headers, digest)
        headers["user-agent"] = self._client.meta.config.user_agent
        if body:
            headers["content-length"] = str(len(data))
        url = f"{route.scheme}://{route.host}{path}{'?' if query else ''}{query}"
        is_download = bool(key) and not body
        note_progress()
        with contextlib.suppress(BotoCoreError, urllib3.exceptions.HTTPError):
            request = AWSPreparedRequest(method, url, headers, body, is_download)
            reply = self._client._endpoint.http_session.send(request)
            self._on_reply(reply.headers)
            # S3 may report an error in the body of a 200, and a PUT's is otherwise empty.
            if reply.status_code == 200 and not (body and reply.content):
                return reply
            if b"<Code>NoSuchKey</Code>" in reply.content and is_download:
                status = {"HTTPStatusCode": reply.status_code}
                missing = {"Error": {"Code": "NoSuchKey"}, "ResponseMetadata": status}
                raise ClientError(missing, "GetObject")
        self._rests_until = time.monotonic() + _REST_SECONDS
        return None


def signed_headers(
    route: Route,
    credentials: Any,
    method: str,
    path: str,
    query: str,
    headers: dict[str, str],
    digest: str,
) -> dict[str, str]:
    """Lower-case ``headers``, with those of Signature Version 4 added.

    ``path`` and ``query`` are encoded, and the query is sorted. botocore's signer gives the same,
    at ten times the cost.
    """
    moment = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    headers = headers | {"host": route.host, "x-amz-content-sha256": digest, "x-amz-date": moment}
    if credentials.token:
        headers["x-amz-security-token"] = credentials.token
    names, scope = sorted(headers), f"{moment[:8]}/{route.scope}"
    lines = [f"{name}:{' '.join(headers[name].split())}" for name in names]
    request = "\n".join([method, path, query, *lines, "", ";".join(names), digest])
    text = "\n".join([_ALGORITHM, moment, scope, hashlib.sha256(request.encode()).hexdigest()])
    key = f"AWS4{credentials.secret_key}".encode()
    for part in (*scope.split("/"), text):
        key = hmac.new(key, part.encode(), "sha256").digest()
    headers["authorization"] = (
        f"{_ALGORITHM} Credential={credentials.access_key}/{scope}, "
        f"SignedHeaders={';'.join(names)}, Signature={key.hex()}"
    )
    return headers
