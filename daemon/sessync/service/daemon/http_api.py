"""The daemon's HTTP routes. docs/http-api.md is their reference."""

import asyncio
import contextlib
import hmac
import os
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from http import HTTPStatus
from typing import Annotated, TypeVar

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from sessync import __version__, errors, log
from sessync.claude.arguments import Wanted
from sessync.errors import SessyncError, UsageError
from sessync.fulltext import search as searching
from sessync.ops.fetch import fetch_for_shell
from sessync.ops.ref_job import Finished, RefJob
from sessync.ops.restore import move_note, restore_one
from sessync.remap import paths
from sessync.remap.placement import real
from sessync.service.client import error_reply
from sessync.service.daemon import metrics
from sessync.service.daemon.runtime import Runtime
from sessync.service.daemon.store_routes import StoreRoutes
from sessync.service.threads import in_thread
from sessync.sync import find as finding
from sessync.sync.pull.restore import Request, Restored

T = TypeVar("T")
_Text = Annotated[str, msgspec.Meta(pattern=r"^[^\x00]*[^\x00\s][^\x00]*$", max_length=4096)]
_Count = Annotated[int, msgspec.Meta(ge=0, le=10**9)]

_MAX_BODY_BYTES = 64 << 10
_REQUESTS_AT_ONCE = 16


class _Flush(msgspec.Struct, forbid_unknown_fields=True):
    session_id: _Text | None = None


class _Restore(msgspec.Struct, forbid_unknown_fields=True):
    session_id: _Text | None = None
    ref: _Text | None = None
    latest: bool = False
    cwd: _Text | None = None
    force: bool = False
    dry_run: bool = False


class _Fetch(msgspec.Struct, forbid_unknown_fields=True):
    cwd: _Text
    continues: bool = False
    resumes: _Text | None = None
    interactive: bool = True


class _Sessions(msgspec.Struct, forbid_unknown_fields=True):
    cwd: _Text | None = None
    limit: _Count = 50
    offset: _Count = 0
    tag: _Text | None = None
    host: _Text | None = None
    search: _Text | None = None


class _Search(msgspec.Struct, forbid_unknown_fields=True):
    text: _Text
    results: bool = False
    tenant: str | None = None
    ref: str | None = None
    cwd: _Text | None = None
    limit: _Count = searching.DEFAULT_LIMIT
    offset: _Count = 0
    tag: _Text | None = None
    host: _Text | None = None
    since: datetime | None = None


