"""Have ``claude --continue`` open the conversation that was last spoken in, on whichever host.

The CLI goes by modification times, and closing an old window changes its transcript's too. Times
are only ever raised here, so nothing comes nearer to the CLI's sweep.
"""

import contextlib
import os
from collections.abc import Iterator

import msgspec

from sessync.claude import peek
from sessync.claude.entries import Starter
from sessync.claude.files import LocalSession
from sessync.sync.local.facts import Fact
from sessync.sync.local.forks import sides_of, speaker_of
from sessync.sync.local.host import Host

_STEP_SECONDS = 0.01
_MOST_READ = 200
"""Transcripts. A folder may hold thousands from scripts, and none that a person began."""


class Asked(msgspec.Struct, frozen=True):
    """The session of a project's folder that was last restored by id, ``--latest`` or ``--ref``."""

    id: str
    time: float


_ASKED = Fact("asked-for", Asked)


def note_asked(host: Host, local: LocalSession) -> None:
    host.db.set_fact(_ASKED.of(local.folder), Asked(local.id, host.clock()))


def put_first(host: Host, folder: str) -> None:
    """Make a folder's newest transcript the one that was last spoken in or asked for.

    The interactive CLI passes over sessions from scripts, so the same is done among the others.
    """
    modified = dict(sorted(_modified(host, folder), key=lambda item: -item[1]))
    if len(modified) < 2:
        return
    claims: dict[LocalSession, float] = {}
    persons: list[LocalSession] = []
    for local, time in list(modified.items())[:_MOST_READ]:
        if persons and time < max(map(claims.__getitem__, persons)):
            break  # Nothing was said in a file after it was modified.
        with contextlib.suppress(OSError):
            starter = peek.starter_of(host.claude.path(local))
            claims[local] = claim_of(host, local, time)
            persons += [local] if starter is Starter.PERSON else []
    for rivals in filter(None, (persons, list(claims))):
        first = max(rivals, key=claims.__getitem__)
        newest = max(rivals, key=modified.__getitem__)
        if claims[first] > claims[newest]:
            modified[first] = time = modified[newest] + _STEP_SECONDS
            with contextlib.suppress(OSError):
                os.utime(host.claude.path(first), (time, time), follow_symlinks=False)


def claim_of(host: Host, local: LocalSession, modified: float) -> float:
    """When a session was last spoken in or asked for, in epoch seconds."""
    asked = host.db.get_fact(_ASKED.of(local.folder))
    claim = max(_spoken_at(host, local), asked.time if asked and asked.id == local.id else 0)
    # A host whose clock runs ahead has its say only until someone speaks here.
    return min(modified, claim)


def _modified(host: Host, folder: str) -> Iterator[tuple[LocalSession, float]]:
    for local in host.claude.sessions_in(folder):
        with contextlib.suppress(OSError):
            yield local, host.claude.path(local).lstat().st_mtime


def _spoken_at(host: Host, local: LocalSession) -> float:
    """In epoch seconds. A sibling counts only for what was said in it here, and not set aside."""
    time = peek.spoken_at(host.claude.path(local))
    copy = host.db.get(local)
    if not copy or not copy.is_sibling or time > copy.summary.activity:
        return time / 1000
    known = sides_of(host, copy.session)
    is_own = speaker_of(copy, known) == host.settings.host and copy.id not in known.set_aside
    return time / 1000 if is_own and not copy.restored.pinned else 0
