"""The async face of the adapter. All I/O runs in worker threads, under asyncio or trio."""

import atexit
import contextlib
import functools
import os
import secrets
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Self, TypeVar, TypeVarTuple, Unpack, cast

import anyio
import anyio.to_thread
from claude_agent_sdk import (
    SessionKey,
    SessionListSubkeysKey,
    SessionStore,
    SessionStoreEntry,
    SessionStoreListEntry,
    SessionSummaryEntry,
    fold_session_summary,
    project_key_for_directory,
)

from sessync import log
from sessync.api import Options, PathLike, directory, settings_of
from sessync.claude.files import TRANSCRIPT
from sessync.errors import SessyncError, StoreUnavailableError
from sessync.ops.session_store.access import Caller
from sessync.ops.session_store.backlog import Slot
from sessync.ops.session_store.batch import Batch
from sessync.ops.session_store.blocking_store import Sessions
from sessync.ops.session_store.connection import shared_connection
from sessync.ops.session_store.dialect import Dialect, Entry, SdkSummary
from sessync.ops.session_store.subpaths import path_of
from sessync.sync.local.tenant_runs import post_notice

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

_CLOSE_SECONDS = 60


def _fold(before: SdkSummary, more: list[Entry]) -> SdkSummary:
    key: SessionKey = {"project_key": "", "session_id": ""}
    summary: SessionSummaryEntry = {"session_id": "", "mtime": 0, "data": before}
    return fold_session_summary(summary, key, cast(list[SessionStoreEntry], more))["data"]


_PYTHON = Dialect(project_key_for_directory, _fold)


class SessyncStore(SessionStore):
    """A ``SessionStore`` whose sessions also resume in a terminal, and the other way round.

    With no arguments it takes the command line's configuration. It makes no request before its
    first use, and shares threads and connections with the process's other instances.

    With ``tenant``, it sees that tenant's sessions and no others, in any directory. Without, each
    project key sees only what began under it. ``cwd`` then also serves, to that directory's own
    key, the sessions that belong there by the remapping rules, with their paths remapped.
    ``any_project`` lets any key load any session by id, a tenant's too.
    """

    def __init__(
        self,
        store: PathLike | None = None,
        *,
        tenant: str | None = None,
        cwd: PathLike | None = None,
        any_project: bool = False,
        **options: Unpack[Options],
    ) -> None:
        settings, place = settings_of(store, options), None if cwd is None else directory(cwd)
        self._caller = Caller(tenant=tenant, cwd=place, any_project=any_project, dialect=_PYTHON)
        self._sessions = Sessions(shared_connection(settings))
        weakref.finalize(self, self._sessions.backlog.owner_dropped)
        if tenant is not None:
            _post_notice_once(settings.claude_dir, os.getpid())

    async def append(self, key: SessionKey, entries: list[SessionStoreEntry]) -> None:
        """Return once the entries are durable. Those whose ``uuid`` is stored are dropped.

        A batch that fails in an outage, or is cancelled, is kept and sent once the store is back.
        """
        if entries:
            lines = cast(list[Entry], list(entries))
            batch = Batch(path_of(key.get("subpath")), lines, sdk_key=key["project_key"])
            await self._write(key, batch)

    async def load(self, key: SessionKey) -> list[SessionStoreEntry] | None:
        """A subagent's metadata comes once, as its last entry."""
        slot, subpath = self._slot(key), key.get("subpath")
        entries = await _run(self._sessions.load, slot, key["project_key"], subpath)
        return cast(list[SessionStoreEntry], entries) or None

    async def list_sessions(self, project_key: str) -> list[SessionStoreListEntry]:
        listed = await _run(self._sessions.listed, self._caller, project_key)
        return [{"session_id": item.id, "mtime": item.mtime} for item in listed]

    async def list_session_summaries(self, project_key: str) -> list[SessionSummaryEntry]:
        found = await _run(self._sessions.summaries, self._caller, project_key)
        return [{"session_id": item.id, "mtime": item.mtime, "data": data} for item, data in found]

    async def delete(self, key: SessionKey) -> None:
        """A whole session is removed for good. A subpath stays in the session's history."""
        if (path := path_of(key.get("subpath"))) == TRANSCRIPT:
            await _run(self._sessions.delete, self._slot(key))
        else:
            await self._write(key, Batch(path, [], removes=True))

    async def list_subkeys(self, key: SessionListSubkeysKey) -> list[str]:
        return await _run(self._sessions.subpaths, self._slot(key), key["project_key"])

    async def flush(self, session_id: str | None = None) -> bool:
        """Send what waits. Return whether every entry given so far, or one session's, is stored."""
        if failure := await _run(self._sessions.backlog.flush, session_id):
            log.warning("entries are not stored", error=str(failure))
        return failure is None

    async def aclose(self) -> None:
        """Send what waits, and release threads and connections.

        If anything is not stored, the error names it. What can still be sent is tried again.
        """
        with anyio.move_on_after(_CLOSE_SECONDS, shield=True):
            return await _run(self._sessions.close)
        raise StoreUnavailableError(
            f"The store did not answer within {_CLOSE_SECONDS} s, so the last entries may not be "
            "stored yet. Call flush() to try again."
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, _kind: object = None, raised: BaseException | None = None, _traceback: object = None
    ) -> None:
        """An exception that is leaving the block stays the one raised, and gains a note."""
        try:
            await self.aclose()
        except SessyncError as failure:
            if raised is None:
                raise
            raised.add_note(f"sessync: {failure}")

    def _slot(self, key: SessionKey | SessionListSubkeysKey) -> Slot:
        return self._sessions.slot(self._caller, key["project_key"], key["session_id"])

    async def _write(self, key: SessionKey, batch: Batch) -> None:
        slot = self._slot(key)
        ticket = self._sessions.enter(slot, batch)  # Before any await, so in the calls' order.
        try:
            await _run(self._sessions.write, slot, ticket)
        except BaseException as error:
            if ticket.loss and error is ticket.error:
                ticket.loss.is_known = not isinstance(error, StoreUnavailableError)
            self._sessions.backlog.abandon(ticket)
            raise


async def _run(function: Callable[[*Ts], T], *arguments: *Ts) -> T:
    return await anyio.to_thread.run_sync(function, *arguments, abandon_on_cancel=True)


@functools.cache
def _post_notice_once(claude_dir: Path, pid: int) -> None:
    """Tell any mirror of the config dir that this process serves tenants.

    The notice stays until the process exits in good order, when every run has been claimed.
    """
    try:
        atexit.register(_take_down, post_notice(claude_dir, f"{pid}-{secrets.token_hex(4)}"), pid)
    except OSError as error:  # Then Claude Code can write no transcript there either.
        log.debug("no notice of tenants could be left", error=error.strerror)


def _take_down(path: Path, pid: int) -> None:
    if pid == os.getpid():  # A forked child inherits this call.
        with contextlib.suppress(OSError):
            path.unlink()
