"""Give a stored session a title or a tag. It needs no local copy."""

import contextlib
import unicodedata
from collections.abc import Callable

import msgspec

from sessync.claude.entries import encode, tag_line, title_line
from sessync.claude.files import TRANSCRIPT
from sessync.errors import SessionLiveError, UsageError
from sessync.ops.fork_files import TITLE_FILE
from sessync.store import branches, cards
from sessync.store.branches import Branch
from sessync.store.cards import card_of, ref_of
from sessync.store.commit import Record
from sessync.store.objects import Node, SessionObjects
from sessync.store.tree import load_conversations
from sessync.store.writer import CommitWriter
from sessync.sync import find as finding
from sessync.sync.local.host import Host
from sessync.sync.local.session_state import SessionState
from sessync.sync.pull.local_copies import local_copies, pushed_copies
from sessync.sync.pull.restore import Request, restore

MAX_LABEL = 200
"""Characters in a title or a tag: as many as a summary keeps."""


def find(host: Host, text: str) -> tuple[SessionObjects, str]:
    """The session that an id or its start names, and the whole id, which may be a sibling's."""
    objects, start = finding.find(host, text), text.strip().lower()
    if objects.id.lower().startswith(start):
        return objects, objects.id
    siblings = (copy.id for copy in host.db.of_session(objects.id) if copy.id.startswith(start))
    return objects, next(siblings, objects.id)


def rename(
    host: Host,
    objects: SessionObjects,
    title: str,
    *,
    local_id: str | None = None,
    dry_run: bool = False,
) -> str:
    """Return the title as it is stored. ``local_id`` chooses a sibling's branch."""
    title = clean_label(title, "title")
    _set(host, objects, local_id, "title", title, title_line, dry_run=dry_run)
    return title


def tag(
    host: Host,
    objects: SessionObjects,
    tag: str | None,
    *,
    local_id: str | None = None,
    dry_run: bool = False,
) -> str | None:
    """As ``rename``. ``None`` clears the tag."""
    tag = None if tag is None else clean_label(tag, "tag")
    _set(host, objects, local_id, "tag", tag or "", tag_line, dry_run=dry_run)
    return tag


def _set(
    host: Host,
    objects: SessionObjects,
    local_id: str | None,
    field: str,
    value: str,
    line_for: Callable[[str, str], bytes],
    *,
    dry_run: bool,
) -> None:
    save_local_work(host, objects, dry_run=dry_run)
    held = held_copy(host, objects, local_id)
    if held and held.pinned:
        raise UsageError(
            f"{held.id} is an old version of session {objects.id}. Give that id, or fork this one."
        )
    branch = branch_of(objects.retry_if_listing_changed(lambda: load_conversations(objects)), held)
    if dry_run:
        return
    base, now, stamp = branch.tip, host.now_ms(), f"{field}_at"
    is_torn = objects.retry_if_listing_changed(lambda: _ends_mid_line(objects, base))
    header = msgspec.structs.replace(base.header, ref=ref_of(objects, base))
    writer = CommitWriter(objects, Node(base.id, header, base.lineage), header.origin, now)
    writer.add(Record(TRANSCRIPT), [b"\n" * is_torn + line_for(header.session, value)])
    if field == "title":  # The CLI's own /rename keeps a second copy, which must not go stale.
        at = finding.moment_of(now).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        note = encode({"customTitle": value, "by": "command", "at": at})
        writer.add(Record(TITLE_FILE, keep=0), [note])
    # It has to be the newest even if the last one was set by a clock that runs ahead.
    set_at = max(now, getattr(branch.newest(stamp), stamp) + 1)
    tip = writer.finish(activity=header.summary.activity or header.time, **{stamp: set_at})
    cards.publish(objects, tip, card=card_of(Branch(tip, absorbed=branch.absorbed)))
    _update_local_copy(host, objects)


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
    # A copy in a project that the config leaves out is not sent, and that stops no edit.
    with host.db.locked(objects.id), contextlib.suppress(UsageError):
        pushed_copies(host, objects, local_copies(host, objects.id), dry_run=dry_run)


def _update_local_copy(host: Host, objects: SessionObjects) -> None:
    """A copy that is open, or can't be placed, is left for the daemon or the next restore."""
    copies = _copies(host, objects)
    if any(not copy.is_sibling and host.claude.has(copy.local) for copy in copies):
        request = Request(host.locator(), by_name=False, following=True, with_memory=False)
        with contextlib.suppress(SessionLiveError, UsageError):
            restore(host, objects, request)


def _copies(host: Host, objects: SessionObjects) -> list[SessionState]:
    scopes = {segment.lineage.scope for segment in objects.listing.segments}
    return [c for c in host.db.of_session(objects.id) if c.header and c.lineage.scope in scopes]


def held_copy(host: Host, objects: SessionObjects, local_id: str | None) -> SessionState | None:
    return next((c for c in _copies(host, objects) if c.id == (local_id or objects.id)), None)


def branch_of(forks: list[Branch], held: SessionState | None) -> Branch:
    if held and held.is_sibling:
        return branches.follow(forks, held.summary)
    return branches.choose(forks, held.summary if held else None)


def _ends_mid_line(objects: SessionObjects, tip: Node) -> bool:
    for step in reversed(objects.chain(tip.id, tip.header.depth)):
        changes = [change for commit in objects.commits([step]) for change in commit.changes()]
        for record, data in reversed(changes):
            if record.path == TRANSCRIPT and (data or record.keep is not None):
                return data[-1:] not in (b"", b"\n")
    return False
