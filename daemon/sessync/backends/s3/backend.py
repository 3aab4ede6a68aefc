"""A store in an S3 bucket, at AWS or any compatible endpoint."""

import base64
import contextlib
import email.utils
import hashlib
import io
import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from botocore.exceptions import ClientError
from botocore.parsers import ResponseParserError

from sessync.backends.base import PAGE_SIZE, UNORDERED, MissingObjectError, Page
from sessync.backends.clock import StoreClock
from sessync.backends.limits import check_readable, check_writable
from sessync.backends.s3 import errors as s3_errors
from sessync.backends.s3.client import build_client
from sessync.backends.s3.prompts import Prompts
from sessync.backends.s3.requests import Requests, note_progress
from sessync.errors import StoreUnavailableError
from sessync.settings import Settings

T = TypeVar("T")

FIRST_REPLY_SECONDS = 9.0
_QUICK_TO_SEND_BYTES = 64 << 10
_PIECE_BYTES = 64 << 10
_DELETE_BATCH = 1000
_DIRECTORY_BUCKET = "--x-s3"
"""Ends the name of an S3 Express bucket, which lists in no order."""
_LAST_CHARACTER = "\U0010fffd"


class S3Backend:
    """Patient with a slow link, but only once the endpoint has shown that it answers."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._bucket, _, prefix = settings.store.removeprefix("s3://").partition("/")
        self._root = f"{prefix}/" if prefix else ""
        sse = {"ServerSideEncryption": settings.sse, "SSEKMSKeyId": settings.kms_key_id}
        self._sse = {name: value for name, value in sse.items() if value}
        self._clock = StoreClock(time.monotonic)
        self._prompts = Prompts(settings)
        self._client: Any = None
        self._client_lock = threading.Lock()
        self._requests = Requests(self._reconnect, s3_errors.is_answer)
        self._answering = False
        self._deletes_in_batches = True

    def put(self, name: str, data: bytes) -> None:
        check_writable(name, len(data))
        if not self._answering and len(data) > _QUICK_TO_SEND_BYTES:
            self.list(name, limit=1)  # a long upload would look like a dead endpoint
        params = {"Bucket": self._bucket, "Key": self._root + name, **self._sse}
        # Object Lock demands a checksum, and this is the one that every provider takes.
        digest = hashlib.md5(data, usedforsecurity=False).digest()
        params["ContentMD5"] = base64.b64encode(digest).decode()
        with self._explained():
            self._run(lambda client: client.put_object(Body=_Upload(data), **params))

    def get(self, name: str) -> bytes:
        with self._explained():
            try:
                return self._download(name)
            except s3_errors.CUT_REPLY:  # botocore's own retries end with the headers
                return self._download(name)

    def list(
        self, prefix: str, *, after: str = "", limit: int = PAGE_SIZE, shallow: bool = False
    ) -> Page:
        query: dict[str, object] = {"Prefix": self._root + prefix, "MaxKeys": limit}
        if shallow:
            query["Delimiter"] = "/"
        if after and after >= prefix:
            # Start past a folder's contents, or some servers name that folder again.
            is_folder = shallow and after != prefix and after.endswith("/")
            query["StartAfter"] = self._root + after + (_LAST_CHARACTER if is_folder else "")
        with self._explained():
            while True:
                reply = self._call("list_objects_v2", **query)
                if "Sizes" not in reply:  # a web page must not pass for an empty store
                    raise ResponseParserError
                # A page can be empty and not the last, as after deletes in a versioned bucket.
                if (page := self._page(reply, after)).names or not page.more:
                    return page
                token = reply.get("NextContinuationToken")
                if token in (None, query.get("ContinuationToken")):
                    raise StoreUnavailableError(UNORDERED)
                query["ContinuationToken"] = token

    def delete(self, names: Sequence[str]) -> None:
        keys = [self._root + name for name in names]
        with self._explained():
            for start in range(0, len(keys), _DELETE_BATCH):
                batch = keys[start : start + _DELETE_BATCH]
                if not (self._deletes_in_batches and self._delete_batch(batch)):
                    for key in batch:
                        with contextlib.suppress(MissingObjectError), _missing_as_error(key):
                            self._call("delete_object", Key=key)
                    self._deletes_in_batches = False

    def now(self) -> float:
        return self._clock.now()

    def close(self) -> None:
        with self._client_lock:
            if self._client is not None:
                self._client.close()
        self._requests.close()

    def _download(self, name: str) -> bytes:
        def download(client: Any) -> bytes:
            reply = client.get_object(Bucket=self._bucket, Key=self._root + name)
            with contextlib.closing(reply["Body"]) as body, io.BytesIO() as data:
                check_readable(name, reply.get("ContentLength", 0))
                while piece := body.read(_PIECE_BYTES):
                    note_progress()
                    data.write(piece)
                    check_readable(name, data.tell())
                return data.getvalue()

        with _missing_as_error(name):
            return self._run(download)

    def _page(self, reply: dict[str, Any], after: str) -> Page:
        sizes, folders = reply["Sizes"], reply["Folders"]
        # If one page of several isn't in order, then it doesn't hold the first names either.
        if reply["IsTruncated"] and ([*sizes], folders) != (sorted(sizes), sorted(folders)):
            raise StoreUnavailableError(UNORDERED)
        keys = [key for key in sizes if not key.endswith("/")]  # Consoles make those for folders.
        names = (key.removeprefix(self._root) for key in (*keys, *folders))
        return Page(
            sorted(name for name in names if name > after),
            reply["IsTruncated"],
            lambda name: sizes.get(self._root + name, 0),
        )

    def _delete_batch(self, keys: Sequence[str]) -> bool:
        """Return False if the provider lacks this call, or rejects the checksum sent with it."""
        request = {"Objects": [{"Key": key} for key in keys], "Quiet": True}
        try:
            reply = self._call("delete_objects", Delete=request)
        except ClientError as error:
            if s3_errors.status_of(error) in (400, 405, 501):
                return False
            raise
        for failure in reply.get("Errors", ()):
            if failure.get("Code") != "NoSuchKey":
                raise ClientError({"Error": failure}, "DeleteObjects")
        return True

    def _call(self, method: str, **params: object) -> Any:
        return self._run(lambda client: getattr(client, method)(Bucket=self._bucket, **params))

    def _run(self, request: Callable[[Any], T]) -> T:
        """Until the endpoint has answered, one deadline covers name lookup and every retry."""
        client = self._connected()
        deadline = math.inf if self._answering else time.monotonic() + FIRST_REPLY_SECONDS
        return self._requests.run(
            lambda: request(client),
            give_up=lambda: not self._answering and time.monotonic() > deadline,
        )

    def _reconnect(self) -> None:
        client = self._connected()
        client.close()
        client.list_objects_v2(Bucket=self._bucket, Prefix=self._root, MaxKeys=1)

    def _connected(self) -> Any:
        with self._client_lock:
            if self._client is None:
                if self._bucket.endswith(_DIRECTORY_BUCKET):
                    raise StoreUnavailableError(UNORDERED)
                self._client = build_client(self._settings, self._prompts, self._on_reply)
            return self._client

    def _on_reply(self, headers: Mapping[str, str]) -> None:
        self._answering = True
        note_progress()
        if date := email.utils.parsedate_tz(headers.get("date")):
            self._clock.saw(email.utils.mktime_tz(date))

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except s3_errors.FAILURES as error:
            explained = s3_errors.explain(error, self._settings)
            if isinstance(error, s3_errors.NO_REPLY):
                self._answering = False
            if isinstance(explained, s3_errors.CredentialsError):
                with self._client_lock:
                    self._client = None  # so that the next request reads the credentials again
            raise explained from error


class _Upload(io.BytesIO):
    """A request's body. It is read as the connection takes it, which shows progress."""

    def read(self, size: int | None = -1) -> bytes:
        note_progress()
        return super().read(size and min(size, _PIECE_BYTES))


@contextlib.contextmanager
def _missing_as_error(name: str) -> Iterator[None]:
    try:
        yield
    except ClientError as error:
        if s3_errors.code_of(error) == "NoSuchKey":
            raise MissingObjectError(name) from None
        raise