class Api:
    def __init__(self, runtime: Runtime, token: str | None) -> None:
        self.runtime, self.is_ready = runtime, False
        self.has_reached_store = False
        """Whether the store answered under an earlier config that named the same one."""
        self.store_routes = StoreRoutes(lambda: self.runtime)
        self._token = token
        self._slots = asyncio.Semaphore(_REQUESTS_AT_ONCE)

    def application(self, *, trusted: bool = False) -> web.Application:
        """``trusted`` is for the Unix socket, whose permissions stand in for the token."""
        middlewares = [_errors_as_json] if trusted else [_errors_as_json, self._authorize]
        application = web.Application(middlewares=middlewares, client_max_size=_MAX_BODY_BYTES)
        application.add_routes(
            [
                web.get("/healthz", self._healthz),
                web.get("/readyz", self._readyz),
                web.get("/metrics", self._metrics),
                web.get("/v1/status", self._status),
                web.get("/v1/sessions", self._sessions),
                web.get("/v1/search", self._search),
                web.post("/v1/flush", self._flush),
                web.post("/v1/poll", self._poll),
                web.post("/v1/restore", self._restore),
                web.post("/v1/fetch", self._fetch),
                *self.store_routes.routes(),
            ]
        )
        return application

    @web.middleware
    async def _authorize(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path not in ("/healthz", "/readyz", "/metrics"):
            if self._token is None:
                raise web.HTTPForbidden(text="/v1 is off on TCP. Set SESSYNC_TOKEN to turn it on.")
            scheme, _, given = request.headers.get("Authorization", "").partition(" ")
            matches = hmac.compare_digest(os.fsencode(given.strip()), os.fsencode(self._token))
            if scheme.lower() != "bearer" or not matches:
                raise web.HTTPUnauthorized(
                    text="Send the header `Authorization: Bearer $SESSYNC_TOKEN`.",
                    headers={"WWW-Authenticate": "Bearer"},
                )
        return await handler(request)

    async def _healthz(self, _: web.Request) -> web.Response:
        if not self.runtime.is_alive():
            raise web.HTTPServiceUnavailable(text="The mirroring loop has stalled.")
        return _json({"alive": True})

    async def _readyz(self, _: web.Request) -> web.Response:
        if not self.is_ready:
            raise web.HTTPServiceUnavailable(text="The daemon is starting or stopping.")
        if not (self.has_reached_store or self.runtime.mirroring.health.has_been_up):
            raise web.HTTPServiceUnavailable(text="The store has not answered yet. See the log.")
        return _json({"ready": True})

    async def _metrics(self, _: web.Request) -> web.Response:
        # Outside the slots, which flushes fill during the very outage that metrics should show.
        body = await in_thread(
            "metrics", lambda: metrics.render(self.runtime.status(everywhere=False))
        )
        return web.Response(body=body, headers={"Content-Type": metrics.CONTENT_TYPE})

    async def _status(self, _: web.Request) -> web.Response:
        status = await in_thread("status", lambda: self.runtime.status(everywhere=True))
        names = ("following", "store_up", "lag_seconds", "ref", "session_id")
        daemon = {"pid": os.getpid(), "version": __version__, "ready": self.is_ready}
        daemon |= {name: getattr(status, name) for name in names}
        daemon |= {"waiting_entries": self.store_routes.waiting_entries}
        return _json(msgspec.structs.asdict(status.local) | daemon)

    async def _sessions(self, request: web.Request) -> web.Response:
        given = _query(request, _Sessions)
        _require_absolute(given.cwd)
        query = finding.Query(**msgspec.structs.asdict(given))
        cards = await self._work(lambda: finding.list_sessions(self.runtime.host, query))
        return _json({"sessions": [finding.SessionInfo.of(card) for card in cards]})

    async def _search(self, request: web.Request) -> web.Response:
        given, host = _query(request, _Search), self.runtime.host
        _require_absolute(given.cwd)
        since = given.since.timestamp() if given.since else None
        query = finding.Query(
            given.cwd, (), given.limit, given.offset, given.tag, given.host, since
        )

        def search() -> object:
            return searching.search(
                host, given.text, query, results=given.results, tenant=given.tenant, ref=given.ref
            )

        return _json(await self._work(search))

    async def _flush(self, request: web.Request) -> web.Response:
        given = await _body(request, _Flush)

        def flush() -> Finished:
            done = self.runtime.mirroring.flush(given.session_id)
            if given.session_id is None:
                self.store_routes.flush()
            return done

        with _logged("flush", given.session_id) as facts:
            done = await self._work(flush)
            facts["id"] = done.id
        if self.runtime.run and done.id is None:
            done.warnings.append("No session was started under --cwd, so the ref didn't move.")
        return _json({"durable": True, "session_id": done.id, "warnings": done.warnings})

    async def _poll(self, _: web.Request) -> web.Response:
        self.runtime.mirroring.poll_now()
        return _json({"following": self.runtime.follows})

    async def _restore(self, request: web.Request) -> web.Response:
        given = await _body(request, _Restore)

        def restore() -> tuple[Restored, str | None]:
            result, settings = _restore(self.runtime, given), self.runtime.host.settings
            return result, None if given.dry_run else move_note(settings, result)

        with _logged("restore", given.session_id) as facts:
            result, note = await self._work(restore)
            facts |= {"id": result.id, "changed": result.changed, "dry_run": given.dry_run}
        return _json(result.as_json() | {"note": note})

    async def _fetch(self, request: web.Request) -> web.Response:
        wanted = Wanted(**msgspec.structs.asdict(await _body(request, _Fetch)))
        _require_absolute(wanted.cwd)
        if self.runtime.run:
            raise UsageError("This daemon serves a ref, and wouldn't mirror another session.")
        fetched = await self._work(lambda: fetch_for_shell(self.runtime.host, wanted))
        self.runtime.mirroring.poll_now()  # Someone is at this host again.
        return _json(fetched.as_json())

    async def _work(self, job: Callable[[], T]) -> T:
        if self.runtime.run and not self.is_ready:
            raise errors.StoreUnavailableError("The ref is not restored yet. Wait for /readyz.")
        async with self._slots:
            return await in_thread("request", job)


@contextlib.contextmanager
def _logged(what: str, session_id: str | None) -> Iterator[dict[str, object]]:
    """Log how a request ended, with the facts that the block adds."""
    began, facts = time.monotonic(), dict[str, object](id=session_id)
    try:
        yield facts
    except SessyncError as error:
        # These two are the caller's to mend, and may quote a project's path or a ref's name.
        is_callers = isinstance(error, UsageError | errors.NoSuchSessionError)
        cause = error_reply(error)["kind"] if is_callers else str(error)
        (log.info if is_callers else log.warning)(f"a {what} request failed", error=cause, **facts)
        raise
    log.info(f"served a {what} request", seconds=round(time.monotonic() - began, 3), **facts)


def _restore(runtime: Runtime, given: _Restore) -> Restored:
    host, run = runtime.host, runtime.run
    if [bool(given.session_id), bool(given.ref), given.latest].count(True) != 1:
        raise UsageError("Give one of session_id, ref and latest.")
    _require_absolute(given.cwd)
    cwd = given.cwd or (run.cwd if run else None)
    request = Request(host.locator(), cwd, force=given.force, dry_run=given.dry_run)
    if cwd is None and not given.session_id:
        raise UsageError("ref and latest need cwd, the project's directory on this host.")
    job = (run or RefJob(host, given.ref, cwd, agent_may_run=True)) if given.ref else None
    if job and (job.ref, job.cwd) != (given.ref, real(cwd or "")):
        raise UsageError("This daemon serves another ref or cwd, and wouldn't mirror that one.")
    return restore_one(host, request, given.session_id, job, cwd or "")


def _require_absolute(cwd: str | None) -> None:
    if cwd and not paths.is_absolute(cwd):
        raise UsageError("cwd must be an absolute path: the daemon has another current directory.")


def _query(request: web.Request, kind: type[T]) -> T:
    try:
        return msgspec.convert(dict(request.query), kind, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(f"The query is not valid: {error}.") from None


async def _body(request: web.Request, kind: type[T]) -> T:
    data = (await request.read()).removeprefix(b"\xef\xbb\xbf").strip()
    try:
        return msgspec.json.decode(data or b"{}", type=kind)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"The body is not valid: {error}.") from None


@web.middleware
async def _errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except SessyncError as error:
        return _json(error_reply(error), error.http_status)
    except web.HTTPError as error:
        kind = SessyncError if error.status >= HTTPStatus.INTERNAL_SERVER_ERROR else UsageError
        reply = _json(error_reply(kind(error.text)), error.status)
        for name in error.headers.keys() & {"Allow", "WWW-Authenticate"}:
            reply.headers[name] = error.headers[name]
        return reply


def _json(value: object, status: int = HTTPStatus.OK) -> web.Response:
    return web.json_response(msgspec.to_builtins(value), status=status)
