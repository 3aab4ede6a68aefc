"""Get a session ready for ``claude --resume``."""

import os
from dataclasses import dataclass
from pathlib import Path

from sessync.backends.connect import location
from sessync.backends.keys import Keyring, given_key
from sessync.claude.files import LocalSession
from sessync.errors import NoSuchSessionError, UsageError
from sessync.ops.fork import fork
from sessync.ops.ref_job import clean_ref
from sessync.service.agent.command_line import KEY_VARIABLES, has_hook
from sessync.store.objects import SessionObjects
from sessync.store.refs import read_ref
from sessync.sync import find as finding
from sessync.sync.local.database import Topic
from sessync.sync.local.host import Host
from sessync.sync.pull.restore import Restored


@dataclass(frozen=True, slots=True)
class Resumable:
    id: str
    cwd: str
    transcript: Path

    @classmethod
    def of(cls, restored: Restored) -> "Resumable":
        return cls(restored.id, restored.cwd, Path(restored.transcript))


def local_copy(host: Host, text: str) -> Resumable | None:
    """The session on this host that an id or its start names."""
    claude, start = host.claude, text.strip().lower()
    every = [local for folder in claude.folders() for local in claude.sessions_in(folder)]
    found = [local for local in every if local.id == text]
    found = found or [local for local in every if local.id.lower().startswith(start)]
    if len({local.id for local in found}) > 1:
        raise UsageError(f"Several sessions here start with {text!r}. Give more of the id.")
    newest = max(found, key=lambda local: claude.path(local).stat().st_mtime, default=None)
    return _resumable(host, newest) if newest else None


def ref_objects(host: Host, ref: str, *, in_place: bool) -> SessionObjects:
    """The ref's own session, or else a new copy of it that the ref doesn't know of."""
    entries = read_ref(host.store, clean_ref(ref))
    if not entries:
        raise NoSuchSessionError("This ref names no session. `sessync list` shows the refs.")
    objects = finding.existing(SessionObjects(host.store, entries[0].session_id, entries[0].scope))
    return objects if in_place else finding.find(host, fork(host, objects))


def hooks_need_the_key(host: Host) -> bool:
    """Whether installed hooks would be left with no key, if it were kept from Claude."""
    settings = host.settings
    if not any(name in os.environ for name in KEY_VARIABLES) or not has_hook(settings, "Stop"):
        return False
    store_id = host.db.fact(Topic.HOST, "store", str)
    saved = Keyring(settings.keys_dir).find([store_id] if store_id else [], location(settings))
    return saved != given_key(settings)


def _resumable(host: Host, local: LocalSession) -> Resumable:
    tracked = host.db.get(local)
    cwd = tracked.origin.cwd if tracked else host.claude.first_cwd(local)
    return Resumable(local.id, cwd or "", host.claude.path(local))
