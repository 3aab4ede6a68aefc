"""Serve the pages on loopback, to whoever has the link.

The token travels in each address and not in a cookie, which a browser would also send to every
other port on this machine.
"""

import asyncio
import logging
import os
import re
import secrets
import signal
from collections.abc import Callable, Sequence
from importlib import resources

from aiohttp import web
from aiohttp.typedefs import Handler

from sessync import errors, log
from sessync.backends.connect import location
from sessync.sync.local.host import Host
from sessync.web.library_pages import LibraryPages
from sessync.web.session_pages import Download, SessionPages
from sessync.web.site import Query, Site

_ADDRESS = "127.0.0.1"
# Any port, for a forwarded one. It is the name that a rebinding page can't choose.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_ASSETS = {"style.css": "text/css", "page.js": "text/javascript", "icon.svg": "image/svg+xml"}
_PROBLEMS: dict[type[errors.SessyncError], tuple[str, str]] = {
    errors.UsageError: ("That can't be shown", ""),
    errors.NoSuchSessionError: ("Not in the store", ""),
    errors.StoreUnavailableError: (
        "The store can't be reached",
        "Reload this page to try again. `sessync doctor` checks the connection and credentials.",
    ),
    errors.WrongKeyError: ("The store needs its key", ""),
    errors.DamagedError: ("Stored data is damaged", "`sessync check` names all damage."),
    errors.SessyncError: ("Something went wrong", ""),
}


def serve(host: Host, port: int, flags: Sequence[str], announce: Callable[[str], None]) -> None:
    """Return on SIGINT, SIGTERM or SIGHUP. A page's thread may then still wait for the store."""

    async def run() -> None:
        token, stop = secrets.token_urlsafe(24), asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        # aiohttp's own logs quote the request line, and with it the token.
        unheard = logging.Logger("sessync.web", logging.CRITICAL + 1)
        app = create_app(host, token, flags)
        runner = web.AppRunner(app, access_log=None, logger=unheard, shutdown_timeout=1)
        await runner.setup()
        try:
            await _listen(runner, port)
            announce(f"http://{_ADDRESS}:{runner.addresses[0][1]}/?token={token}")
            await stop.wait()
        finally:
            await runner.cleanup()

    asyncio.new_event_loop().run_until_complete(run())  # `asyncio.run` would wait for threads.


def create_app(host: Host, token: str, flags: Sequence[str] = ()) -> web.Application:
    site = Site(location(host.settings), token)
    library, sessions = LibraryPages(host, site), SessionPages(host, site, flags)

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if not _OWN_HOST.fullmatch(request.headers.get("Host", "")):
            raise web.HTTPForbidden(text=f"This page answers only at {_ADDRESS} and localhost.\n")
        given = request.query.get("token", "").encode(errors="replace")
        if not secrets.compare_digest(given, token.encode()):
            raise web.HTTPForbidden(
                text="Open the whole link that `sessync ui` printed. Each start makes a new one.\n"
            )
        return await handler(request)

    def page(render: Callable[[Query], str | Download], content_type: str = "text/html") -> Handler:
        async def handle(request: web.Request) -> web.StreamResponse:
            try:
                made = await asyncio.to_thread(render, request.query)
            except Exception as error:
                status, heading, message, advice = _explain(error)
                text = await asyncio.to_thread(
                    site.render, "problem.html", heading=heading, message=message, advice=advice
                )
                return web.Response(status=status, text=text, content_type="text/html")
            if isinstance(made, Download):
                return await _send(request, made)
            return web.Response(
                body=made.encode(errors="replace"), content_type=content_type, charset="utf-8"
            )

        return handle

    app = web.Application(middlewares=[guard])
    app.on_response_prepare.append(_add_headers)
    app.router.add_get("/", page(library.front))
    app.router.add_get("/session", page(sessions.session))
    app.router.add_get("/text", page(sessions.text, "text/plain"))
    app.router.add_get("/image", page(sessions.image))
    app.router.add_get("/saved", page(sessions.saved))
    for name, content_type in _ASSETS.items():
        app.router.add_get(f"/{name}", _asset(name, content_type))
    return app


async def _send(request: web.Request, download: Download) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": download.content_type})
    await response.prepare(request)
    while chunk := await asyncio.to_thread(next, download.chunks, b""):
        await response.write(chunk)
    return response


async def _listen(runner: web.AppRunner, port: int) -> None:
    try:
        await web.TCPSite(runner, _ADDRESS, port).start()
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise errors.UsageError(
            f"Port {port} can't be used: {reason}. Give another --port, or leave it out."
        ) from None


def _asset(name: str, content_type: str) -> Handler:
    text = (resources.files("sessync.web") / "static" / name).read_text("utf-8")

    async def handle(_request: web.Request) -> web.Response:
        return web.Response(text=text, content_type=content_type)

    return handle


async def _add_headers(_request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


def _explain(error: Exception) -> tuple[int, str, str, str]:
    for kind, (heading, advice) in _PROBLEMS.items():
        if isinstance(error, kind):
            return error.http_status, heading, str(error), advice
    # The error's own words stay out of the log, since they may quote a transcript.
    log.error("a page failed", error=type(error).__name__)
    is_local = isinstance(error, OSError)
    advice = "Check the free space in `$TMPDIR`." if is_local else "This is a bug in sessync."
    return 500, "Something went wrong", f"{type(error).__name__}: {error}", advice
