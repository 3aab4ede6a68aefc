"""The async face of the adapter. All I/O runs in worker threads, under asyncio or trio."""

from collections.abc import Callable
from typing import Self, TypeVar, TypeVarTuple, Unpack, cast

import anyio.to_thread
from claude_agent_sdk import (
    SessionKey,
    SessionListSubkeysKey,
    SessionStore,
    SessionStoreEntry,
    SessionStoreListEntry,
    SessionSummaryEntry,
)

from sessync.api import Options, PathLike, directory
from sessync.claude.files import TRANSCRIPT
from sessync.config import load_settings
from sessync.sdk.batch import Batch
from sessync.sdk.blocking_store import Sessions, Slot
from sessync.sdk.contents import Entry
from sessync.sdk.subpaths import path_of

T = TypeVar("T")
Ts = TypeVarTuple("Ts")


class SessyncStore(SessionStore):
    """A ``SessionStore`` whose sessions also resume in a terminal, and the other way round.

    With no arguments it takes the command line's configuration. It needs no local state, and makes
    no request before its first use. Project keys are tenants: each sees only what began under it.

    ``cwd`` also serves, to that directory's own key, the sessions that belong there by the
    remapping rules, with their paths remapped. ``any_project`` lets any key load any session by
    id, so don't set it where keys are tenants.
    """

    def __init__(
        self,
        store: PathLike | None = None,
        *,
        cwd: PathLike | None = None,
        any_project: bool = False,
        **options: Unpack[Options],
    ) -> None:
        settings = load_settings(store=store, **options)
        self._sessions = Sessions(settings, None if cwd is None else directory(cwd), any_project)

    async def append(self, key: SessionKey, entries: list[SessionStoreEntry]) -> None:
        """Return once the entries are durable. Those whose ``uuid`` is stored are dropped.

        A batch that fails in an outage, or is cancelled, goes with the session's next one.
        """
        if entries:
            batch = Batch(path_of(key.get("subpath")), cast(list[Entry], list(entries)))
            await self._write(key, batch)

    async def load(self, key: SessionKey) -> list[SessionStoreEntry] | None:
        """A subagent's metadata comes once, as its last entry."""
        entries = await _run(self._sessions.load, self._slot(key), key.get("subpath"))
        return cast(list[SessionStoreEntry], entries) or None

    async def list_sessions(self, project_key: str) -> list[SessionStoreListEntry]:
        listed = await _run(self._sessions.listed, project_key)
        return [{"session_id": item.id, "mtime": item.mtime} for item in listed]

    async def list_session_summaries(self, project_key: str) -> list[SessionSummaryEntry]:
        return await _run(self._sessions.summaries, project_key)

    async def delete(self, key: SessionKey) -> None:
        """A whole session is removed for good. A subpath stays in the session's history."""
        if (path := path_of(key.get("subpath"))) == TRANSCRIPT:
            await _run(self._sessions.delete, self._slot(key))
        else:
            await self._write(key, Batch(path, [], removes=True))

    async def list_subkeys(self, key: SessionListSubkeysKey) -> list[str]:
        return await _run(self._sessions.subpaths, self._slot(key))

    async def aclose(self) -> None:
        """Release threads and connections now, rather than when the object is collected."""
        await _run(self._sessions.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _slot(self, key: SessionKey | SessionListSubkeysKey) -> Slot:
        return self._sessions.slot(key["project_key"], key["session_id"])

    async def _write(self, key: SessionKey, batch: Batch) -> None:
        slot = self._slot(key)
        ticket = slot.queue.enter(batch)  # Before the first await, so in the order of the calls.
        try:
            await _run(self._sessions.write, slot, ticket)
        except BaseException:
            ticket.is_abandoned = True
            raise


async def _run(function: Callable[[*Ts], T], *arguments: *Ts) -> T:
    return await anyio.to_thread.run_sync(function, *arguments, abandon_on_cancel=True)
