"""The daemon as a process: its signals, its servers and systemd."""

import asyncio
import enum
import os
import signal
import sys
import time
from collections.abc import Callable
from typing import Any

from aiohttp import web

from sessync import log
from sessync.errors import SessyncError, UsageError
from sessync.service.daemon.http_api import Api
from sessync.service.daemon.instance_lock import InstanceLock
from sessync.service.daemon.runtime import Options, Runtime
from sessync.service.daemon.sd_notify import notify, watchdog_seconds
from sessync.service.threads import in_thread
from sessync.settings import Settings
from sessync.sync.local.host import Host
from sessync.sync.local.scan import unclaimed_warnings


class _Cue(enum.Enum):
    RELOAD = enum.auto()
    STOP = enum.auto()


class Daemon:
    """``load`` reads the settings, at the start and on each SIGHUP."""

    def __init__(self, load: Callable[[], Settings], options: Options) -> None:
        self._load, self._options = load, options
        self._runtime = Runtime(Host(load()), options)
        self._instance_lock = InstanceLock(self._runtime.host)
        self._api = Api(self._runtime, options.token)
        self._cues: asyncio.Queue[_Cue] = asyncio.Queue()
        self._stopping = self._impatient = False
        self._had_terminal = sys.stderr.isatty()

    async def run(self) -> None:
        """Return once stopped with every change in the store. Any other end is an error."""
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, self._cues.put_nowait, _Cue.STOP)
        loop.add_signal_handler(signal.SIGINT, self._on_interrupt)
        loop.add_signal_handler(signal.SIGHUP, self._on_hangup)
        try:
            await self._serve_socket()
            await self._serve_tcp()
            async with asyncio.TaskGroup() as tasks:
                watching = tasks.create_task(self._watch())
                await self._work()
                watching.cancel()
        except ExceptionGroup as group:
            raise group.exceptions[0] from None
        finally:
            self._instance_lock.leave()

    async def _work(self) -> None:
        restore = True
        while await self._start(restore=restore):
            self._api.is_ready = True
            notify("READY=1")
            log.info("ready", store=self._runtime.host.settings.store, follow=self._runtime.follows)
            instance_lock = self._instance_lock
            if not await self._until_reloaded():
                break
            restore = instance_lock is not self._instance_lock
            self._api.is_ready = not restore
        self._api.is_ready, self._stopping = False, True
        notify("STOPPING=1")
        log.info("stopping")
        ends = await asyncio.gather(
            in_thread("stop", self._runtime.stop),
            in_thread("stop", lambda: self._api.store_routes.finish(self._options.flush_deadline)),
            return_exceptions=True,
        )
        if failures := [end for end in ends if isinstance(end, SessyncError)]:
            raise type(failures[0])("\n".join(map(str, failures)))
        for warning in unclaimed_warnings(self._runtime.host):
            log.warning(warning)
        log.info("stopped, with every change in the store")

    async def _start(self, *, restore: bool) -> bool:
        """Return false if told to stop first."""
        starting = in_thread("start", lambda: self._runtime.start(restore=restore))
        if not await self._ends_before_a_stop(starting):
            return False
        starting.result()
        return True

    async def _ends_before_a_stop(self, work: asyncio.Future[Any]) -> bool:
        """Wait for work that may hang on the store, unless told to stop. A reload waits for it."""
        wants_reload = False
        while not work.done():
            cue = asyncio.ensure_future(self._cues.get())
            either: list[asyncio.Future[Any]] = [work, cue]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if not cue.cancel():
                if cue.result() is _Cue.STOP:
                    work.cancel()
                    return False
                wants_reload = True
        if wants_reload:
            self._cues.put_nowait(_Cue.RELOAD)
        return True

    async def _until_reloaded(self) -> bool:
        """Return false if told to stop."""
        while await self._cues.get() is _Cue.RELOAD:
            notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
            preparing = in_thread("reload", self._prepare)
            if not await self._ends_before_a_stop(preparing):
                break
            try:
                runtime, instance_lock = preparing.result()
            except SessyncError as error:
                log.error("the old config stays in force", error=str(error))
                notify("READY=1")
                continue
            self._runtime.mirroring.halt()
            self._api.has_reached_store |= self._runtime.mirroring.health.has_been_up
            self._api.has_reached_store &= instance_lock is self._instance_lock
            self._runtime = self._api.runtime = runtime
            if instance_lock is not self._instance_lock:
                await self._socket_server.cleanup()
                self._instance_lock.leave()
                self._instance_lock = instance_lock
                await self._serve_socket()
            log.info("reloaded the config")
            return True
        return False

    def _prepare(self) -> tuple[Runtime, InstanceLock]:
        """All of a reload that can fail, done while the old runtime still works."""
        runtime = Runtime(Host(self._load()), self._options)
        runtime.check_key()
        is_same = runtime.host.db.directory == self._runtime.host.db.directory
        return runtime, self._instance_lock if is_same else InstanceLock(runtime.host)

    async def _watch(self) -> None:
        limit = watchdog_seconds()
        while True:
            await asyncio.sleep(min(1, limit / 3) if limit else 1)
            if self._impatient:
                raise SessyncError("Interrupted before the flush ended. Run `sessync sync`.")
            if (fatal := self._runtime.mirroring.health.fatal) and not self._stopping:
                raise fatal
            if self._instance_lock.is_lost() and not self._stopping:
                await self._socket_server.cleanup()
                self._instance_lock.renew()
                await self._serve_socket()
            if limit and self._runtime.is_alive():
                notify("WATCHDOG=1")

    def _on_interrupt(self) -> None:
        self._impatient = self._stopping
        self._cues.put_nowait(_Cue.STOP)

    def _on_hangup(self) -> None:
        """The signal also means that the terminal was closed, which no daemon should outlive."""
        is_closed = self._had_terminal and not sys.stderr.isatty()
        if is_closed:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
        self._cues.put_nowait(_Cue.STOP if is_closed else _Cue.RELOAD)

    async def _serve_socket(self) -> None:
        self._socket_server = await _server(self._api.application(trusted=True))
        await web.SockSite(self._socket_server, self._instance_lock.socket).start()
        log.info("listening", socket=str(self._instance_lock.path))

    async def _serve_tcp(self) -> None:
        if not self._options.listen:
            return
        server, (name, port) = await _server(self._api.application()), self._options.listen
        try:
            await web.TCPSite(server, name, port).start()
        except OSError as error:
            raise UsageError(
                f"Can't listen on {name}:{port}: {error.strerror}. Choose another with --listen."
            ) from None
        log.info("listening", host=name, port=server.addresses[0][1], v1=bool(self._options.token))


async def _server(application: web.Application) -> web.AppRunner:
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
    await runner.setup()
    return runner
