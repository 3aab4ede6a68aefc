"""Send the common requests past botocore, which spends more CPU on each than sessync on a commit.

Whatever doesn't plainly succeed here is sent again by botocore's client, so retries, redirects,
proxies and errors are all botocore's.
"""

import contextlib
import hashlib
import math
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar
from urllib.parse import quote

from sessync.backends.base import MissingObjectError
from sessync.backends.s3.connections import FAILURES, Connections
from sessync.backends.s3.listing import parse_listing
from sessync.backends.s3.requests import USER_AGENT, Steps, note_progress
from sessync.backends.s3.route import Route

T = TypeVar("T")

_REST_SECONDS = 60
"""After a failure the client sends everything for this long, so that a store that is in trouble
gets no extra requests."""
_WIRE_NAMES = {
    "ContentMD5": "content-md5",
    "ServerSideEncryption": "x-amz-server-side-encryption",
    "SSEKMSKeyId": "x-amz-server-side-encryption-aws-kms-key-id",
    "Prefix": "prefix",
    "MaxKeys": "max-keys",
    "Delimiter": "delimiter",
    "StartAfter": "start-after",
    "ContinuationToken": "continuation-token",
}


class Shortcut:
    """Takes a request as ``Client`` does. It ends in ``None`` if that has to send it.

    ``on_reply`` is given the date of every reply.
    """

    def __init__(self, on_reply: Callable[[str], None]) -> None:
        self._on_reply, self._rests_until = on_reply, -math.inf
        self._way: tuple[Route, Connections] | None = None

    @property
    def has_route(self) -> bool:
        return self._way is not None

    def follow(self, route: Route | None) -> None:
        """Send later requests by this route, or send none."""
        way = self._way
        if route and way and way[1].server == route.server:
            self._way = route, way[1]
        else:
            self._way = (route, Connections(route.server, self._on_reply)) if route else None

    def put(self, key: str, data: bytes, params: Mapping[str, str]) -> Steps[bool | None]:
        # S3 may report an error in the body of a 200, and a PUT's is otherwise empty.
        headers = {_WIRE_NAMES[name]: value for name, value in params.items()}
        return self._send(lambda text: None if text else True, key, headers=headers, body=data)

    def get(self, key: str, name: str) -> Steps[bytes | None]:
        return self._send(bytes, key, name=name)

    def list(self, params: Mapping[str, object]) -> Steps[dict[str, Any] | None]:
        query = {_WIRE_NAMES[name]: str(value) for name, value in params.items()}
        query |= {"list-type": "2", "encoding-type": "url"}
        text = "&".join(f"{name}={quote(query[name], safe='')}" for name in sorted(query))
        return self._send(parse_listing, query=text)

    def close(self) -> None:
        """Close the idle connections."""
        if way := self._way:
            way[1].close()

    def _send(
        self,
        parse: Callable[[bytes], T | None],
        key: str = "",
        *,
        query: str = "",
        headers: dict[str, str] | None = None,
        body: bytes | None = None,
        name: str = "",
    ) -> Steps[T | None]:
        """Make a PUT of a ``body``, or a GET. ``name`` is that of an object to download."""
        if (way := self._way) is None or time.monotonic() < self._rests_until:
            return None
        (route, connections), method = way, "GET" if body is None else "PUT"
        path = f"{route.path.removesuffix('/')}/{quote(key)}" if key else route.path or "/"
        if body is not None and route.server.uses_tls:
            digest = "UNSIGNED-PAYLOAD"  # The signed MD5 vouches for the body.
        else:
            digest = hashlib.sha256(body or b"").hexdigest()
        if route.needs_renewal and route.needs_renewal():
            yield True
        headers = route.signed(method, path, query, headers or {}, digest)
        headers["user-agent"] = USER_AGENT
        if body is not None:
            headers["content-length"] = str(len(body))
        note_progress()
        with contextlib.suppress(*FAILURES):
            target = f"{path}?{query}" if query else path
            status, text = yield from connections.send(
                method, target, headers, body or b"", name or path
            )
            if status == 200 and (result := parse(text)) is not None:
                return result
            if name and status == 404 and b"<Code>NoSuchKey</Code>" in text:
                raise MissingObjectError(name)
        self._rests_until = time.monotonic() + _REST_SECONDS
        return None
