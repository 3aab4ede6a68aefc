"""Where a bucket's requests go and how they are signed, for those that botocore doesn't send."""

import functools
import hashlib
import hmac
import importlib.util
import os
import re
import time
from collections.abc import Callable
from typing import Protocol
from urllib.parse import urlsplit

import msgspec

from sessync.settings import Settings
from sessync.system.macos import is_macos

ALGORITHM = "AWS4-HMAC-SHA256"
_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_AUTHORITIES = ("AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE")
_UNDERSTOOD = {
    *_KEYS,
    *_AUTHORITIES,
    *("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_ENDPOINT_URL", "AWS_EC2_METADATA_DISABLED"),
}
_PLAIN_BUCKET = re.compile(r"(?!.*(--|-s3alias$))[a-z0-9][a-z0-9-]{1,61}[a-z0-9]")
_PUBLIC_REGION = re.compile(r"(af|ap|ca|eu|il|me|mx|sa|us)-[a-z]+-\d")


class Credentials(Protocol):
    @property
    def access_key(self) -> str: ...
    @property
    def secret_key(self) -> str: ...
    @property
    def token(self) -> str | None: ...


class _Keys(msgspec.Struct, frozen=True):
    access_key: str
    secret_key: str
    token: str


class Server(msgspec.Struct, frozen=True):
    host: str
    """With its port, unless that is the usual one."""
    uses_tls: bool
    authorities: str
    """The file of certificates to trust."""


class Route(msgspec.Struct, frozen=True):
    server: Server
    path: str
    scope: str
    """The region, the service and ``aws4_request``."""
    credentials: Callable[[], Credentials]
    needs_renewal: Callable[[], bool] | None = None
    """Whether ``credentials`` would wait for new ones. ``None`` if they never expire."""

    def signed(
        self, method: str, path: str, query: str, headers: dict[str, str], digest: str
    ) -> dict[str, str]:
        """Lower-case ``headers``, with those of Signature Version 4 added.

        ``path`` and ``query`` are encoded, and the query is sorted.
        """
        keys, moment = self.credentials(), time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        headers = headers | {"host": self.server.host}
        headers |= {"x-amz-content-sha256": digest, "x-amz-date": moment}
        if keys.token:
            headers["x-amz-security-token"] = keys.token
        names, scope = sorted(headers), f"{moment[:8]}/{self.scope}"
        lines = [f"{name}:{' '.join(headers[name].split())}" for name in names]
        request = "\n".join([method, path, query, *lines, "", ";".join(names), digest])
        text = "\n".join([ALGORITHM, moment, scope, hashlib.sha256(request.encode()).hexdigest()])
        signature = hmac.new(_signing_key(keys.secret_key, scope), text.encode(), "sha256")
        headers["authorization"] = (
            f"{ALGORITHM} Credential={keys.access_key}/{scope}, "
            f"SignedHeaders={';'.join(names)}, Signature={signature.hexdigest()}"
        )
        return headers


def route_to(
    url: str,
    scope: str,
    credentials: Callable[[], Credentials],
    authorities: str,
    needs_renewal: Callable[[], bool] | None = None,
) -> Route:
    """The route of the bucket at ``url``."""
    parts = urlsplit(url)
    uses_tls = parts.scheme != "http"
    host = parts.netloc.lower().removesuffix(":443" if uses_tls else ":80")
    return Route(Server(host, uses_tls, authorities), parts.path, scope, credentials, needs_renewal)


def route_from_environment(settings: Settings, bucket: str) -> Route | None:
    """The route that botocore would find, where nothing but keys and an address is given.

    That is usual in CI and in containers. ``None`` if there is any other setting for it to heed.
    """
    given = {name for name in os.environ if name.startswith("AWS_")}
    if given - _UNDERSTOOD or settings.profile or os.path.lexists(os.path.expanduser("~/.aws")):
        return None
    keys = _Keys(*(os.environ.get(name, "") for name in _KEYS))
    if not (keys.access_key and keys.secret_key and _PLAIN_BUCKET.fullmatch(bucket)):
        return None
    region = settings.region or os.environ.get("AWS_DEFAULT_REGION", "")
    endpoint = settings.endpoint or os.environ.get("AWS_ENDPOINT_URL", "")
    if endpoint and "amazonaws." not in endpoint.lower():
        url = f"{endpoint.removesuffix('/')}/{bucket}"
    elif not endpoint and _PUBLIC_REGION.fullmatch(region):
        url = f"https://{bucket}.s3{'' if region == 'us-east-1' else f'.{region}'}.amazonaws.com/"
    else:
        return None
    if is_macos() or f"{urlsplit(url).scheme}_proxy" in map(str.lower, os.environ):
        return None  # On macOS, a proxy may also be among the system's settings.
    return route_to(url, f"{region or 'us-east-1'}/s3/aws4_request", lambda: keys, _authorities())


def _authorities() -> str:
    """The certificates that botocore would trust, found without importing it."""
    for name in filter(os.environ.__contains__, _AUTHORITIES):
        return os.environ[name]
    package = importlib.util.find_spec("certifi") or importlib.util.find_spec("botocore")
    assert package
    return os.path.join(os.path.dirname(package.origin or ""), "cacert.pem")


@functools.lru_cache(4)
def _signing_key(secret: str, scope: str) -> bytes:
    key = f"AWS4{secret}".encode()
    for part in scope.split("/"):
        key = hmac.new(key, part.encode(), "sha256").digest()
    return key
