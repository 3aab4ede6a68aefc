"""Copy a stored session under a new id. It needs no local copy."""

import uuid

import msgspec

from sessync.claude.files import TRANSCRIPT
from sessync.errors import UsageError
from sessync.ops.fork_files import Copy, find_message
from sessync.ops.label import MAX_LABEL, clean_label, save_local_work
from sessync.store import cards
from sessync.store.branches import Branch
from sessync.store.checkout import checked_out
from sessync.store.names import Lineage
from sessync.store.objects import SessionObjects
from sessync.store.tree import sound_tree
from sessync.store.writer import CommitWriter, before_root, with_fields
from sessync.sync.find import Found, branch_of, held_copy
from sessync.sync.local.host import Host
from sessync.sync.local.session_state import SessionState


def fork(
    host: Host,
    found: Found,
    *,
    at: str | None = None,
    title: str | None = None,
    dry_run: bool = False,
) -> str:
    """Copy a session under a new id, and return that id. The copy belongs to no ref.

    ``at`` is the uuid of the last message to keep, or its start. Side files are copied as they
    are now. The copy stays under the original's project key, so a tenant's stays that tenant's.
    """
    title = None if title is None else clean_label(title, "title")
    new_id, now = str(uuid.uuid4()), host.now_ms()
    objects = found.objects
    save_local_work(host, objects, dry_run=dry_run)
    held = held_copy(host, found)
    branch = objects.retry_if_listing_changed(lambda: _whole_branch(objects, held))
    source = branch.tip.header
    label = branch.labelled.label or "Session"
    # Lines from every host are remapped to the last one, so one origin describes them all.
    origin = msgspec.structs.replace(source.origin, local_id=new_id)
    with checked_out(objects, branch, here=origin) as files:
        if TRANSCRIPT not in files:
            raise UsageError(
                f"Session {objects.id} has no transcript, so there is nothing to fork."
            )
        cut = None if at is None else find_message(files[TRANSCRIPT], at)
        if dry_run:
            return new_id
        lineage = Lineage(branch.tip.lineage.scope)
        target = SessionObjects(host.store, new_id, lineage.scope)
        complete = with_fields(origin=origin, memory=source.memory)
        writer = CommitWriter(target, before_root(new_id, lineage), now, complete)
        Copy(branch, new_id, writer).add(files, cut, title or f"{label[: MAX_LABEL - 7]} (fork)")
        tip = writer.finish(activity=now)
    cards.publish(target, tip)
    host.remember_store()
    return new_id


def _whole_branch(objects: SessionObjects, held: SessionState | None) -> Branch:
    """With every commit's header, since those hold the times of rewind's backups."""
    tree = sound_tree(objects)
    if held and held.restored.pinned:
        return tree.version(held.tip)
    return branch_of(tree.conversations, held)
