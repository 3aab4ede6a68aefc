"""The Agent SDK's ``SessionStore`` over HTTP, for clients that don't know the format.

Requests and replies are lines of JSON. A request's first line says what it is about.
"""

import asyncio
import contextlib
import io
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import Annotated

import msgspec
from aiohttp import web

from sessync import log
from sessync.claude.entries import encode, load
from sessync.claude.files import TRANSCRIPT
from sessync.errors import SessyncError, StoreUnavailableError, UsageError
from sessync.ops.session_store.access import Caller
from sessync.ops.session_store.backlog import Slot
from sessync.ops.session_store.batch import Batch
from sessync.ops.session_store.blocking_store import Sessions
from sessync.ops.session_store.connection import Connection
from sessync.ops.session_store.dialect import Entry, with_camel_case
from sessync.ops.session_store.subpaths import path_of
from sessync.remap import paths
from sessync.remap.placement import real
from sessync.service.daemon.runtime import Runtime
from sessync.service.threads import in_thread
from sessync.store.store import Store
from sessync.sync.local.host import Host
from sessync.sync.local.tenant_runs import post_notice
from sessync.system.threads import retry_until, spawn

MAX_REQUEST_BYTES = 64 << 20
_REQUESTS_AT_ONCE = 16
_PIECE_BYTES = 256 << 10
_Text = Annotated[str, msgspec.Meta(max_length=4096)]
_Path = Annotated[str, msgspec.Meta(max_length=4096, pattern=r"^[^\x00]+$")]


class _Head(msgspec.Struct, forbid_unknown_fields=True):
    project_key: _Text = ""
    session_id: _Text = ""
    subpath: _Text | None = None
    tenant: _Text | None = None
    cwd: _Path | None = None
    any_project: bool = False
    current_dir: _Path | None = None
    client: _Text = ""
    batch: Annotated[int, msgspec.Meta(ge=0)] = 0


class _Call(msgspec.Struct, frozen=True):
    head: _Head
    caller: Caller
    sessions: Sessions
    body: io.BytesIO
    """At the second line."""

    @property
    def slot(self) -> Slot:
        return self.sessions.slot(self.caller, self.head.project_key, self.head.session_id)


_Method = Callable[[_Call], Iterable[Entry]]


class _HostConnection(Connection):
    """The daemon's own store, so that its metrics count these requests too."""

    def __init__(self, host: Host) -> None:
        super().__init__(host.settings)
        self._host = host

    def open(self, user: object) -> Store:
        return self._host.store


class StoreRoutes:
    """``runtime`` gives the present one, which a reload replaces."""

    def __init__(self, runtime: Callable[[], Runtime]) -> None:
        self._runtime, self._slots = runtime, asyncio.Semaphore(_REQUESTS_AT_ONCE)
        self._sessions: dict[Runtime, Sessions] = {}

    def routes(self) -> list[web.RouteDef]:
        methods: dict[str, _Method] = {
            "open": lambda _: [],
            "append": self._append,
            "load": _load,
            "list-sessions": _list_sessions,
            "list-session-summaries": _list_session_summaries,
            "delete": _delete,
            "list-subkeys": _list_subkeys,
        }
        return [web.post(f"/v1/store/{name}", self._handler(do)) for name, do in methods.items()]

    @property
    def waiting_entries(self) -> int:
        return sum(sessions.backlog.waiting_entries for sessions in self._sessions.values())

    def flush(self) -> None:
        """Send the batches that wait. Fails if any is not stored."""
        for sessions in list(self._sessions.values()):
            if failure := sessions.backlog.flush(known=False):
                raise failure

    def finish(self, seconds: float) -> None:
        """As ``flush``, through an outage of up to this long."""
        deadline, failures = time.monotonic() + seconds, list[SessyncError]()

        def goes_on(error: SessyncError) -> bool:
            failures.append(error)
            return isinstance(error, StoreUnavailableError) and self.waiting_entries > 0

        try:
            spawn("flush", lambda: retry_until(deadline, self.flush, goes_on, 2)).result(seconds)
        except TimeoutError:
            late = f"The store did not take {self.waiting_entries} of the SDK's entries in time."
            raise failures[-1] if failures else StoreUnavailableError(late) from None

    def _handler(self, method: _Method) -> Callable[[web.Request], Awaitable[web.StreamResponse]]:
        async def handle(request: web.Request) -> web.StreamResponse:
            _check_size(request.content_length or 0)
            async with self._slots:
                body, sessions = await _received(request), self._current_sessions()
                lines = await in_thread("request", lambda: method(self._call(sessions, body)))
            return await _reply(request, lines)

        return handle

    def _current_sessions(self) -> Sessions:
        runtime = self._runtime()
        if runtime not in self._sessions:
            waiting = {old: s for old, s in self._sessions.items() if s.backlog.is_waiting}
            self._sessions = waiting | {runtime: Sessions(_HostConnection(runtime.host))}
        return self._sessions[runtime]

    def _call(self, sessions: Sessions, body: io.BytesIO) -> _Call:
        try:
            head = msgspec.convert(load(body.readline()), _Head)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise UsageError(f"The body's first line is not valid: {error}.") from None
        if not all(paths.is_absolute(path) for path in (head.cwd, head.current_dir) if path):
            raise UsageError("cwd must be an absolute path: the daemon has another directory.")
        caller = Caller(
            tenant=head.tenant,
            cwd=head.cwd and real(head.cwd),
            any_project=head.any_project,
            current=head.current_dir or "/",
            client=head.client,
        )
        if head.tenant is not None:  # It stays, since nothing says when the last client has gone.
            with contextlib.suppress(OSError):
                post_notice(self._runtime().host.settings.claude_dir, "daemon")
        return _Call(head, caller, sessions, body)

    def _append(self, call: _Call) -> list[Entry]:
        head, entries = call.head, []
        for number, line in enumerate(call.body, 2):
            if (entry := load(line)) is not None:
                entries.append(entry)
            elif line.strip():
                raise UsageError(f"Line {number} of the body is not a JSON object.")
        batch = Batch(path_of(head.subpath), entries, sdk_key=head.project_key, number=head.batch)
        health = self._runtime().mirroring.health
        try:
            if entries:
                with contextlib.suppress(StoreUnavailableError):  # The batch must get in line.
                    health.before_writing()
                _write(call, batch)
        except SessyncError as error:
            log.warning("can't store the SDK's entries", id=head.session_id, error=str(error))
            health.doubt(error)
            raise
        return []


