"""Local sessions that stand for a stored session's other branches and old versions."""

import hashlib
import uuid
from collections.abc import Sequence

import msgspec

from sessync.store import branches
from sessync.store.branches import Branch
from sessync.sync.local.session_state import SessionState

_CHECK_DIGITS = 8


class Sibling(msgspec.Struct, frozen=True):
    branch: Branch
    id: str
    copy: SessionState | None = None
    was_deleted_here: bool = False


def assign(
    forks: Sequence[Branch],
    main: Branch,
    present: Sequence[SessionState],
    gone: Sequence[SessionState],
) -> tuple[list[Sibling], list[SessionState]]:
    """Give each fork but ``main`` a local id: that of a sibling which holds it, or a new one.

    Also returns the ``present`` siblings whose branch another local copy has now.
    """
    marks = {fork.summary.mark for fork in forks}
    holders: dict[str, Sibling] = {}
    spare = []
    for copies, is_here in ((present, True), (gone, False)):
        followers = [
            c for c in copies if c.is_sibling and not (c.restored.pinned or c.stored.deleted)
        ]
        for copy in sorted(followers, key=lambda copy: copy.summary.mark not in marks):
            branch = branches.follow(forks, copy.summary)
            if branch is not main and branch.tip.id not in holders:
                holders[branch.tip.id] = Sibling(
                    branch, copy.id, copy if is_here else None, not is_here
                )
            elif is_here:
                spare.append(copy)

    taken = {holder.id for holder in holders.values()} | {copy.id for copy in present}
    siblings = []
    for fork in (fork for fork in forks if fork is not main):
        session, first = fork.tip.header.session, (branches.own_part(fork, forks) or [fork.tip])[0]
        new_id = sibling_id(session, f"fork-{first.id}")
        while new_id in taken:
            new_id = sibling_id(session, new_id)
        siblings.append(holders.get(fork.tip.id) or Sibling(fork, new_id))
    return siblings, spare


def for_version(version: Branch, present: Sequence[SessionState]) -> Sibling:
    """An earlier copy of this version that has been continued stays as it is."""
    session, copies = version.tip.header.session, {copy.id: copy for copy in present}
    local_id = sibling_id(session, version.tip.id)
    while local_id in copies and copies[local_id].summary.mark != version.summary.mark:
        local_id = sibling_id(session, local_id)
    return Sibling(version, local_id, copies.get(local_id))


def sibling_id(session_id: str, commit_id: str) -> str:
    """A UUID that is the same on every host, and that shows which session it belongs to."""
    seed = hashlib.sha256(f"{session_id}\0{commit_id}".encode()).digest()[:16]
    stem = str(uuid.UUID(bytes=seed, version=4))[:-_CHECK_DIGITS]
    return stem + _check(stem, session_id)


def is_sibling_of(local_id: str, session_id: str) -> bool:
    """Recognises a sibling with no local state, from the session id inside its transcript."""
    return local_id[-_CHECK_DIGITS:] == _check(local_id[:-_CHECK_DIGITS], session_id)


def _check(stem: str, session_id: str) -> str:
    text = f"{stem}\0{session_id}".encode(errors="replace")
    return hashlib.sha256(text).hexdigest()[:_CHECK_DIGITS]
