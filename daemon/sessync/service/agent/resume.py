"""Get a session ready for ``claude --resume``."""

import os
from pathlib import Path

import msgspec

from sessync.backends.connect import location
from sessync.backends.keys import Keyring, given_key
from sessync.errors import UsageError
from sessync.ops.choice import Chooser
from sessync.service.agent.command_line import KEY_VARIABLES, has_hook
from sessync.sync.find import local_sessions
from sessync.sync.local.facts import STORE_ID
from sessync.sync.local.host import Host
from sessync.sync.local.moves import present_place
from sessync.text import age


class Resumable(msgspec.Struct, frozen=True):
    id: str
    cwd: str
    transcript: Path


def local_copy(host: Host, text: str) -> Resumable | None:
    """The session on this host that an id or its start names."""
    claude, found = host.claude, local_sessions(host, text)
    newest = max(found, key=lambda local: claude.path(local).stat().st_mtime, default=None)
    if newest is None:
        return None
    return Resumable(newest.id, present_place(host, newest), claude.path(newest))


def id_named(chooser: Chooser, name: str, *, asks_store: bool) -> str | None:
    """The id of the project's session that has this title. Several are an error."""
    named = chooser.named(name) if asks_store else chooser.named_here(name)
    named = list(filter(chooser.would_open, named)) or named
    if len(named) > 1:
        shown = "".join(f"\n  {each.id}  {age(each.time / 1000)}" for each in named[:10])
        raise UsageError(f"{len(named)} sessions have that name. Give one's id:{shown}")
    return named[0].id if named else None


def hooks_need_the_key(host: Host) -> bool:
    """Whether installed hooks would be left with no key, if it were kept from Claude."""
    settings = host.settings
    if not any(name in os.environ for name in KEY_VARIABLES) or not has_hook(settings, "Stop"):
        return False
    store_id = host.db.get_fact(STORE_ID)
    saved = Keyring(settings.keys_dir).find([store_id] if store_id else [], location(settings))
    return saved != given_key(settings)
