"""The Python API, which ``sessync`` re-exports. Later releases keep all of it working.

Each call opens the store, blocks until it is done and closes all that it opened. It prints
nothing, and may be made from any thread.
"""

import contextlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack, overload

from msgspec import structs

from sessync.backends.keys import Key
from sessync.config import load_settings, parse_rule
from sessync.errors import NoSuchSessionError, UsageError
from sessync.fulltext import search as searching
from sessync.fulltext.search import Searched, SearchHit
from sessync.ops.ref_job import Finished, RefJob
from sessync.ops.restore import move_note, restore_one
from sessync.remap.placement import real
from sessync.settings import Settings
from sessync.sync import find as finding
from sessync.sync.find import Query, SessionInfo
from sessync.sync.local.host import Host
from sessync.sync.pull import restore as restoring
from sessync.sync.push import flush as flushing

__all__ = [
    "Flushed",
    "Restored",
    "SearchHit",
    "Searched",
    "SessionInfo",
    "flush",
    "list_sessions",
    "restore",
    "search",
]

PathLike = str | os.PathLike[str]


class Options(TypedDict, total=False):
    """The command line's flags of these names. They beat variables and the config file."""

    claude_dir: PathLike | None
    config: PathLike | None
    key: str | None
    """The encryption key itself, as in ``SESSYNC_KEY``."""
    key_file: PathLike | None
    endpoint: str | None
    region: str | None
    profile: str | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Restored:
    id: str
    """What to pass as ``resume``."""
    cwd: Path | None
    """Where to resume it. ``None`` if the session names no directory."""
    transcript: Path
    changed: bool
    """False if the copy here was up to date."""
    siblings: tuple[str, ...]
    """The ids here of the session's other branches, if it has forked."""
    warnings: tuple[str, ...]
    note: str | None = None
    """Text to pass on to the model, if the session's memory or saved output has a new path."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Flushed:
    sent: tuple[str, ...]
    """The ids of the sessions that had something new."""
    id: str | None
    """The session that the ref names now. ``None`` without a ref, or if the job had no session."""
    warnings: tuple[str, ...]


def list_sessions(
    *,
    cwd: PathLike | None = None,
    limit: int | None = None,
    offset: int = 0,
    tag: str | None = None,
    host: str | None = None,
    since: datetime | None = None,
    search: str | None = None,
    store: PathLike | None = None,
    **options: Unpack[Options],
) -> list[SessionInfo]:
    """Stored sessions, newest first. ``search`` looks in titles and first prompts."""
    query = structs.replace(_query(cwd, limit, offset, since), tag=tag, host=host, search=search)
    with _opened(store, options) as opened:
        return [SessionInfo.of(card) for card in finding.list_sessions(opened, query)]


def search(
    text: str,
    *,
    results: bool = False,
    cwd: PathLike | None = None,
    limit: int | None = searching.DEFAULT_LIMIT,
    offset: int = 0,
    tag: str | None = None,
    host: str | None = None,
    since: datetime | None = None,
    tenant: str | None = None,
    ref: str | None = None,
    store: PathLike | None = None,
    **options: Unpack[Options],
) -> Searched:
    """The messages and titles that hold ``text``, newest first. ``results`` adds tools' output.

    It keeps an index on this host, which holds the sessions' text unencrypted. If the store can't
    be reached, the answer comes from that, with a warning.
    """
    query = structs.replace(_query(cwd, limit, offset, since), tag=tag, host=host)
    with _opened(store, options) as opened:
        return searching.search(opened, text, query, results=results, tenant=tenant, ref=ref)


@overload
def restore(
    *,
    id: str | None = None,
    ref: str | None = None,
    latest: bool = False,
    cwd: PathLike | None = None,
    remap: Mapping[str, str] | None = None,
    if_exists: Literal[False] = False,
    store: PathLike | None = None,
    **options: Unpack[Options],
) -> Restored: ...


@overload
def restore(
    *,
    id: str | None = None,
    ref: str | None = None,
    latest: bool = False,
    cwd: PathLike | None = None,
    remap: Mapping[str, str] | None = None,
    if_exists: bool,
    store: PathLike | None = None,
    **options: Unpack[Options],
) -> Restored | None: ...


def restore(
    *,
    id: str | None = None,
    ref: str | None = None,
    latest: bool = False,
    cwd: PathLike | None = None,
    remap: Mapping[str, str] | None = None,
    if_exists: bool = False,
    store: PathLike | None = None,
    **options: Unpack[Options],
) -> Restored | None:
    """Bring a session to this host: by its id or the start of it, by a ref, or the latest here.

    ``cwd`` is the project's place here. By id it defaults to what the remapping rules give, and
    otherwise to the current directory. ``remap`` maps other hosts' paths to this one's.
    If there is no such session, ``if_exists`` gives ``None`` in place of ``NoSuchSessionError``.
    """
    if [id is not None, ref is not None, latest].count(True) != 1:
        raise UsageError("Give one of id, ref and latest.")
    place = None if cwd is None else directory(cwd)
    with _opened(store, options) as host:
        home, current = host.settings.home, place or os.getcwd()
        rules = tuple(parse_rule(f"{old}={new}", home) for old, new in (remap or {}).items())
        request = restoring.Request(host.locator(rules=rules, current=Path(current)), place)
        try:
            job = None if ref is None else RefJob(host, ref, current)
            result = restore_one(host, request, id, job, current)
        except NoSuchSessionError:
            if if_exists:
                return None
            raise
    return Restored(
        id=result.id,
        cwd=Path(result.cwd) if result.cwd else None,
        transcript=Path(result.transcript),
        changed=result.changed,
        siblings=result.siblings,
        warnings=tuple(result.warnings),
        note=move_note(host.settings, result),
    )


def flush(
    *,
    ref: str | None = None,
    cwd: PathLike | None = None,
    store: PathLike | None = None,
    **options: Unpack[Options],
) -> Flushed:
    """Mirror this host's sessions. If it returns, every change is in the store.

    With ``ref``, only that job's sessions are sent, and the ref moves to its latest. ``cwd`` is
    the job's directory: by default the one given to ``restore``, or else the current one.
    """
    if cwd is not None and ref is None:
        raise UsageError("cwd goes with ref. Without one, every project is sent.")
    with _opened(store, options) as host:
        if ref is None:
            finished = Finished(None, flushed=flushing.flush(host))
            finished.flushed.raise_failure("sent")
        else:
            job = RefJob(host, ref, None if cwd is None else directory(cwd))
            finished = job.finish(follow_activity=True)
    sent, deleted = finished.flushed.sent, finished.flushed.deleted
    warnings = (*finished.warnings, *(flushing.deleted_notice(local.id) for local in deleted))
    warnings += tuple(finished.flushed.code_warnings)
    return Flushed(
        sent=tuple(sorted(local.id for local in sent)), id=finished.id, warnings=warnings
    )


def directory(cwd: PathLike) -> str:
    """An empty ``cwd`` is most likely an unset variable, so it doesn't mean the current one."""
    if not (text := os.fspath(cwd)).strip() or "\0" in text:
        raise UsageError("cwd is empty or not a path. Give a directory, or leave it out.")
    return real(text)


def settings_of(store: PathLike | None, options: Options) -> Settings:
    flags: dict[str, Any] = dict(options)
    if (key := flags.pop("key", None)) is None:
        return load_settings(store=store, **flags)
    if flags.get("key_file") is not None:
        raise UsageError("Give key or key_file, not both.")
    text = Key.parse(key, "The key argument").text
    return replace(load_settings(store=store, **flags), key=text, key_file=None)


def _query(cwd: PathLike | None, limit: int | None, offset: int, since: datetime | None) -> Query:
    if min(limit or 0, offset) < 0:
        raise UsageError("limit and offset can't be negative.")
    place = None if cwd is None else directory(cwd)
    return Query(place, limit=limit, offset=offset, since=since.timestamp() if since else None)


def _opened(store: PathLike | None, options: Options) -> contextlib.closing[Host]:
    return contextlib.closing(Host(settings_of(store, options)))
