"""A store in an S3 bucket, at AWS or any compatible endpoint.

botocore is imported only once it is needed, since that would be a third of a short command.
"""

import base64
import contextlib
import email.utils
import functools
import hashlib
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from sessync.backends.base import PAGE_SIZE, UNORDERED, MissingObjectError, Page
from sessync.backends.clock import StoreClock
from sessync.backends.limits import check_writable
from sessync.backends.s3.requests import Requests, Steps, as_one_step, note_progress
from sessync.backends.s3.route import route_from_environment
from sessync.backends.s3.shortcut import Shortcut
from sessync.errors import StoreUnavailableError
from sessync.settings import Settings

if TYPE_CHECKING:
    from sessync.backends.s3.client import Client
    from sessync.backends.s3.prompts import Prompts

A = TypeVar("A")
T = TypeVar("T")
_ByShortcut = Callable[[Shortcut], Steps[T | None]]
_ByClient = Callable[["Client"], T]

FIRST_REPLY_SECONDS = 9.0
_QUICK_TO_SEND_BYTES = 64 << 10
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
        self._shortcut = Shortcut(self._on_reply)
        self._client: Client | None = None
        self._client_lock = threading.Lock()
        self._requests = Requests(self._reconnect, _is_answer)
        self._answering = False
        self._deletes_in_batches = True

    def put(self, name: str, data: bytes) -> None:
        check_writable(name, len(data))
        if not self._answering and len(data) > _QUICK_TO_SEND_BYTES:
            self.list(name, limit=1)  # a long upload would look like a dead endpoint
        # Object Lock demands a checksum, and this is the one that every provider takes.
        digest = hashlib.md5(data, usedforsecurity=False).digest()
        params = self._sse | {"ContentMD5": base64.b64encode(digest).decode()}
        key = self._root + name
        self._send(lambda s: s.put(key, data, params), lambda c: c.put(key, data, params))

    def get(self, name: str) -> bytes:
        key = self._root + name
        return self._send(lambda s: s.get(key, name), lambda c: c.get(key, name))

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
        while True:
            reply = self._send(lambda s: s.list(query), lambda c: c.list(query))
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
                client, batch = self._connected(), keys[start : start + _DELETE_BATCH]
                if not (self._deletes_in_batches and self._call(client.delete_batch, batch)):
                    for key in batch:
                        self._call(client.delete, key)
                    self._deletes_in_batches = False

    def now(self) -> float:
        return self._clock.now()

    def close(self) -> None:
        """Close the idle connections, and end the idle threads. Requests may still be sent."""
        self._disconnect()
        self._requests.close()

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

    def _send(self, by_shortcut: _ByShortcut[T], by_client: _ByClient[T]) -> T:
        with self._explained():
            if not (self._shortcut.has_route or self._client):
                self._find_route()
            return self._run(lambda: self._by_either(by_shortcut, by_client))

    def _call(self, request: Callable[[A], T], argument: A) -> T:
        return self._run(lambda: as_one_step(lambda: request(argument)))

    def _find_route(self) -> None:
        """Before the first request, and again after the credentials have failed."""
        if route := route_from_environment(self._settings, self._bucket):
            self._shortcut.follow(route)
        else:
            self._connected()

    def _by_either(self, by_shortcut: _ByShortcut[T], by_client: _ByClient[T]) -> Steps[T]:
        if (result := (yield from by_shortcut(self._shortcut))) is not None:
            return result
        return (yield from as_one_step(lambda: by_client(self._connected())))

    def _run(self, request: Callable[[], Steps[T]]) -> T:
        """Until the endpoint has answered, one deadline covers name lookup and every retry."""
        deadline = math.inf if self._answering else time.monotonic() + FIRST_REPLY_SECONDS
        return self._requests.run(
            request, give_up=lambda: not self._answering and time.monotonic() > deadline
        )

    def _disconnect(self) -> None:
        self._shortcut.close()
        if client := self._client:
            client.close()

    def _reconnect(self) -> Steps[object]:
        self._disconnect()
        query = {"Prefix": self._root, "MaxKeys": 1}
        return (yield from self._by_either(lambda s: s.list(query), lambda c: c.list(query)))

    def _connected(self) -> "Client":
        with self._client_lock:
            if self._client is None:
                from sessync.backends.s3.client import Client

                if self._bucket.endswith(_DIRECTORY_BUCKET):
                    raise StoreUnavailableError(UNORDERED)
                self._client = Client(
                    self._settings,
                    self._bucket,
                    self._prompts,
                    self._on_reply,
                    self._shortcut.follow,
                )
            return self._client

    @functools.cached_property
    def _prompts(self) -> "Prompts":
        """It outlasts a client, so that a person is asked only once."""
        from sessync.backends.s3.prompts import Prompts

        return Prompts(self._settings)

    def _on_reply(self, date: str) -> None:
        self._answering = True
        note_progress()
        if (moment := _moment_of(date)) is not None:
            self._clock.saw(moment)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except MissingObjectError:
            raise
        except Exception as error:
            from sessync.backends.s3 import errors

            if not isinstance(error, errors.FAILURES):
                raise
            explained = errors.explain(error, self._settings)
            if isinstance(error, errors.NO_REPLY):
                self._answering = False
            if isinstance(explained, errors.CredentialsError):
                self._client = None  # So that the next request reads the credentials again.
                self._shortcut.follow(None)
            raise explained from error


def _is_answer(error: BaseException) -> bool:
    from sessync.backends.s3.errors import is_answer

    return is_answer(error)


@functools.lru_cache(2)
def _moment_of(date: str) -> float | None:
    parts = email.utils.parsedate_tz(date)
    return email.utils.mktime_tz(parts) if parts else None
