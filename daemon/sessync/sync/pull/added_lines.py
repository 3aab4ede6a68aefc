"""The title and tag lines that a restore adds to a transcript."""

from sessync.claude.entries import mark_added, tag_line, title_line
from sessync.store.branches import Branch


def carried(branch: Branch, local_id: str) -> bytes:
    """For a title or tag that was set on an absorbed branch."""
    summary = branch.summary
    title, tag = branch.labelled.title, branch.labelled.tag
    lines = []
    if title != summary.title or summary.has_sibling_title:
        lines.append(title_line(local_id, title or summary.label))
    if tag != summary.tag:
        lines.append(tag_line(local_id, tag))
    return b"".join(map(mark_added, lines))


def of_fork(branch: Branch, local_id: str) -> bytes:
    return _with_note(branch, local_id, f"fork from {branch.tip.header.origin.host}")


def of_version(branch: Branch, local_id: str) -> bytes:
    return _with_note(branch, local_id, f"version {branch.tip.id[:8]}")


def _with_note(branch: Branch, local_id: str, note: str) -> bytes:
    label = branch.labelled.label or "Session"
    return carried(branch, local_id) + mark_added(title_line(local_id, f"{label} ({note})"))