def _write(call: _Call, batch: Batch) -> None:
    ticket = call.sessions.enter(slot := call.slot, batch)
    ticket.size = call.body.tell()
    try:
        call.sessions.write(slot, ticket)
    except Exception:
        if ticket.loss:
            ticket.loss.is_known = True
        call.sessions.backlog.abandon(ticket)
        raise


def _load(call: _Call) -> list[Entry]:
    return call.sessions.load(call.slot, call.head.project_key, call.head.subpath)


def _list_sessions(call: _Call) -> list[Entry]:
    listed = call.sessions.listed(call.caller, call.head.project_key)
    return [{"session_id": item.id, "mtime": item.mtime} for item in listed]


def _list_session_summaries(call: _Call) -> list[Entry]:
    return [
        {"session_id": item.id, "mtime": item.mtime, "data": with_camel_case(data)}
        for item, data in call.sessions.summaries(call.caller, call.head.project_key)
    ]


def _delete(call: _Call) -> list[Entry]:
    if (path := path_of(call.head.subpath)) == TRANSCRIPT:
        call.sessions.delete(call.slot)
        log.info("deleted for a client", id=call.head.session_id)
    else:
        _write(call, Batch(path, [], removes=True))
    return []


def _list_subkeys(call: _Call) -> list[Entry]:
    return [{"subpath": path} for path in call.sessions.subpaths(call.slot, call.head.project_key)]


def _check_size(size: int) -> None:
    if size > MAX_REQUEST_BYTES:
        text = (
            f"The body is over {MAX_REQUEST_BYTES >> 20} MiB. Send the entries in smaller batches."
        )
        raise web.HTTPRequestEntityTooLarge(MAX_REQUEST_BYTES, size, text=text)


async def _received(request: web.Request) -> io.BytesIO:
    body = io.BytesIO()
    async for piece in request.content.iter_any():
        body.write(piece)
        _check_size(body.tell())
    body.seek(0)
    return body


async def _reply(request: web.Request, lines: Iterable[Entry]) -> web.StreamResponse:
    """Chunked, so that a client can tell a reply that was cut short."""
    reply, piece = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"}), bytearray()
    reply.enable_chunked_encoding()
    with contextlib.suppress(ConnectionError):
        await reply.prepare(request)
        for line in lines:
            piece += encode(line)
            if len(piece) >= _PIECE_BYTES:
                await reply.write(bytes(piece))
                await asyncio.sleep(0)  # A fast reader would never make this give way.
                piece.clear()
        await reply.write_eof(bytes(piece))
    return reply
