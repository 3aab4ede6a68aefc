"""botocore's client for one bucket, set up for many small requests and a quick start."""

import contextlib
import gzip
import io
import os
import random
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import botocore.config
import botocore.exceptions
import botocore.handlers
import botocore.httpsession
import botocore.loaders
import botocore.session
import msgspec
from botocore.awsrequest import AWSPreparedRequest
from botocore.exceptions import ClientError
from botocore.parsers import ResponseParserError
from msgspec import Raw

from sessync.backends.base import MissingObjectError
from sessync.backends.limits import check_readable
from sessync.backends.s3 import listing
from sessync.backends.s3.connections import CONNECT_SECONDS, MOST_IDLE, READ_SECONDS
from sessync.backends.s3.errors import CUT_REPLY, code_of, status_of
from sessync.backends.s3.prompts import Prompts
from sessync.backends.s3.requests import PIECE_BYTES, USER_AGENT, note_progress
from sessync.backends.s3.route import ALGORITHM, Route, route_to
from sessync.settings import Settings
from sessync.system.sockets import socket_options

_ATTEMPTS = 3
_SCOPE = re.compile(rf"{ALGORITHM} Credential=\S+/\d{{8}}/([^/]*/[^/]+/aws4_request),".encode())
_NEEDED_SERVICE = re.compile("s3|sts|sso|oidc|signin")


class Client:
    """Reads the AWS config and credentials afresh. Raises botocore's errors, after its retries.

    ``on_reply`` is given the date of every reply, and ``on_route`` the route of every listing:
    ``None`` for one that a ``Route`` can't describe.
    """

    def __init__(
        self,
        settings: Settings,
        bucket: str,
        prompts: Prompts,
        on_reply: Callable[[str], None],
        on_route: Callable[[Route | None], None],
    ) -> None:
        session = _session(settings, prompts)
        self._bucket, self._client = bucket, _create_client(session, settings)
        if (credentials := session.get_credentials()) is None:
            raise botocore.exceptions.NoCredentialsError
        self._credentials = credentials.get_frozen_credentials
        self._needs_renewal = getattr(credentials, "refresh_needed", None)
        self._credentials()  # A role or an MFA prompt isn't the store's slowness.
        events = self._client.meta.events
        events.register("before-send.s3", note_progress)
        events.register(
            "before-send.s3.ListObjectsV2", lambda request, **_: on_route(self._route_of(request))
        )
        events.register_first(
            "before-parse.s3",
            lambda response_dict, **_: on_reply(response_dict["headers"].get("date", "")),
        )

    def put(self, key: str, data: bytes, params: Mapping[str, str]) -> bool:
        self._client.put_object(Bucket=self._bucket, Key=key, Body=_Upload(data), **params)
        return True

    def get(self, key: str, name: str) -> bytes:
        try:
            return self._download(key, name)
        except CUT_REPLY:  # botocore's own retries end with the headers.
            return self._download(key, name)

    def list(self, params: Mapping[str, object]) -> dict[str, Any]:
        reply: dict[str, Any] = self._client.list_objects_v2(Bucket=self._bucket, **params)
        if "Sizes" not in reply:  # A web page must not pass for an empty store.
            raise ResponseParserError
        return reply

    def delete(self, key: str) -> None:
        with contextlib.suppress(MissingObjectError), _missing_as_error(key):
            self._client.delete_object(Bucket=self._bucket, Key=key)

    def delete_batch(self, keys: Sequence[str]) -> bool:
        """Return False if the provider lacks this call, or rejects the checksum sent with it."""
        request = {"Objects": [{"Key": key} for key in keys], "Quiet": True}
        try:
            reply = self._client.delete_objects(Bucket=self._bucket, Delete=request)
        except ClientError as error:
            if status_of(error) in (400, 405, 501):
                return False
            raise
        for failure in reply.get("Errors", ()):
            if failure.get("Code") != "NoSuchKey":
                raise ClientError({"Error": failure}, "DeleteObjects")
        return True

    def close(self) -> None:
        """Close the idle connections."""
        self._client.close()

    def _download(self, key: str, name: str) -> bytes:
        with _missing_as_error(name):
            reply = self._client.get_object(Bucket=self._bucket, Key=key)
        with contextlib.closing(reply["Body"]) as body, io.BytesIO() as data:
            check_readable(name, reply.get("ContentLength", 0))
            while piece := body.read(PIECE_BYTES):
                note_progress()
                data.write(piece)
                check_readable(name, data.tell())
            return data.getvalue()

    def _route_of(self, request: AWSPreparedRequest) -> Route | None:
        """A proxy gives none, nor does another kind of signature, as for many regions at once."""
        http = self._client._endpoint.http_session
        signed = _SCOPE.match(request.headers.get("Authorization", b""))
        if not signed or http._proxy_config.proxy_url_for(request.url):
            return None
        authorities = botocore.httpsession.get_cert_path(http._verify)
        scope = signed[1].decode()
        return route_to(request.url, scope, self._credentials, authorities, self._needs_renewal)


