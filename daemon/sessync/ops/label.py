"""Give a stored session a title or a tag. It needs no local copy."""

import contextlib
import unicodedata

from sessync.claude.entries import encode, tag_line, title_line
from sessync.claude.files import TRANSCRIPT
from sessync.errors import SessionLiveError, UsageError
from sessync.ops.fork_files import TITLE_FILE
from sessync.store import cards
from sessync.store.branches import Branch
from sessync.store.commit import Record
from sessync.store.objects import Node, SessionObjects
from sessync.store.tree import settled_conversations
from sessync.store.writer import CommitWriter, with_fields
from sessync.sync.find import Found, branch_of, held_copy, moment_of
from sessync.sync.local.host import Host
from sessync.sync.pull.local_copies import local_copies, pushed_copies
from sessync.sync.pull.plan import Purpose
from sessync.sync.pull.restore import Request, restore

MAX_LABEL = 200
"""Characters in a title or a tag: as many as a summary keeps."""


def rename(host: Host, found: Found, title: str, *, dry_run: bool = False) -> str:
    """Give the branch that was named a title, and return that as it is stored."""
    title = clean_label(title, "title")
    _set(host, found, "title", title, dry_run=dry_run)
    return title


def tag(host: Host, found: Found, tag: str | None, *, dry_run: bool = False) -> str | None:
    """As ``rename``, for a tag. ``None`` clears it."""
    tag = None if tag is None else clean_label(tag, "tag")
    _set(host, found, "tag", tag or "", dry_run=dry_run)
    return tag


def _set(host: Host, found: Found, field: str, value: str, *, dry_run: bool) -> None:
    objects = found.objects
    save_local_work(host, objects, dry_run=dry_run)
    held = held_copy(host, found)
    if held and held.restored.pinned:
        raise UsageError(
            f"{held.id} is an old version of session {objects.id}. Give that id, or fork this one."
        )
    branch = branch_of(settled_conversations(objects), held)
    if dry_run:
        return
    base, now, stamp = branch.tip, host.now_ms(), f"{field}_at"
    is_torn = objects.retry_if_listing_changed(lambda: _ends_mid_line(objects, base))
    writer = CommitWriter(objects, base, now, with_fields(ref=cards.ref_of(objects, base)))
    line = (title_line if field == "title" else tag_line)(base.header.session, value)
    writer.add(Record(TRANSCRIPT), b"\n" * is_torn + line)
    if field == "title":  # The CLI's own /rename keeps a second copy, which must not go stale.
        at = moment_of(now).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        note = encode({"customTitle": value, "by": "command", "at": at})
        writer.add(Record(TITLE_FILE, keep=0), note)
    # It has to be the newest even if the last one was set by a clock that runs ahead.
    set_at = max(now, getattr(branch.labelled, stamp) + 1)
    tip = writer.finish((), activity=branch.summary.activity or base.header.time, **{stamp: set_at})
    cards.publish(objects, tip, cards.card_for(tip, Branch(tip, None, branch.absorbed).labelled))
    main = held_copy(host, Found(objects, objects.id))
    if main and host.claude.has(main.local):
        # A copy that is open, or can't be placed, is left for the daemon or the next restore.
        with contextlib.suppress(SessionLiveError, UsageError):
            restore(host, objects, Request(host.locator(), purpose=Purpose.AFTER_EDIT))


def clean_label(text: str, kind: str) -> str:
    """One line of text, with nothing in it that a terminal would act on."""
    kept = (c for c in text if c.isspace() or unicodedata.category(c) not in ("Cc", "Cs"))
    text = " ".join("".join(kept).replace("\ufeff", "").split())
    if not text:
        raise UsageError(f"The {kind} is empty. Give it some text.")
    if len(text) > MAX_LABEL:
        raise UsageError(f"The {kind} has {len(text)} characters. Shorten it to {MAX_LABEL}.")
    return text


def save_local_work(host: Host, objects: SessionObjects, *, dry_run: bool) -> None:
    """Push this host's copies. One that the config leaves out is not sent, and stops no edit."""
    with host.db.locked(objects.id), contextlib.suppress(UsageError):
        pushed_copies(host, objects, local_copies(host, objects.id), dry_run=dry_run)


def _ends_mid_line(objects: SessionObjects, tip: Node) -> bool:
    for step in reversed(objects.chain(tip.id, tip.header.depth)):
        changes = [change for commit in objects.commits([step]) for change in commit.changes()]
        for record, data in reversed(changes):
            if record.path == TRANSCRIPT and (data or record.keep is not None):
                return data[-1:] not in (b"", b"\n")
    return False