class _Upload(io.BytesIO):
    """A request's body. It is read as the connection takes it, which shows progress."""

    def read(self, size: int | None = -1) -> bytes:
        note_progress()
        return super().read(size and min(size, PIECE_BYTES))


def _session(settings: Settings, prompts: Prompts) -> Any:
    """boto3 itself would only add import time."""
    # Naming a profile makes botocore ignore keys in the environment, which AWS_PROFILE must not do.
    named = settings.profile != os.environ.get("AWS_PROFILE")
    session = botocore.session.Session(profile=settings.profile if named else None)
    loader = session.get_component("data_loader")
    loader.file_loader = _QuickLoader()
    # Its own way looks inside each of some 400 folders, only to see that it knows of S3.
    loader.list_available_services = lambda _kind: os.listdir(loader.BUILTIN_DATA_PATH)
    session.unregister("before-call.s3", botocore.handlers.add_expect_header)  # a round trip a PUT
    session.register("before-parse.s3.ListObjectsV2", listing.before_parse)
    session.register("needs-retry.s3", _wait_if_throttled)
    session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=str)
    prompts.apply_to(session)
    return session


def _create_client(session: Any, settings: Settings) -> Any:
    config = botocore.config.Config(
        connect_timeout=CONNECT_SECONDS,  # also the limit on sending each block of a body
        read_timeout=READ_SECONDS,
        retries={"mode": "standard", "total_max_attempts": _ATTEMPTS},
        max_pool_connections=MOST_IDLE,
        parameter_validation=False,
        # The default sends aws-chunked bodies, which several providers reject.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
        user_agent=USER_AGENT,
    )
    client = session.create_client(
        "s3", region_name=settings.region, endpoint_url=settings.endpoint, config=config
    )
    # botocore has no setting for these. Its pools share this list.
    client._endpoint.http_session._socket_options.extend(socket_options())
    return client


class _QuickLoader(botocore.loaders.JSONFileLoader):  # type: ignore[misc]
    """botocore reads megabytes of JSON to make a client. This saves a fifth of the time."""

    def load_file(self, file_path: str) -> Any:
        if (plain := Path(f"{file_path}.json")).is_file():
            decode = _needed_endpoints if plain.stem == "endpoints" else msgspec.json.decode
            return decode(plain.read_bytes())
        if (packed := Path(f"{file_path}.json.gz")).is_file():
            return msgspec.json.decode(gzip.decompress(packed.read_bytes()))
        return None


def _needed_endpoints(text: bytes) -> Any:
    """The table of endpoints, with only S3 and the services that give credentials: 5 MB less."""
    table = _members(text, unread="partitions")
    partitions = msgspec.json.decode(table["partitions"], type=list[Raw])
    table["partitions"] = [_members(partition, unread="services") for partition in partitions]
    for partition in table["partitions"]:
        services = msgspec.json.decode(partition["services"], type=dict[str, Raw])
        needed = filter(_NEEDED_SERVICE.search, services)
        partition["services"] = {name: msgspec.json.decode(services[name]) for name in needed}
    return table


def _members(text: bytes | Raw, *, unread: str) -> dict[str, Any]:
    """Decode a JSON object, but for one member."""
    members = msgspec.json.decode(text, type=dict[str, Raw]).items()
    return {name: raw if name == unread else msgspec.json.decode(raw) for name, raw in members}


def _wait_if_throttled(response: Any, attempts: int, **_: object) -> float | None:
    """The seconds before a retry. Older botocore retries no 429, which R2 and GCS send."""
    if response and response[0].status_code == 429 and attempts < _ATTEMPTS:
        return random.uniform(0.5, 1) * attempts
    return None


@contextlib.contextmanager
def _missing_as_error(name: str) -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        if code_of(error) == "NoSuchKey":
            raise MissingObjectError(name) from None
        raise
